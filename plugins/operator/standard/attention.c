/* Scaled dot-product attention. Its gradient works the probabilities out again, so that none are kept. */
#include "common/util.h"
#include "splits/splits.h"

/* The inputs that both operators have, counted from q. The gradient has dy before them, and y and stats after. The
 * windowed ones end with the lookback and the prefix. */
enum { QUERY, KEY, VALUE, MASK, RANDOM_KEY, RESULT, STATS, GRADIENT_LOOKBACK, LOOKBACK = RESULT };

/* Gives the types of y and stats. */
static bool check_attention(snug_graph *graph, const snug_node *node, int32_t first, snug_type *out_types)
{
    const snug_type *q = input_type(graph, node, first + QUERY), *k = input_type(graph, node, first + KEY);
    const snug_type *v = input_type(graph, node, first + VALUE);
    if (!check_dtype(graph, node, first, FLOATS))
        return false;
    for (int32_t i = QUERY; i <= VALUE; i++)
        if (!check_rank(graph, node, first + i, 4, 4))
            return false;
    const int64_t batch = q->shape[0], heads = q->shape[1], queries = q->shape[2], keys = k->shape[2];
    const snug_type scores = {SNUG_F32, 4, {batch, heads, queries, keys}};
    snug_type widened = *input_type(graph, node, first + MASK);
    out_types[0] = (snug_type){q->dtype, 4, {batch, heads, queries, v->shape[3]}};
    out_types[1] = (snug_type){SNUG_F32, 4, {batch, heads, queries, 2}};
    if (input(node, first + MASK) &&
        !(check_dtype(graph, node, first + MASK, BIT(SNUG_F32)) && check_rank(graph, node, first + MASK, 4, 4) &&
          REQUIRE(broadcast_into(&widened, &scores) && snug_type_same_shape(&widened, &scores),
                  "the mask does not broadcast to the scores, %s", snug_show_type(&scores).text)))
        return false;
    const int32_t lookback = first + (first ? GRADIENT_LOOKBACK : LOOKBACK);
    const int64_t rows = input_type(graph, node, lookback)->shape[0] == 1 ? 1 : batch;
    if (!check_optional_type(graph, node, lookback, (snug_type){SNUG_I64, 4, {rows, 1, queries, 1}}) ||
        !check_optional_type(graph, node, lookback + 1, (snug_type){SNUG_I64, 4, {rows, 1, 1, 1}}) ||
        !REQUIRE(input(node, lookback) || !input(node, lookback + 1), "a prefix needs a lookback"))
        return false;
    const int64_t *share = snug_attr_ints(node->attrs, "share");
    const bool needs_key = input(node, first + RANDOM_KEY) || snug_attr_float(node->attrs, "dropout") > 0;
    return check_type(graph, node, first + KEY, (snug_type){q->dtype, 4, {batch, heads, keys, q->shape[3]}}) &&
           check_type(graph, node, first + VALUE, (snug_type){q->dtype, 4, {batch, heads, keys, v->shape[3]}}) &&
           (!needs_key || check_random_key(graph, node, first + RANDOM_KEY)) && check_size(graph, node, &scores) &&
           check_size(graph, node, out_types) && check_share(graph, node, &scores) &&
           REQUIRE(!share || share[0] == 1, "`share` must be along axis 1, the heads");
}

static int32_t infer_attention(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    return check_attention(graph, node, 0, out_types) ? 2 : 0;
}

static int32_t infer_attention_grad(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    snug_type forward[2];
    for (int32_t i = QUERY; i <= VALUE; i++)
        out_types[i] = *input_type(graph, node, 1 + i);
    return check_attention(graph, node, 1, forward) && check_type(graph, node, 0, forward[0]) &&
                   check_type(graph, node, 1 + RESULT, forward[0]) && check_type(graph, node, 1 + STATS, forward[1])
               ? 3
               : 0;
}

static snug_value plain_scores(snug_graph *graph, const snug_node *node, const snug_value *inputs)
{
    const snug_value q = widen(graph, inputs[QUERY]), k = widen(graph, inputs[KEY]);
    return scaled(graph, product(graph, q, false, k, true), snug_attr_float(node->attrs, "scale"));
}

/* The scores under a soft cap, as a share of it. */
static snug_value squashed_scores(snug_graph *graph, const snug_node *node, const snug_value *inputs)
{
    return emit_unary(graph, "tanh",
                      scaled(graph, plain_scores(graph, node, inputs), 1 / snug_attr_float(node->attrs, "soft_cap")));
}

