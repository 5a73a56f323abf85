#include "trial.h"

#include <float.h>
#include <math.h>

/* ---- Activations ---- */

/* x * gate / 2, grouped in any way. */
static snug_value half_of_product(snug_value x, snug_value gate)
{
    switch (pick(5)) {
    case 0: return scale(times(x, plus(gate, number(1))), 0.5);
    case 1: return times(scale(x, 0.5), plus(gate, number(1)));
    case 2: return times(x, scale(plus(gate, number(1)), 0.5));
    case 3: return times(x, plus(scale(gate, 0.5), number(0.5)));
    default: return scale(plus(x, times(x, gate)), 0.5);
    }
}

static snug_value tanh_gelu(snug_value x, double cubic)
{
    const double slope = sqrt(2 / M_PI);
    const snug_value inner = pick(2) ? scale(plus(x, scale(emit_with_scalar(graph, "pow", x, 3), cubic)), slope)
                                     : times(scale(x, slope), plus(number(1), times(scale(x, cubic), x)));
    return half_of_product(x, apply("tanh", inner));
}

REWRITE_CASE(gelu_by_erf, "gelu=1 gelu+tanh=0 all=2")
{
    const snug_value x = plus(weight(DIMS(9)), weight(DIMS(9)));
    return half_of_product(x, apply("erf", scale(x, M_SQRT1_2)));
}

REWRITE_CASE(gelu_by_tanh, "gelu+tanh=1 all=1")
{
    return tanh_gelu(weight(DIMS(9)), 0.044715);
}

REWRITE_CASE(gelu_of_a_multiple, "gelu+tanh=1 mul=1 all=2")
{
    return tanh_gelu(times(weight(DIMS(9)), number(3)), 0.044715);
}

REWRITE_CASE(gated_silu, "silu=1 mul=1 all=2")
{
    const snug_value x = weight(DIMS(9));
    return times(times(x, apply("sigmoid", x)), weight(DIMS(9)));
}

REWRITE_CASE(near_activations_stay, "gelu=0 silu=0")
{
    const snug_value x = weight(DIMS(9)), y = weight(DIMS(9));
    const snug_value shifted = times(x, plus(apply("erf", scale(x, M_SQRT1_2)), number(1.001)));
    return plus(plus(tanh_gelu(x, 0.0447), shifted), times(y, apply("sigmoid", x)));
}

/* ---- Softmax ---- */

static snug_value shifted(snug_value x, uint32_t axes)
{
    const snug_value largest = reduce("max", x, axes);
    return minus(x, pick(2) ? largest : apply("detach", largest));
}

REWRITE_CASE(softmax_in_pieces, "softmax=1 all=1")
{
    const snug_value x = weight(DIMS(2, 3, 4)), powers = apply("exp", pick(2) ? x : shifted(x, 2));
    const snug_value total = reduce("sum", powers, 2);
    return pick(2) ? over(powers, total) : times(powers, apply("reciprocal", total));
}

REWRITE_CASE(log_softmax_in_pieces, "log_softmax=1 all=1")
{
    const snug_value x = shifted(weight(DIMS(2, 3, 4)), 4);
    return minus(x, apply("log", reduce("sum", apply("exp", x), 4)));
}

REWRITE_CASE(a_shift_along_another_axis_stays, "softmax=1 max=1")
{
    const snug_value powers = apply("exp", shifted(weight(DIMS(3, 3)), 1));
    return over(powers, reduce("sum", powers, 2));
}

REWRITE_CASE(a_sum_that_broadcasts_crosswise_is_no_softmax, "softmax=0")
{
    const snug_value powers = apply("exp", weight(DIMS(3, 3)));
    return over(powers, emit_reduce(graph, "sum", powers, 2, false));
}

/* ---- Norms ---- */

/* `gain` may be SNUG_NO_VALUE. */
static snug_value normalize(snug_value x, snug_value variance, snug_value gain)
{
    const snug_value shifted_variance = plus(variance, number(0.01));
    const bool gain_first = gain && pick(2);
    x = gain_first ? times(x, gain) : x;
    switch (pick(4)) {
    case 0: x = over(x, apply("sqrt", shifted_variance)); break;
    case 1: x = times(x, apply("rsqrt", shifted_variance)); break;
    case 2: x = times(x, apply("reciprocal", apply("sqrt", shifted_variance))); break;
    default: x = times(x, emit_with_scalar(graph, "pow", shifted_variance, -0.5)); break;
    }
    return gain && !gain_first ? times(x, gain) : x;
}

