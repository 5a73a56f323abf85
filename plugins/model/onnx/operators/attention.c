#include "../step.h"

#include <math.h>

/* [B, S, heads * D] to [B, heads, S, D]. */
static snug_value with_heads(const step *s, snug_value x, const char *count_name)
{
    snug_graph *g = s->graph;
    const snug_type *type = snug_type_of(g, x);
    const int64_t heads = int_attribute(s, count_name, 0);
    if (type->rank == 4 || !require(s, type->rank == 3 && heads > 0 && type->shape[2] % heads == 0,
                                    "it needs inputs of 4 axes, or of 3 and a %s that divides the last", count_name))
        return x;
    return emit_swap_axes(g, reshaped(g, x, SHAPE(type->shape[0], type->shape[1], heads, type->shape[2] / heads)), 1,
                          2);
}

/* The way back, if input 0 came without heads. */
static snug_value like_first_input(const step *s, snug_value y)
{
    snug_graph *g = s->graph;
    const int64_t *in = snug_type_of(g, y)->shape;
    return input_type(s, 0)->rank == 4 ? y
                                       : reshaped(g, emit_swap_axes(g, y, 1, 2), SHAPE(in[0], in[2], in[1] * in[3]));
}

/* Keys or values, after those of the past, and repeated for the query heads that share them. */
static snug_value memory(const step *s, int32_t index, int64_t heads)
{
    snug_graph *g = s->graph;
    snug_value x = with_heads(s, input(s, index), "kv_num_heads");
    if (input(s, index + 3))
        x = joined(g, SNUG_VALUES(input(s, index + 3), x), 2);
    set_output(s, index, x);
    const int64_t *in = snug_type_of(g, x)->shape;
    if (in[1] == heads || !require(s, in[1] && heads % in[1] == 0, "the keys' heads do not divide the queries'"))
        return x;
    x = expanded(g, unsqueezed(g, x, 2), SHAPE(in[0], in[1], heads / in[1], in[2], in[3]));
    return reshaped(g, x, SHAPE(in[0], heads, in[2], in[3]));
}

static snug_value hide_unless(snug_graph *g, snug_value visible, snug_value mask)
{
    mask = mask ? mask : emit_scalar(g, SNUG_F32, 0);
    return emit_where(g, visible, mask, emit_scalar(g, SNUG_F32, -INFINITY));
}

/* What is added to the scores, or SNUG_NO_VALUE. */
static snug_value additive_mask(const step *s, int64_t queries, int64_t keys, bool causal)
{
    snug_graph *g = s->graph;
    snug_value mask = input(s, 3);
    if (dtype_of(g, mask) == SNUG_BOOL)
        mask = hide_unless(g, mask, SNUG_NO_VALUE);
    snug_type rest = *snug_type_of(g, mask);
    if (rest.rank && rest.shape[rest.rank - 1] > 1 && rest.shape[rest.rank - 1] < keys) {
        rest.shape[rest.rank - 1] = keys - rest.shape[rest.rank - 1];
        mask = joined(g, SNUG_VALUES(mask, emit_filled(g, &rest, -INFINITY)), rest.rank - 1);
    }
    if (input(s, 6))
        mask = hide_unless(g, emit_binary(g, "less", counting(g, 0, 1, keys), along_axis(g, input(s, 6), 0, 4)), mask);
    const int64_t past = input(s, 4) ? length_of(g, input(s, 4), 2) : 0;
    const int64_t left = int_attribute(s, "left_window_size", -1);
    const int64_t right = causal ? 0 : int_attribute(s, "right_window_size", -1);
    if (left < 0 && right < 0)
        return mask ? with_rank(g, mask, 4) : SNUG_NO_VALUE;
    /* The queries are the last of the keys that count. */
    snug_value own = along_axis(g, counting(g, input(s, 6) ? -queries : past, 1, queries), 0, 2);
    own = input(s, 6) ? emit_binary(g, "add", own, along_axis(g, input(s, 6), 0, 4)) : own;
    const snug_value ahead = emit_binary(g, "sub", counting(g, 0, 1, keys), own);
    if (right >= 0)
        mask = hide_unless(g, emit_with_scalar(g, "less_equal", ahead, (double)(right < keys ? right : keys + queries)),
                           mask);
    if (left >= 0 && left < keys + queries)
        mask = hide_unless(g, emit_binary(g, "less_equal", scalar_like(g, ahead, (double)-left), ahead), mask);
    return mask ? with_rank(g, mask, 4) : SNUG_NO_VALUE;
}

