/* Sampling at the points of a grid: a weighted sum of the elements around each, which are its taps. */
#include "standard.h"

enum { MOST_SPATIAL = 3, MOST_TAPS = 4 };

/* `planes` is the type of x, and `grid` the number of that input. */
static bool sampled_type(snug_graph *graph, const snug_node *node, const snug_type *planes, int32_t grid,
                         snug_type *out_type)
{
    const snug_type *points = input_type(graph, node, grid);
    const int32_t rank = planes->rank - 2;
    *out_type = *planes;
    for (int32_t axis = 0; axis < rank; axis++)
        out_type->shape[2 + axis] = points->shape[1 + axis];
    return check_dtype(graph, node, 0, FLOATS) && check_dtype_like(graph, node, grid, 0) &&
           REQUIRE(rank >= 1 && rank <= MOST_SPATIAL && points->rank == planes->rank &&
                       points->shape[0] == planes->shape[0] && points->shape[rank + 1] == rank,
                   "it needs 1 to 3 spatial axes, and a grid for each sample with a coordinate for each axis") &&
           REQUIRE(span_of(planes, 2, planes->rank) > 0, "a spatial axis is empty") &&
           check_size(graph, node, out_type);
}

static int32_t infer_grid_sample(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    return sampled_type(graph, node, input_type(graph, node, 0), 1, out_types);
}

static int32_t infer_grad_input(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    snug_type y;
    return read_shape(graph, node, out_types) && sampled_type(graph, node, out_types, 1, &y) &&
           check_type(graph, node, 0, y);
}

static int32_t infer_grad_grid(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    snug_type y;
    out_types[0] = *input_type(graph, node, 2);
    return sampled_type(graph, node, input_type(graph, node, 1), 2, &y) && check_type(graph, node, 0, y);
}

static void grid_sample_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients,
                                 const uint8_t *wanted, snug_value *out_input_gradients)
{
    const snug_value x = input(node, 0), grid = input(node, 1), dy = output_gradients[0];
    if (wanted[0])
        out_input_gradients[0] = add_related(graph, node, "grid_sample_grad_input", SNUG_VALUES(dy, grid),
                                             SNUG_ATTRS(shape_attribute(snug_type_of(graph, x))));
    if (wanted[1])
        out_input_gradients[1] =
            add_related(graph, node, "grid_sample_grad_grid", SNUG_VALUES(dy, x, grid), SNUG_NO_ATTRS);
}

/* ---- Decompositions, on float32 planes [N, C, places] and points [N, 1, points] ---- */

/* Along one axis. A slope is the weight's derivative by the coordinate. */
typedef struct taps {
    snug_value indexes[MOST_TAPS], weights[MOST_TAPS], slopes[MOST_TAPS];
} taps;

typedef struct sampler {
    snug_graph *graph;
    const snug_type *x;
    int32_t rank, count, corners; /* the spatial axes, and the taps along one and in all */
    int64_t sampled[3];
    taps axes[MOST_SPATIAL];
} sampler;

static bool has_choice(const snug_node *node, const char *name, const char *choice)
{
    return strcmp(snug_attr_string(node->attrs, name), choice) == 0;
}

/* The highest power comes first. */
static snug_value polynomial(snug_graph *graph, snug_value x, const double *coefficients, int count)
{
    snug_value sum = emit_filled(graph, snug_type_of(graph, x), coefficients[0]);
    for (int i = 1; i < count; i++)
        sum = shifted(graph, times(graph, sum, x), coefficients[i]);
    return sum;
}

/* Of the distance from a tap. The cubic is Keys's, with a = -0.75, in its pieces from 1 to 2 and from 0 to 1. */
static snug_value filter(snug_graph *graph, snug_value distance, int32_t count, bool near, bool derivative)
{
    static const double nearest[2][1] = {{1}, {0}}, linear[2][2] = {{-1, 1}, {-1}};
    static const double cubic[2][2][4] = {{{-0.75, 3.75, -6, 3}, {-2.25, 7.5, -6}},
                                          {{1.25, -2.25, 0, 1}, {3.75, -4.5, 0}}};
    return polynomial(graph, distance,
                      count == 1   ? nearest[derivative]
                      : count == 2 ? linear[derivative]
                                   : cubic[near][derivative],
                      count - derivative);
}

