/* Operators whose result comes from attributes, constants and shapes alone. */
#include "../step.h"
#include "common/util.h"

#include <math.h>

static snug_value constant(const step *s)
{
    snug_graph *g = s->graph;
    const onnx_attribute *found;
    if ((found = attribute(s, "value")) && found->tensor)
        return tensor_value(s, found->tensor);
    if ((found = attribute(s, "value_ints")))
        return vector_constant(g, SNUG_I64, found->ints, found->int_count);
    if (attribute(s, "value_int"))
        return g->constant(g, &(snug_type){.dtype = SNUG_I64}, &(int64_t){int_attribute(s, "value_int", 0)});
    if (attribute(s, "value_float"))
        return emit_scalar(g, SNUG_F32, float_attribute(s, "value_float", 0));
    if (!require(s, attribute(s, "value_floats"), "it holds no dense tensor and no numbers"))
        return SNUG_NO_VALUE;
    const floats wide = floats_argument(s, "value_floats", -1);
    float *items = table_room(g, wide.count, sizeof *items);
    for (int32_t i = 0; items && i < wide.count; i++)
        items[i] = (float)wide.at[i];
    return vector_constant(g, SNUG_F32, items, wide.count);
}

static snug_value constant_of_shape(const step *s)
{
    snug_graph *g = s->graph;
    const onnx_attribute *given = attribute(s, "value");
    const snug_value fill = given && given->tensor ? tensor_value(s, given->tensor) : emit_scalar(g, SNUG_F32, 0);
    const snug_type shape = shape_argument(s, "shape", 0);
    return expanded(g, reshaped(g, fill, &(snug_type){0}), &shape);
}

static int64_t clamped_axis(int64_t axis, int32_t rank)
{
    axis += axis < 0 ? rank : 0;
    return clamp(axis, 0, rank);
}

static snug_value shape(const step *s)
{
    const snug_type *type = input_type(s, 0);
    const int64_t start = clamped_axis(int_attribute(s, "start", 0), type->rank);
    const int64_t end = clamped_axis(int_attribute(s, "end", type->rank), type->rank);
    return vector_constant(s->graph, SNUG_I64, type->shape + start, end > start ? end - start : 0);
}

static snug_value size(const step *s)
{
    return emit_scalar(s->graph, SNUG_I64, (double)snug_type_elements(input_type(s, 0)));
}

static snug_value range(const step *s)
{
    snug_graph *g = s->graph;
    const snug_dtype dtype = input_type(s, 0)->dtype;
    static const char *const names[] = {"start", "limit", "delta"};
    double bounds[3];
    for (int32_t i = 0; i < 3; i++) {
        const floats given = dtype == SNUG_F32 ? floats_argument(s, names[i], i) : (floats){0};
        bounds[i] = given.count ? given.at[0] : (double)int_argument(s, names[i], i, 0);
    }
    const double count = ceil((bounds[1] - bounds[0]) / bounds[2]);
    if (!require(s, count <= ONNX_MAX_LIST, "it has more than the limit of %d elements", ONNX_MAX_LIST))
        return SNUG_NO_VALUE;
    const int64_t length = count > 0 ? (int64_t)count : 0;
    if (dtype != SNUG_F32)
        return emit_cast(g, counting(g, int_argument(s, "start", 0, 0), int_argument(s, "delta", 2, 1), length), dtype);
    float *items = table_room(g, length, sizeof *items);
    for (int64_t i = 0; items && i < length; i++)
        items[i] = (float)(bounds[0] + (double)i * bounds[2]);
    return vector_constant(g, SNUG_F32, items, length);
}

static snug_value eye_like(const step *s)
{
    snug_graph *g = s->graph;
    const snug_type *type = input_type(s, 0);
    require(s, type->rank == 2, "its input must be a matrix");
    const snug_value rows = along_axis(g, counting(g, int_attribute(s, "k", 0), 1, type->shape[0]), 0, 2);
    const snug_value eye = emit_binary(g, "equal", rows, counting(g, 0, 1, type->shape[1]));
    return emit_cast(g, eye, dtype_attribute(s, "dtype", type->dtype));
}

static snug_value non_zero(const step *s)
{
    snug_graph *g = s->graph;
    const snug_type *type = input_type(s, 0);
    const ints flags = constant_ints(s, emit_cast(g, input(s, 0), SNUG_BOOL), "number of results");
    int64_t count = 0;
    for (int32_t i = 0; i < flags.count; i++)
        count += flags.at[i];
    int64_t *places = table_room(g, type->rank * count, sizeof *places), *next = places;
    for (int32_t axis = 0; places && axis < type->rank; axis++)
        for (int32_t i = 0; i < flags.count; i++)
            if (flags.at[i])
                *next++ = i / span_of(type, axis + 1, type->rank) % type->shape[axis];
    return g->constant(g, &(snug_type){SNUG_I64, 2, {type->rank, count}}, places);
}

const translator source_translators[] = {
    TRANSLATOR("Constant", constant, 0),
    TRANSLATOR("ConstantOfShape", constant_of_shape, 1, .constant_inputs = INPUT(0)),
    TRANSLATOR("EyeLike", eye_like, 1, .type_inputs = INPUT(0)),
    TRANSLATOR("NonZero", non_zero, 1, .constant_inputs = INPUT(0)),
    TRANSLATOR("Range", range, 3, .constant_inputs = INPUT(0) | INPUT(1) | INPUT(2)),
    TRANSLATOR("Shape", shape, 1, .type_inputs = INPUT(0)),
    TRANSLATOR("Size", size, 1, .type_inputs = INPUT(0)),
    {0},
};
