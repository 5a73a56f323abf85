/* GridSample: a weighted sum of the elements around each point, whose places depend on the data. */
#include "../step.h"

enum { NEAREST = 2, CUBIC = 3 }; /* the modes before these are linear, and the one after is cubic too */
enum { PAD_ZEROS, PAD_BORDER, PAD_REFLECTION };
enum { MOST_SPATIAL = 3, MOST_TAPS = 4 };

/* Along one axis, for every point: the neighbours' indexes and their weights. */
typedef struct taps {
    snug_value indexes[MOST_TAPS], weights[MOST_TAPS];
} taps;

/* Keys's cubic with a = -0.75, at a distance that is within 1 if `near`, and else between 1 and 2. */
static snug_value cubic_weight(snug_graph *g, snug_value distance, bool near)
{
    static const double coefficients[2][4] = {{-0.75, 3.75, -6, 3}, {1.25, -2.25, 0, 1}};
    snug_value sum = scalar_like(g, distance, coefficients[near][0]);
    for (int i = 1; i < 4; i++)
        sum = emit_with_scalar(g, "add", emit_binary(g, "mul", sum, distance), coefficients[near][i]);
    return sum;
}

static snug_value reflected(snug_graph *g, snug_value index, double length, bool aligned)
{
    const double period = aligned && length > 1 ? 2 * (length - 1) : 2 * length;
    const snug_value phase = g->add(g, "mod", SNUG_VALUES(index, scalar_like(g, index, period)), SNUG_NO_ATTRS);
    return emit_binary(g, "minimum", phase, emit_binary(g, "sub", scalar_like(g, index, period - !aligned), phase));
}

static taps find_taps(const step *s, snug_value coordinate, double length, int count)
{
    snug_graph *g = s->graph;
    const bool aligned = int_attribute(s, "align_corners", 0);
    const int padding = choice_attribute(s, "padding_mode", "zeros|border|reflection");
    const snug_value at = emit_with_scalar(g, "add", times(g, coordinate, (length - aligned) / 2), (length - 1) / 2);
    const snug_value whole = emit_unary(g, count == 1 ? "round" : "floor", emit_unary(g, "detach", at));
    const snug_value past = emit_binary(g, "sub", at, whole), base = emit_cast(g, whole, SNUG_I64);
    const snug_value first = scalar_like(g, base, 0), last = scalar_like(g, base, length - 1);
    taps found = {0};
    for (int k = 0; k < count; k++) {
        const int offset = k - (count == MOST_TAPS);
        const snug_value distance = times(g, emit_with_scalar(g, "sub", past, offset), offset > 0 ? -1 : 1);
        const snug_value one = scalar_like(g, past, 1), index = emit_with_scalar(g, "add", base, offset);
        found.weights[k] = count == 1   ? one
                           : count == 2 ? emit_binary(g, "sub", one, distance)
                                        : cubic_weight(g, distance, offset == 0 || offset == 1);
        found.indexes[k] =
            clamped(g, padding == PAD_REFLECTION ? reflected(g, index, length, aligned) : index, first, last);
        if (padding == PAD_ZEROS) {
            const snug_value inside = emit_binary(g, "equal", index, found.indexes[k]);
            found.weights[k] = emit_where(g, inside, found.weights[k], scalar_like(g, past, 0));
        }
    }
    return found;
}

static snug_value grid_sample(const step *s)
{
    snug_graph *g = s->graph;
    const snug_type *x = input_type(s, 0), *grid = input_type(s, 1);
    const int32_t rank = x->rank - 2;
    const int mode = choice_attribute(s, "mode", "linear|bilinear|nearest|cubic|bicubic");
    const int count = mode == NEAREST ? 1 : mode >= CUBIC ? MOST_TAPS : 2;
    if (!require(s, rank >= 1 && rank <= MOST_SPATIAL && grid->rank == x->rank && grid->shape[rank + 1] == rank,
                 "it needs 1 to 3 spatial axes, and a coordinate for each"))
        return SNUG_NO_VALUE;

    const int64_t points = span_of(grid, 1, rank + 1);
    const snug_value planes = reshaped(g, input(s, 0), SHAPE(x->shape[0], x->shape[1], span_of(x, 2, x->rank)));
    const snug_value coordinates =
        split_evenly(g, reshaped(g, input(s, 1), SHAPE(x->shape[0], 1, points, rank)), 3, rank);
    taps axes[MOST_SPATIAL] = {0};
    int corners = 1;
    for (int32_t axis = 0; axis < rank; axis++, corners *= count)
        axes[axis] = find_taps(s, squeezed(g, coordinates + rank - 1 - axis, 3), (double)x->shape[2 + axis], count);

    snug_value sum = SNUG_NO_VALUE;
    for (int corner = 0; corner < corners; corner++) {
        snug_value index = axes[0].indexes[corner % count], weight = axes[0].weights[corner % count];
        for (int32_t axis = 1, rest = corner / count; axis < rank; axis++, rest /= count) {
            index =
                emit_binary(g, "add", times(g, index, (double)x->shape[2 + axis]), axes[axis].indexes[rest % count]);
            weight = emit_binary(g, "mul", weight, axes[axis].weights[rest % count]);
        }
        const snug_value values =
            gathered_along(g, planes, expanded(g, index, SHAPE(x->shape[0], x->shape[1], points)), 2);
        const snug_value term = emit_binary(g, "mul", values, weight);
        sum = corner ? emit_binary(g, "add", sum, term) : term;
    }
    snug_type shape = {0};
    push_axes(g, &shape, x, 0, 2);
    push_axes(g, &shape, grid, 1, rank + 1);
    return reshaped(g, sum, &shape);
}

const translator sampling_translators[] = {
    TRANSLATOR("GridSample", grid_sample, 2),
    {0},
};