static snug_value attention(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value q = with_heads(s, input(s, 0), "q_num_heads");
    const snug_value k = memory(s, 1, length_of(g, q, 1)), v = memory(s, 2, length_of(g, q, 1));
    const double scale = float_attribute(s, "scale", 1 / sqrt((double)length_of(g, q, 3)));
    const double cap = float_attribute(s, "softcap", 0);
    const bool fused = cap <= 0 && !output_is_used(s, 3), causal = int_attribute(s, "is_causal", 0);
    const bool causal_flag = causal && fused && !input(s, 4) && !input(s, 6);
    const snug_value mask = additive_mask(s, length_of(g, q, 2), length_of(g, k, 2), causal && !causal_flag);
    if (fused)
        return like_first_input(s, g->add(g, "attention", SNUG_VALUES(q, k, v, mask),
                                          SNUG_ATTRS(SNUG_FLOAT("scale", scale), SNUG_FLAG("causal", causal_flag))));

    const snug_value scores = times(g, product(g, q, emit_swap_axes(g, k, 2, 3)), scale);
    const snug_value capped = cap > 0 ? times(g, emit_unary(g, "tanh", times(g, scores, 1 / cap)), cap) : scores;
    const snug_value masked = mask ? emit_binary(g, "add", capped, mask) : capped;
    const snug_value stages[] = {scores, capped, masked, along(g, "softmax", masked, 3)};
    set_output(s, 3, stages[checked_axis(s, int_attribute(s, "qk_matmul_output_mode", 0), 4)]);
    return like_first_input(s, product(g, stages[3], v));
}

static snug_value angle_table(const step *s, int32_t index, int64_t pairs)
{
    snug_graph *g = s->graph;
    const snug_value table = input(s, 3) ? gathered(g, input(s, index), input(s, 3), 0) : input(s, index);
    require(s, rank_of(g, table) == 3 && length_of(g, table, 2) >= pairs, "its tables do not fit its input");
    return unsqueezed(g, emit_narrow(g, table, 2, 0, pairs), 1);
}

static snug_value rotary_embedding(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = with_heads(s, input(s, 0), "num_heads");
    snug_type shape = *snug_type_of(g, x);
    const int64_t width = shape.shape[3], given = int_attribute(s, "rotary_embedding_dim", 0);
    const int64_t turned = given ? given : width, pairs = turned / 2;
    const bool interleaved = int_attribute(s, "interleaved", 0);
    if (!require(s, turned > 0 && turned <= width && turned % 2 == 0, "it must turn an even part of each head"))
        return SNUG_NO_VALUE;

    const snug_value cosine = angle_table(s, 1, pairs), sine = angle_table(s, 2, pairs);
    const snug_value a = strided(g, x, 3, 0, 1 + interleaved, pairs);
    const snug_value b = strided(g, x, 3, interleaved ? 1 : pairs, 1 + interleaved, pairs);
    const snug_value a_cosine = emit_binary(g, "mul", a, cosine), a_sine = emit_binary(g, "mul", a, sine);
    const snug_value real = emit_binary(g, "sub", a_cosine, emit_binary(g, "mul", b, sine));
    const snug_value imaginary = emit_binary(g, "add", a_sine, emit_binary(g, "mul", b, cosine));
    shape.shape[3] = turned;
    snug_value y = interleaved ? reshaped(g, stacked(g, SNUG_VALUES(real, imaginary), 4), &shape)
                               : joined(g, SNUG_VALUES(real, imaginary), 3);
    if (turned < width)
        y = joined(g, SNUG_VALUES(y, emit_narrow(g, x, 3, turned, width - turned)), 3);
    return like_first_input(s, y);
}

const translator attention_translators[] = {
    TRANSLATOR("Attention", attention, 3),
    TRANSLATOR("RotaryEmbedding", rotary_embedding, 3),
    {0},
};