static bool is_windowed(const snug_node *node)
{
    return snug_attr_get(node->attrs, "window")->type;
}

/* From here on, `inputs` starts at q and all arithmetic is float32. For a windowed node they are one block's, whose
 * mask holds all that is hidden. */
static snug_value masked_scores(snug_graph *graph, const snug_node *node, const snug_value *inputs)
{
    const snug_value q = inputs[QUERY], k = inputs[KEY];
    const double cap = snug_attr_float(node->attrs, "soft_cap");
    snug_value scores =
        cap > 0 ? scaled(graph, squashed_scores(graph, node, inputs), cap) : plain_scores(graph, node, inputs);
    if (inputs[MASK])
        scores = plus(graph, scores, inputs[MASK]);
    if (!snug_attr_int(node->attrs, "causal") || is_windowed(node))
        return scores;
    const snug_value rows = positions(graph, snug_type_of(graph, q)->shape[2], 1);
    const snug_value columns = positions(graph, snug_type_of(graph, k)->shape[2], 0);
    return fill_where(graph, emit_binary(graph, "less", rows, columns), -INFINITY, scores);
}

/* These two give zeros, not NaN, for a row that is wholly hidden. */
static snug_value exponentials(snug_graph *graph, snug_value scores, snug_value maximum)
{
    const snug_value shift = fill_where(graph, emit_with_scalar(graph, "equal", maximum, -INFINITY), 0, maximum);
    return emit_unary(graph, "exp", minus(graph, scores, shift));
}

static snug_value normalize(snug_graph *graph, snug_value terms, snug_value sum)
{
    return over(graph, terms, fill_where(graph, emit_with_scalar(graph, "equal", sum, 0), 1, sum));
}

static snug_value drop(snug_graph *graph, const snug_node *node, const snug_value *inputs, snug_value x)
{
    const double rate = snug_attr_float(node->attrs, "dropout");
    if (rate == 0)
        return x;
    return add_related(graph, node, "dropout", SNUG_VALUES(x, inputs[RANDOM_KEY]),
                       SNUG_ATTRS(SNUG_FLOAT("rate", rate), SNUG_INT("batch_axis", 0)));
}

static void attend(snug_graph *graph, const snug_node *node, const snug_value *inputs, snug_value *out_outputs)
{
    const snug_value scores = masked_scores(graph, node, inputs);
    const snug_value maximum = emit_reduce(graph, "max", scores, BIT(3), true);
    const snug_value terms = exponentials(graph, scores, maximum), sum = emit_reduce(graph, "sum", terms, BIT(3), true);
    const snug_value weights = drop(graph, node, inputs, normalize(graph, terms, sum));
    out_outputs[0] =
        cast_like(graph, product(graph, weights, false, widen(graph, inputs[VALUE]), false), inputs[QUERY]);
    out_outputs[1] = graph->add(graph, "concat", SNUG_VALUES(maximum, sum), SNUG_ATTRS(SNUG_INT("axis", 3)));
}

static void decompose_attention(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    attend(graph, node, node->inputs.items, out_outputs);
}

static snug_value probabilities_again(snug_graph *graph, const snug_node *node, const snug_value *inputs)
{
    const snug_value scores = masked_scores(graph, node, inputs);
    const snug_value terms = exponentials(graph, scores, emit_narrow(graph, inputs[STATS], 3, 0, 1));
    return normalize(graph, terms, emit_narrow(graph, inputs[STATS], 3, 1, 1));
}

static snug_value score_gradient(snug_graph *graph, const snug_node *node, const snug_value *inputs,
                                 snug_value probabilities, snug_value dy)
{
    const snug_value pull = drop(graph, node, inputs, product(graph, dy, false, widen(graph, inputs[VALUE]), true));
    const snug_value expected = emit_reduce(graph, "sum", times(graph, dy, widen(graph, inputs[RESULT])), BIT(3), true);
    return times(graph, probabilities, minus(graph, pull, expected));
}

/* Here `all` starts at dy. */
static void differentiate(snug_graph *graph, const snug_node *node, const snug_value *all, snug_value *out_outputs)
{
    const snug_value *inputs = all + 1, dy = widen(graph, all[0]);
    const double scale = snug_attr_float(node->attrs, "scale");
    const snug_value probabilities = probabilities_again(graph, node, inputs);
    out_outputs[VALUE] = product(graph, drop(graph, node, inputs, probabilities), true, dy, false);
    snug_value dscores = score_gradient(graph, node, inputs, probabilities, dy);
    if (snug_attr_float(node->attrs, "soft_cap") > 0)
        dscores = emit_binary(graph, "tanh_grad", dscores, squashed_scores(graph, node, inputs));
    out_outputs[QUERY] = scaled(graph, product(graph, dscores, false, widen(graph, inputs[KEY]), false), scale);
    out_outputs[KEY] = scaled(graph, product(graph, dscores, true, widen(graph, inputs[QUERY]), false), scale);
    for (int32_t i = QUERY; i <= VALUE; i++)
        out_outputs[i] = cast_like(graph, out_outputs[i], inputs[i]);
}

