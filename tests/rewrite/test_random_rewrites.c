/* Random graphs, rich in what the rewrites look for and in near misses, keep their values and gradients. */
#include "trial.h"

#include <math.h>

#define STEPS 14
#define MOST_ELEMENTS 600

static int32_t rank_of(snug_value x)
{
    return snug_type_of(graph, x)->rank;
}

static snug_value shuffle_axes(snug_value x)
{
    int64_t axes[SNUG_MAX_RANK] = {0};
    for (int32_t i = 0; i < rank_of(x); i++) {
        const int64_t other = pick(i + 1);
        axes[i] = axes[other];
        axes[other] = i;
    }
    return transpose(x, axes, rank_of(x));
}

static snug_value regroup(snug_value x)
{
    const int32_t rank = 2 + (int32_t)pick(3);
    int64_t shape[] = {1, 1, 1, 1}, rest = snug_type_elements(snug_type_of(graph, x));
    for (int64_t prime = 2; rest > 1; prime++)
        for (; rest % prime == 0; rest /= prime)
            shape[pick(rank)] *= prime;
    return reshape(x, shape, rank);
}

/* x's shape with some axes of length 1. */
static snug_type broadcastable(snug_value x)
{
    snug_type type = *snug_type_of(graph, x);
    for (int32_t axis = 0; axis < type.rank; axis++)
        type.shape[axis] = pick(2) ? 1 : type.shape[axis];
    return type;
}

static snug_value companion(snug_value x)
{
    static const double numbers[] = {0, 1, 0.5, -1};
    const snug_type type = broadcastable(x), *full = snug_type_of(graph, x);
    const snug_value small = pick(2) ? weight(type.shape, type.rank) : emit_filled(graph, &type, numbers[pick(4)]);
    return pick(3) ? small : emit_expand(graph, small, full->shape, full->rank);
}

static snug_value cut_and_join(snug_value x, int32_t axis)
{
    const int64_t length = snug_type_of(graph, x)->shape[axis], cut = pick(length), overlap = cut ? pick(2) : 0;
    const snug_value back = emit_narrow(graph, x, axis, cut - overlap, length - cut);
    return graph->add(graph, "concat", SNUG_VALUES(back, emit_narrow(graph, x, axis, 0, cut)),
                      SNUG_ATTRS(SNUG_INT("axis", axis)));
}

static snug_value look_up(snug_value x, int32_t axis)
{
    const int64_t length = snug_type_of(graph, x)->shape[axis];
    const snug_value places = indexes(DIMS(pick(length), pick(2 * length) - length));
    return graph->add(graph, "gather", SNUG_VALUES(x, places),
                      SNUG_ATTRS(SNUG_INT("axis", axis), SNUG_INT("frozen_index", pick(2) - 1)));
}

static snug_value project(snug_value x)
{
    const int64_t features = snug_type_of(graph, x)->shape[rank_of(x) - 1];
    const snug_value y = matmul(x, transpose(weight(DIMS(3, features)), DIMS(1, 0)));
    return apply("tanh", plus(y, companion(y)));
}

static snug_value normalize(snug_value x)
{
    const uint32_t axes = 1 + (uint32_t)pick((1 << rank_of(x)) - 1);
    x = pick(2) ? x : minus(x, mean(x, pick(4) ? axes : 2));
    return plus(times(over(x, apply("sqrt", plus(mean(times(x, x), axes), number(0.5)))), companion(x)), companion(x));
}

static snug_value attend(snug_value x)
{
    const int32_t last = rank_of(x) - 1;
    snug_value scores = matmul(scale(x, 0.3), emit_swap_axes(graph, apply("sin", x), last - 1, last));
    for (int64_t steps = pick(3); steps > 0; steps--) {
        const snug_type mask = broadcastable(scores);
        switch (pick(4)) {
        case 0: scores = plus(scores, companion(scores)); break;
        case 1: scores = scale(scores, 2); break;
        case 2: scores = emit_where(graph, flags(mask.shape, mask.rank), scores, number(-1e9)); break;
        default:
            scores = emit_where(graph, triangle(snug_type_of(graph, scores)->shape[last], pick(2)), scores,
                                number(-INFINITY));
        }
    }
    const snug_value weights = along("softmax", scores, last);
    return matmul(pick(2) ? weights : emit_dropout(graph, weights, 0.25, pick(3), 0), x);
}

static snug_value random_step(snug_value x, snug_value earlier)
{
    const int32_t axis = (int32_t)pick(rank_of(x));
    switch (pick(16)) {
    case 0: return plus(x, companion(x));
    case 1: return times(x, companion(x));
    case 2: return scale(x, pick(2) ? 2 : 0.5);
    case 3: return cut_and_join(x, axis);
    case 4: return look_up(x, axis);
    case 5: return project(x);
    case 6: return normalize(x);
    case 7: return snug_type_of(graph, x)->shape[rank_of(x) - 2] <= 12 ? attend(apply("tanh", x)) : x;
    case 8: return times(x, apply("sigmoid", scale(x, pick(2) ? 1 : 1.702)));
    case 9: return over(apply("exp", apply("tanh", x)), reduce("sum", apply("exp", apply("tanh", x)), 1U << axis));
    case 10: return plus(x, mean(earlier, (1U << rank_of(earlier)) - 1));
    case 11:
    case 12:
    case 13: return shuffle_axes(x);
    default: return regroup(x);
    }
}

static snug_value random_graph(void)
{
    snug_value values[STEPS + 1] = {weight(DIMS(2, 3, 4, 2))};
    for (int i = 1; i <= STEPS && !graph->status; i++) {
        const snug_value x = values[i - 1];
        const bool is_large = snug_type_elements(snug_type_of(graph, x)) > MOST_ELEMENTS;
        values[i] = is_large ? x : random_step(x, values[pick(i)]);
    }
    return values[STEPS];
}

static void random_graphs_keep_their_results(void **state)
{
    (void)state;
    check_rewrite(random_graph, "", 500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(random_graphs_keep_their_results)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