static snug_value square(snug_value x)
{
    return pick(2) ? times(x, x) : emit_with_scalar(graph, "pow", x, 2);
}

static snug_value layer_norm(snug_value x, uint32_t axes, const int64_t *features, int32_t rank)
{
    const snug_value variance = mean(square(minus(x, mean(x, axes))), axes);
    const snug_value y = normalize(minus(x, mean(x, axes)), variance, weight(features, rank));
    return plus(y, weight(features, rank));
}

REWRITE_CASE(layer_norm_in_pieces, "layer_norm+center+input1+input2=1 all=1")
{
    return layer_norm(weight(DIMS(2, 3, 5)), 4, DIMS(5));
}

REWRITE_CASE(layer_norm_over_two_axes, "layer_norm+center+input1+input2=1 sum=0 mul=0 add=0")
{
    return layer_norm(weight(DIMS(2, 3, 5)), 6, DIMS(3, 5));
}

REWRITE_CASE(layer_norm_over_channels, "layer_norm+center+input1+input2=1 sum=0 mul=0 add=0")
{
    return layer_norm(weight(DIMS(2, 3, 3, 3)), 2, DIMS(3, 1, 1));
}

REWRITE_CASE(a_gain_along_another_axis_stays_outside, "layer_norm=1 layer_norm+input1=0 layer_norm+input2=0")
{
    return layer_norm(weight(DIMS(2, 3, 3)), 4, DIMS(3, 1));
}

REWRITE_CASE(layer_norm_with_an_unbiased_variance, "layer_norm+center=1 sum=0")
{
    const snug_value x = weight(DIMS(2, 5)), deviation = minus(x, mean(x, 2));
    return normalize(deviation, scale(reduce("sum", square(deviation), 2), 0.25), SNUG_NO_VALUE);
}

REWRITE_CASE(rms_norm_in_pieces, "layer_norm+input1=1 layer_norm+center=0 all=2")
{
    const snug_value x = times(weight(DIMS(2, 3, 5)), weight(DIMS(5)));
    return normalize(x, mean(square(x), 4), weight(DIMS(5)));
}

REWRITE_CASE(a_mean_over_other_axes_does_not_center, "layer_norm=1 layer_norm+center=0")
{
    const snug_value x = weight(DIMS(2, 3, 3)), deviation = minus(x, mean(x, 2));
    return normalize(deviation, mean(square(deviation), 4), SNUG_NO_VALUE);
}

REWRITE_CASE(near_norms_stay, "layer_norm=0")
{
    const snug_value x = weight(DIMS(3, 4)), y = weight(DIMS(3, 4));
    const snug_value epsilon_outside = over(x, plus(apply("sqrt", mean(square(x), 2)), number(0.1)));
    const snug_value over_the_batch = normalize(y, mean(square(y), 1), SNUG_NO_VALUE);
    return plus(plus(epsilon_outside, over_the_batch), normalize(x, mean(square(y), 2), SNUG_NO_VALUE));
}

static snug_value instance_norm_of_groups(snug_value gain)
{
    const snug_value grouped = reshape(weight(DIMS(2, 6, 2, 3)), DIMS(2, 2, 18));
    const snug_value zeros = emit_filled(graph, snug_type_of(graph, gain), 0);
    snug_value y =
        graph->add(graph, "group_norm", SNUG_VALUES(grouped, gain, zeros), SNUG_ATTRS(SNUG_INT("groups", 2)));
    y = times(reshape(y, DIMS(2, 6, 2, 3)), weight(DIMS(6, 1, 1)));
    return plus(y, weight(DIMS(6, 1, 1)));
}

REWRITE_CASE(group_norm_from_instance_norm, "group_norm+input1+input2=1 mul=0 add=0")
{
    return instance_norm_of_groups(emit_filled(graph, &(snug_type){SNUG_F32, 1, {2}}, 1));
}

REWRITE_CASE(a_gain_for_each_group_stays, "group_norm=1 mul=1 add=1")
{
    return instance_norm_of_groups(weight(DIMS(2)));
}

/* ---- Attention: 2 samples, 3 heads, 4 tokens, 5 features ---- */

static snug_value heads(void)
{
    return weight(DIMS(2, 3, 4, 5));
}