static snug_value reflected(snug_graph *graph, snug_value index, double length, bool aligned)
{
    const double period = aligned && length > 1 ? 2 * (length - 1) : 2 * length;
    const snug_value phase = emit_with_scalar(graph, "mod", index, period);
    return emit_binary(graph, "minimum", phase, minus(graph, emit_scalar(graph, SNUG_I64, period - !aligned), phase));
}

static taps find_taps(snug_graph *graph, const snug_node *node, snug_value coordinate, double length, int32_t count)
{
    const bool aligned = snug_attr_int(node->attrs, "align_corners");
    const double scale = (length - aligned) / 2;
    const snug_value at = shifted(graph, scaled(graph, coordinate, scale), (length - 1) / 2);
    const snug_value whole = emit_unary(graph, count == 1 ? "round" : "floor", at);
    const snug_value past = minus(graph, at, whole), base = emit_cast(graph, whole, SNUG_I64);
    taps found = {0};
    for (int32_t k = 0; k < count; k++) {
        const int offset = k - (count == MOST_TAPS), side = offset > 0 ? -1 : 1;
        const bool near = offset == 0 || offset == 1;
        const snug_value distance = scaled(graph, shifted(graph, past, -offset), side);
        const snug_value index = shifted(graph, base, offset);
        const snug_value within =
            has_choice(node, "padding", "reflection") ? reflected(graph, index, length, aligned) : index;
        found.indexes[k] =
            emit_with_scalar(graph, "minimum", emit_with_scalar(graph, "maximum", within, 0), length - 1);
        found.weights[k] = filter(graph, distance, count, near, false);
        found.slopes[k] = scaled(graph, filter(graph, distance, count, near, true), side * scale);
        if (has_choice(node, "padding", "zeros")) {
            const snug_value inside = emit_binary(graph, "equal", index, found.indexes[k]);
            found.weights[k] = keep_where(graph, inside, found.weights[k]);
            found.slopes[k] = keep_where(graph, inside, found.slopes[k]);
        }
    }
    return found;
}

static sampler start_sampler(snug_graph *graph, const snug_node *node, const snug_type *x, snug_value grid)
{
    const int32_t rank = x->rank - 2;
    const int32_t count = has_choice(node, "mode", "nearest") ? 1 : has_choice(node, "mode", "linear") ? 2 : MOST_TAPS;
    const int64_t points = span_of(snug_type_of(graph, grid), 1, rank + 1);
    sampler self = {graph, x, rank, count, 1, .sampled = {x->shape[0], x->shape[1], points}};
    const snug_value listed = emit_reshape(graph, widen(graph, grid), (int64_t[]){x->shape[0], points, rank}, 3);
    for (int32_t axis = 0; axis < rank; axis++, self.corners *= count) {
        const snug_value coordinate = emit_swap_axes(graph, emit_narrow(graph, listed, 2, rank - 1 - axis, 1), 1, 2);
        self.axes[axis] = find_taps(graph, node, coordinate, (double)x->shape[2 + axis], count);
    }
    return self;
}

static snug_value corner_places(const sampler *self, int32_t corner)
{
    snug_graph *graph = self->graph;
    snug_value place = self->axes[0].indexes[corner % self->count];
    for (int32_t axis = 1; axis < self->rank; axis++) {
        corner /= self->count;
        place = plus(graph, scaled(graph, place, (double)self->x->shape[2 + axis]),
                     self->axes[axis].indexes[corner % self->count]);
    }
    return emit_expand(graph, place, self->sampled, 3);
}

/* Its weight or, unless `sloped` is -1, the derivative of that by this axis's coordinate. */
static snug_value corner_weight(const sampler *self, int32_t corner, int32_t sloped)
{
    snug_value weight = SNUG_NO_VALUE;
    for (int32_t axis = 0; axis < self->rank; axis++, corner /= self->count) {
        const snug_value factor =
            (axis == sloped ? self->axes[axis].slopes : self->axes[axis].weights)[corner % self->count];
        weight = axis ? times(self->graph, weight, factor) : factor;
    }
    return weight;
}

static snug_value flattened(snug_graph *graph, snug_value x)
{
    const snug_type *type = snug_type_of(graph, x);
    return emit_reshape(graph, widen(graph, x),
                        (int64_t[]){type->shape[0], type->shape[1], span_of(type, 2, type->rank)}, 3);
}

static snug_value corner_values(const sampler *self, snug_value planes, int32_t corner)
{
    return self->graph->add(self->graph, "gather_elements", SNUG_VALUES(planes, corner_places(self, corner)),
                            SNUG_ATTRS(SNUG_INT("axis", 2)));
}