static void decompose_attention_grad(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    differentiate(graph, node, node->inputs.items, out_outputs);
}

/* Windowed attention decomposes a block of queries at a time, each with the keys that it can see, so that no more than
 * one block's mask and scores are held. */
enum { LEAST_BLOCK = 256, MOST_BLOCKS = 16 };

typedef struct block {
    int64_t query, queries, key, keys;
} block;

/* Start with all zeros. Dropout's numbers go by the place in all the scores, so with that there is one block. */
static bool next_block(snug_graph *graph, const snug_node *node, const snug_value *inputs, block *at)
{
    const int64_t queries = snug_type_of(graph, inputs[QUERY])->shape[2],
                  keys = snug_type_of(graph, inputs[KEY])->shape[2];
    const int64_t window = snug_attr_int(node->attrs, "window");
    const bool whole = snug_attr_float(node->attrs, "dropout") > 0;
    at->query += at->queries;
    at->queries =
        snug_min(queries - at->query, whole ? queries : snug_max(LEAST_BLOCK, ceil_div(queries, MOST_BLOCKS)));
    const int64_t end = snug_attr_int(node->attrs, "causal") && !whole ? snug_min(at->query + at->queries, keys) : keys;
    const bool has_prefix = input(node, node->inputs.count - 1);
    at->key = window && !has_prefix ? clamp(at->query - window + 1, 0, end) : 0;
    at->keys = end - at->key;
    return at->queries > 0;
}

static snug_value part_along(snug_graph *graph, snug_value x, int32_t axis, int64_t first, int64_t count, int64_t whole)
{
    return x && snug_type_of(graph, x)->shape[axis] == whole ? emit_narrow(graph, x, axis, first, count) : x;
}

static snug_value either(snug_graph *graph, snug_value a, snug_value b)
{
    return a ? emit_binary(graph, "or", a, b) : b;
}

/* What the window and the packed samples hide. `rows` and `columns` count from the block's first key. */
static snug_value out_of_reach(snug_graph *graph, const snug_node *node, block at, snug_value rows, snug_value columns)
{
    const snug_value lookback = input(node, node->inputs.count - 2), prefix = input(node, node->inputs.count - 1);
    const int64_t window = snug_attr_int(node->attrs, "window");
    const snug_value reach = lookback ? emit_narrow(graph, lookback, 2, at.query, at.queries) : SNUG_NO_VALUE;
    snug_value hidden = SNUG_NO_VALUE;
    if (window) {
        const snug_value places =
            prefix ? emit_where(graph, emit_binary(graph, "less", columns, prefix), plus(graph, reach, prefix), rows)
                   : rows;
        hidden = emit_binary(graph, "less_equal", columns, shifted(graph, places, (double)-window));
    }
    if (!lookback)
        return hidden;
    const snug_value earlier = emit_binary(graph, "less", columns, minus(graph, rows, reach));
    return either(graph, hidden,
                  prefix ? emit_binary(graph, "and", earlier, emit_binary(graph, "less_equal", prefix, columns))
                         : earlier);
}

/* Writes the block's q, k, v, mask and key. */
static void cut_block(snug_graph *graph, const snug_node *node, const snug_value *inputs, block at,
                      snug_value *out_inputs)
{
    const int64_t queries = snug_type_of(graph, inputs[QUERY])->shape[2],
                  keys = snug_type_of(graph, inputs[KEY])->shape[2];
    const snug_value rows =
        reshape_to(graph, shifted(graph, positions(graph, at.queries, 0), (double)(at.query - at.key)),
                   (snug_type){SNUG_I64, 4, {1, 1, at.queries, 1}});
    const snug_value columns = positions(graph, at.keys, 0);
    snug_value hidden = out_of_reach(graph, node, at, rows, columns);
    if (snug_attr_int(node->attrs, "causal"))
        hidden = either(graph, hidden, emit_binary(graph, "less", rows, columns));
    const snug_value mask =
        part_along(graph, part_along(graph, inputs[MASK], 2, at.query, at.queries, queries), 3, at.key, at.keys, keys);
    out_inputs[QUERY] = emit_narrow(graph, inputs[QUERY], 2, at.query, at.queries);
    out_inputs[KEY] = emit_narrow(graph, inputs[KEY], 2, at.key, at.keys);
    out_inputs[VALUE] = emit_narrow(graph, inputs[VALUE], 2, at.key, at.keys);
    out_inputs[MASK] =
        hidden ? fill_where(graph, hidden, -INFINITY, mask ? mask : emit_scalar(graph, SNUG_F32, 0)) : mask;
    out_inputs[RANDOM_KEY] = inputs[RANDOM_KEY];
}