static snug_value scores(void)
{
    const int64_t place = pick(4);
    snug_value queries = weight(DIMS(2, 4, 15));
    queries = transpose(reshape(place == 0 ? scale(queries, 0.7) : queries, DIMS(2, 4, 3, 5)), DIMS(0, 2, 1, 3));
    snug_value keys = transpose(heads(), DIMS(0, 1, 3, 2));
    if (place == 1) {
        queries = scale(queries, sqrt(0.7));
        keys = scale(keys, sqrt(0.7));
    }
    return place >= 2 ? scale(matmul(queries, keys), 0.7) : matmul(queries, keys);
}

static snug_value softmax(snug_value x)
{
    return along("softmax", x, snug_type_of(graph, x)->rank - 1);
}

static snug_value attend(snug_value masked)
{
    return matmul(softmax(masked), heads());
}

static snug_value keep_where(snug_value visible, snug_value x, double fill)
{
    return pick(2) ? emit_where(graph, visible, x, number(fill))
                   : emit_where(graph, apply("not", visible), number(fill), x);
}

/* By a fill or by an addition. */
static snug_value hide(snug_value x, snug_value visible, double fill)
{
    return pick(2) ? keep_where(visible, x, fill) : plus(x, keep_where(visible, number(0), fill));
}

/* Every query sees the first key. */
static snug_value padding(void)
{
    return emit_binary(graph, "or", flags(DIMS(2, 1, 1, 4)), emit_narrow(graph, triangle(4, 0), 0, 0, 1));
}

REWRITE_CASE(attention_takes_its_scale_from_anywhere, "attention=1 matmul=0 mul=0 div=0")
{
    return attend(scores());
}

REWRITE_CASE(attention_keeps_its_dropout, "attention+dropout+stream=1 dropout=0")
{
    return matmul(emit_dropout(graph, softmax(scores()), 0.4, 7, 0), heads());
}

REWRITE_CASE(a_constant_triangle_is_causal, "attention+causal=1 attention+input3=0")
{
    static const double fills[] = {-INFINITY, -FLT_MAX, -1e9, -1e4};
    return attend(hide(scores(), triangle(4, 0), fills[pick(4)]));
}

REWRITE_CASE(a_long_triangle_is_causal, "attention+causal=1 attention+input3=0")
{
    return matmul(softmax(hide(matmul(weight(DIMS(1, 70, 2)), weight(DIMS(1, 2, 70))), triangle(70, 0), -INFINITY)),
                  weight(DIMS(1, 70, 2)));
}

REWRITE_CASE(other_triangles_are_masks, "attention+input3=1 attention+causal=0")
{
    return attend(pick(2) ? hide(scores(), triangle(4, 1), -INFINITY)
                          : plus(scores(), keep_where(triangle(4, 0), number(0), -5)));
}

REWRITE_CASE(padding_and_a_triangle_come_apart, "attention+causal+input3=1 and=0")
{
    return attend(hide(scores(), emit_binary(graph, "and", padding(), triangle(4, 0)), -INFINITY));
}

REWRITE_CASE(a_guard_against_nan_is_absorbed, "attention+input3=1 is_nan=0")
{
    const snug_value weights = softmax(plus(scores(), keep_where(padding(), number(0), -INFINITY)));
    return matmul(emit_where(graph, apply("is_nan", weights), number(0), weights), heads());
}

REWRITE_CASE(rows_that_are_all_filled_stay_uniform, "attention+input3=1")
{
    const snug_value visible = emit_binary(graph, "and", flags(DIMS(2, 1, 4, 1)), flags(DIMS(2, 1, 1, 4)));
    return attend(keep_where(visible, scores(), pick(2) ? -1e9 : -1e4));
}

REWRITE_CASE(a_learned_bias_and_temperature_get_gradients, "attention+input3=1")
{
    const snug_value sharpened = times(scores(), weight(DIMS(3, 1, 1)));
    return attend(keep_where(padding(), scale(plus(sharpened, weight(DIMS(3, 4, 4))), 1.5), -1e9));
}

REWRITE_CASE(attention_at_rank_three_with_a_mask_at_rank_four, "attention+input3+dropout=1 matmul=0")
{
    const snug_value flat = matmul(weight(DIMS(6, 2, 5)), transpose(weight(DIMS(6, 4, 5)), DIMS(0, 2, 1)));
    const snug_value masked = reshape(hide(reshape(flat, DIMS(2, 3, 2, 4)), padding(), -INFINITY), DIMS(6, 2, 4));
    return matmul(emit_dropout(graph, softmax(masked), 0.3, 1, 0), weight(DIMS(6, 4, 7)));
}