static snug_value as_output(snug_graph *graph, const snug_node *node, snug_value result)
{
    return cast_like(graph, reshape_to(graph, result, *snug_type_of(graph, node->output)), node->output);
}

static void decompose_grid_sample(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const sampler self = start_sampler(graph, node, input_type(graph, node, 0), input(node, 1));
    const snug_value planes = flattened(graph, input(node, 0));
    snug_value sum = SNUG_NO_VALUE;
    for (int32_t corner = 0; corner < self.corners; corner++) {
        const snug_value values = corner_values(&self, planes, corner);
        const snug_value term = times(graph, values, corner_weight(&self, corner, -1));
        sum = corner ? plus(graph, sum, term) : term;
    }
    out_outputs[0] = as_output(graph, node, sum);
}

static void decompose_grad_input(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const sampler self = start_sampler(graph, node, snug_type_of(graph, node->output), input(node, 1));
    const snug_type planes = {SNUG_F32, 3, {self.sampled[0], self.sampled[1], span_of(self.x, 2, self.x->rank)}};
    const snug_value dy = flattened(graph, input(node, 0));
    snug_value dx = emit_filled(graph, &planes, 0);
    for (int32_t corner = 0; corner < self.corners; corner++) {
        const snug_value terms = times(graph, dy, corner_weight(&self, corner, -1));
        dx = graph->add(graph, "scatter_elements", SNUG_VALUES(dx, corner_places(&self, corner), terms),
                        SNUG_ATTRS(SNUG_INT("axis", 2), SNUG_STRING("reduction", "add")));
    }
    out_outputs[0] = as_output(graph, node, dx);
}

static void decompose_grad_grid(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const sampler self = start_sampler(graph, node, input_type(graph, node, 1), input(node, 2));
    const snug_value dy = flattened(graph, input(node, 0)), planes = flattened(graph, input(node, 1));
    snug_value sums[MOST_SPATIAL] = {0};
    for (int32_t corner = 0; corner < self.corners; corner++) {
        const snug_value dot =
            emit_reduce(graph, "sum", times(graph, dy, corner_values(&self, planes, corner)), BIT(1), true);
        for (int32_t axis = 0; axis < self.rank; axis++) {
            const snug_value term = times(graph, dot, corner_weight(&self, corner, axis));
            snug_value *sum = &sums[self.rank - 1 - axis];
            *sum = corner ? plus(graph, *sum, term) : term;
        }
    }
    const snug_value joined =
        graph->add(graph, "concat", (snug_values){sums, self.rank}, SNUG_ATTRS(SNUG_INT("axis", 1)));
    out_outputs[0] = as_output(graph, node, emit_swap_axes(graph, joined, 1, 2));
}

#define SAMPLING_ATTRIBUTES                                                                             \
    SNUG_OPTION("mode", STRING, "\"linear\"", .help = "the filter; the cubic is Keys's with a = -0.75", \
                .choices = "linear|nearest|cubic"),                                                     \
        SNUG_OPTION("padding", STRING, "\"zeros\"", .help = "what lies outside x",                      \
                    .choices = "zeros|border|reflection"),                                              \
        SNUG_OPTION("align_corners", BOOL, "false",                                                     \
                    .help = "-1 and 1 are the centres of the outermost elements, and not their outer edges")

static const snug_option sampling_attributes[] = {SAMPLING_ATTRIBUTES, {0}};
static const snug_option grad_input_attributes[] = {SAMPLING_ATTRIBUTES, REQUIRED("shape", INTS, .help = "x's"), {0}};

const snug_operator sampling_operators[] = {
    OPERATOR("grid_sample", "x, grid -> y",
             "For x [N, C, ...] with 1 to 3 spatial axes, and a grid [N, points..., axes] of coordinates from -1 to 1, "
             "that of the last axis first: y [N, C, points...] is x interpolated there, as in PyTorch.",
             2, 2, infer_grid_sample, .attributes = sampling_attributes, .gradient = grid_sample_gradient,
             .decompose = decompose_grid_sample),
    OPERATOR("grid_sample_grad_input", "dy, grid -> dx", "The gradient of `grid_sample` for x.", 2, 2, infer_grad_input,
             .attributes = grad_input_attributes, .decompose = decompose_grad_input),
    OPERATOR("grid_sample_grad_grid", "dy, x, grid -> dgrid", "The gradient of `grid_sample` for the grid.", 3, 3,
             infer_grad_grid, .attributes = sampling_attributes, .decompose = decompose_grad_grid),
    {0}};