/* Without a cap a block is plain attention, which a device may well have a kernel for. */
static void run_block(snug_graph *graph, const snug_node *node, bool gradient, const snug_value *all,
                      snug_value *out_outputs)
{
    if (snug_attr_float(node->attrs, "soft_cap") > 0) {
        (gradient ? differentiate : attend)(graph, node, all, out_outputs);
        return;
    }
    const snug_value first =
        add_related(graph, node, gradient ? "attention_grad" : "attention",
                    (snug_values){all, gradient ? 2 + STATS : RESULT}, SNUG_ATTRS(SNUG_FLAG("causal", false)));
    for (int32_t i = 0; i < node->output_count; i++)
        out_outputs[i] = first ? first + i : SNUG_NO_VALUE;
}

static snug_value join_blocks(snug_graph *graph, const snug_node *node, int32_t output, const snug_value *parts,
                              int32_t count)
{
    if (count == 0)
        return emit_filled(graph, snug_type_of(graph, node->output + output), 0);
    return count == 1 ? parts[0]
                      : graph->add(graph, "concat", (snug_values){parts, count}, SNUG_ATTRS(SNUG_INT("axis", 2)));
}

static void decompose_windowed(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    snug_value parts[2][MOST_BLOCKS], inputs[RESULT], made[2] = {0};
    int32_t count = 0;
    for (block at = {0}; next_block(graph, node, node->inputs.items, &at); count++) {
        cut_block(graph, node, node->inputs.items, at, inputs);
        run_block(graph, node, false, inputs, made);
        parts[0][count] = made[0];
        parts[1][count] = made[1];
    }
    for (int32_t i = 0; i < 2; i++)
        out_outputs[i] = join_blocks(graph, node, i, parts[i], count);
}

static void decompose_windowed_grad(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const snug_value *whole = node->inputs.items + 1;
    snug_value dq[MOST_BLOCKS], all[2 + STATS], made[3] = {0}, sums[3] = {0};
    int32_t count = 0;
    for (block at = {0}; next_block(graph, node, whole, &at); dq[count++] = made[QUERY]) {
        all[0] = emit_narrow(graph, input(node, 0), 2, at.query, at.queries);
        cut_block(graph, node, whole, at, all + 1);
        for (int32_t i = RESULT; i <= STATS; i++)
            all[1 + i] = emit_narrow(graph, whole[i], 2, at.query, at.queries);
        run_block(graph, node, true, all, made);
        for (int32_t i = KEY; i <= VALUE; i++) {
            const snug_type *type = snug_type_of(graph, whole[i]);
            const int64_t starts[4] = {0, 0, at.key}, steps[] = {1, 1, 1, 1};
            snug_value share = widen(graph, made[i]);
            if (at.keys < type->shape[2])
                share = graph->add(
                    graph, "unslice", SNUG_VALUES(share),
                    SNUG_ATTRS(SNUG_INTS("starts", starts, 4), SNUG_INTS("steps", steps, 4), shape_attribute(type)));
            sums[i] = sums[i] ? plus(graph, sums[i], share) : share;
        }
    }
    out_outputs[QUERY] = join_blocks(graph, node, QUERY, dq, count);
    for (int32_t i = KEY; i <= VALUE; i++)
        out_outputs[i] = count ? cast_like(graph, sums[i], whole[i]) : join_blocks(graph, node, i, NULL, 0);
}