REWRITE_CASE(heads_may_share_keys_and_values, "attention+input3=1 matmul=0")
{
    const snug_value grouped = matmul(weight(DIMS(2, 2, 3, 4, 5)), weight(DIMS(2, 2, 1, 5, 4)));
    const snug_value mask = pick(2) ? weight(DIMS(2, 1, 1, 1, 4)) : weight(DIMS(3, 4, 4));
    return matmul(softmax(plus(grouped, mask)), weight(DIMS(2, 2, 1, 4, 5)));
}

REWRITE_CASE(attention_with_channels_first, "attention=1 matmul=0")
{
    const snug_value weights = softmax(matmul(transpose(weight(DIMS(2, 5, 3)), DIMS(0, 2, 1)), weight(DIMS(2, 5, 4))));
    return matmul(weight(DIMS(2, 6, 4)), transpose(weights, DIMS(0, 2, 1)));
}

REWRITE_CASE(whole_attention_loses_its_triangle, "attention+causal+dropout=1 and=0")
{
    const snug_value causal = reshape(triangle(4, 0), DIMS(1, 1, 4, 4));
    const snug_value mask = pick(2) ? keep_where(causal, number(0), -FLT_MAX)
                                    : keep_where(emit_binary(graph, "and", causal, padding()), number(0), -INFINITY);
    return graph->add(graph, "attention", SNUG_VALUES(heads(), heads(), heads(), mask, graph->random_key(graph)),
                      SNUG_ATTRS(SNUG_FLOAT("scale", 0.6), SNUG_FLOAT("dropout", 0.2), SNUG_INT("stream", 3)));
}

REWRITE_CASE(near_attention_stays, "attention=0")
{
    const snug_value shared = softmax(scores());
    const snug_value misses[] = {
        matmul(along("softmax", scores(), 2), heads()),
        attend(keep_where(padding(), scores(), -2)),
        attend(times(scores(), weight(DIMS(4)))),
        attend(minus(weight(DIMS(4)), scores())),
        attend(plus(keep_where(triangle(4, 0), scores(), -1e4), keep_where(flags(DIMS(4)), number(0), -1e4))),
        matmul(transpose(softmax(scores()), DIMS(0, 1, 3, 2)), heads()),
        matmul(emit_dropout(graph, softmax(scores()), 0.5, 0, 1), heads()),
        times(matmul(shared, heads()), emit_narrow(graph, shared, 3, 0, 1)),
    };
    return graph->add(graph, "concat", (snug_values){misses, sizeof misses / sizeof *misses},
                      SNUG_ATTRS(SNUG_INT("axis", 0)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gelu_by_erf),
        cmocka_unit_test(gelu_by_tanh),
        cmocka_unit_test(gelu_of_a_multiple),
        cmocka_unit_test(gated_silu),
        cmocka_unit_test(near_activations_stay),
        cmocka_unit_test(softmax_in_pieces),
        cmocka_unit_test(log_softmax_in_pieces),
        cmocka_unit_test(a_shift_along_another_axis_stays),
        cmocka_unit_test(a_sum_that_broadcasts_crosswise_is_no_softmax),
        cmocka_unit_test(layer_norm_in_pieces),
        cmocka_unit_test(layer_norm_over_two_axes),
        cmocka_unit_test(layer_norm_over_channels),
        cmocka_unit_test(a_gain_along_another_axis_stays_outside),
        cmocka_unit_test(layer_norm_with_an_unbiased_variance),
        cmocka_unit_test(rms_norm_in_pieces),
        cmocka_unit_test(a_mean_over_other_axes_does_not_center),
        cmocka_unit_test(near_norms_stay),
        cmocka_unit_test(group_norm_from_instance_norm),
        cmocka_unit_test(a_gain_for_each_group_stays),
        cmocka_unit_test(attention_takes_its_scale_from_anywhere),
        cmocka_unit_test(attention_keeps_its_dropout),
        cmocka_unit_test(a_constant_triangle_is_causal),
        cmocka_unit_test(a_long_triangle_is_causal),
        cmocka_unit_test(other_triangles_are_masks),
        cmocka_unit_test(padding_and_a_triangle_come_apart),
        cmocka_unit_test(a_guard_against_nan_is_absorbed),
        cmocka_unit_test(rows_that_are_all_filled_stay_uniform),
        cmocka_unit_test(a_learned_bias_and_temperature_get_gradients),
        cmocka_unit_test(attention_at_rank_three_with_a_mask_at_rank_four),
        cmocka_unit_test(heads_may_share_keys_and_values),
        cmocka_unit_test(attention_with_channels_first),
        cmocka_unit_test(whole_attention_loses_its_triangle),
        cmocka_unit_test(near_attention_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