static void attention_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients,
                               const uint8_t *wanted, snug_value *out_input_gradients)
{
    if (!output_gradients[0])
        return;
    snug_value all[3 + GRADIENT_LOOKBACK] = {output_gradients[0]}, *inputs = all + 1;
    const bool windowed = is_windowed(node);
    for (int32_t i = QUERY; i <= RANDOM_KEY; i++)
        inputs[i] = input(node, i);
    inputs[RESULT] = node->output;
    inputs[STATS] = node->output + 1;
    inputs[GRADIENT_LOOKBACK] = input(node, LOOKBACK);
    inputs[GRADIENT_LOOKBACK + 1] = input(node, LOOKBACK + 1);
    hand_out_three(graph->add(graph, windowed ? "windowed_attention_grad" : "attention_grad",
                              (snug_values){all, 2 + STATS + 2 * windowed}, node->attrs),
                   wanted, out_input_gradients);
    if (wanted[MASK] && REQUIRE(!windowed, "its mask has no gradient")) {
        const snug_value probabilities = probabilities_again(graph, node, inputs);
        const snug_value dscores = score_gradient(graph, node, inputs, probabilities, widen(graph, all[0]));
        out_input_gradients[MASK] = emit_sum_to(graph, dscores, input_type(graph, node, MASK));
    }
}

#define ATTENTION_ATTRIBUTES                                                                                        \
    REQUIRED("scale", FLOAT, .help = "multiplies the products of q and k"),                                         \
        SNUG_OPTION("causal", BOOL, "false", .help = "the score of query s and key t is -inf where `t > s`"),       \
        SNUG_OPTION("dropout", FLOAT, "0", .help = "the rate; above 0 it needs `key`", .max = 1), STREAM_ATTRIBUTE, \
        SHARE_ATTRIBUTE

static const snug_option attention_attributes[] = {ATTENTION_ATTRIBUTES, {0}};

static const snug_option windowed_attributes[] = {
    ATTENTION_ATTRIBUTES,
    SNUG_OPTION("window", INT, "0", .help = "above 0, the score is also -inf where `t <= s - window`",
                .max = INT32_MAX),
    SNUG_OPTION("soft_cap", FLOAT, "0",
                .help = "above 0, a score x becomes `soft_cap * tanh(x / soft_cap)` before the mask", .max = 1e9),
    {0}};

const snug_operator attention_operators[] = {
    OPERATOR("attention", "q, k, v, mask?, key? -> y, stats",
             "For q [B, H, S, D], k [B, H, T, D] and v [B, H, T, E]: `y = dropout(softmax(scale * q k' + mask)) v`, "
             "of shape [B, H, S, E]. The mask has rank 4 and broadcasts to [B, H, S, T]. Dropout is that of a "
             "`dropout` node on that shape with `batch_axis` 0, and a `share` is of the heads. stats is float32 [B, H, "
             "S, 2]: each row's largest "
             "score, and its sum of `exp(score - largest)`; it carries no gradient. A row that is all -inf gives "
             "zeros, and the stats -inf and 0.",
             3, 5, infer_attention, HEAVY, .float32_inputs = BIT(MASK), .attributes = attention_attributes,
             .gradient = attention_gradient, .decompose = decompose_attention, SPLITS(attention, attention)),
    OPERATOR("attention_grad", "dy, q, k, v, mask?, key?, y, stats -> dq, dk, dv",
             "With p the softmax, worked out from stats, and `ds = p * (dropout(dy v') - sum(dy * y))` summed along "
             "E: `dq = scale * ds k`, `dk = scale * ds' q` and `dv = dropout(p)' dy`.",
             4, 8, infer_attention_grad, HEAVY, .float32_inputs = BIT(1 + MASK) | BIT(1 + STATS),
             .attributes = attention_attributes, .decompose = decompose_attention_grad),
    OPERATOR(
        "windowed_attention", "q, k, v, mask?, key?, lookback?, prefix? -> y, stats",
        "As `attention`, with a sliding window, a soft cap and packed samples. lookback is int64 [1 or B, 1, S, 1], "
        "and the score of query s and key t is also -inf where `t < s - lookback[s]`. prefix is int64 [1 or B, 1, 1, "
        "1], as the lookback is. That many first keys are exempt from it, and for the window they lie just before key "
        "`s - lookback[s]`. The mask gets no gradient.",
        3, 7, infer_attention, HEAVY, .float32_inputs = BIT(MASK), .attributes = windowed_attributes,
        .gradient = attention_gradient, .decompose = decompose_windowed, SPLITS(attention, attention)),
    OPERATOR("windowed_attention_grad", "dy, q, k, v, mask?, key?, y, stats, lookback?, prefix? -> dq, dk, dv",
             "As `attention_grad`. Under a soft cap, ds is also multiplied by `1 - tanh(x / soft_cap)^2`.", 4, 10,
             infer_attention_grad, HEAVY, .float32_inputs = BIT(1 + MASK) | BIT(1 + STATS),
             .attributes = windowed_attributes, .decompose = decompose_windowed_grad),
    {0}};
