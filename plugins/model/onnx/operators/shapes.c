/* Operators that rearrange elements. */
#include "../step.h"
#include "common/text.h"
#include "common/util.h"

#include <inttypes.h>

static snug_value reshape(const step *s)
{
    snug_graph *g = s->graph;
    const snug_type *type = input_type(s, 0);
    const ints lengths = lengths_argument(s, "shape", 1);
    const bool zero_copies = !int_attribute(s, "allowzero", 0);
    snug_type shape = {.dtype = type->dtype};
    int32_t open_axis = -1;
    for (int32_t axis = 0; axis < lengths.count && !g->status; axis++) {
        const int64_t length = lengths.at[axis];
        const bool open = length == -1 && open_axis < 0;
        open_axis = open ? axis : open_axis;
        push_axis(g, &shape, open ? 1 : length == 0 && zero_copies && axis < type->rank ? type->shape[axis] : length);
    }
    if (open_axis >= 0 && !g->status && snug_type_elements(&shape))
        shape.shape[open_axis] = snug_type_elements(type) / snug_type_elements(&shape);
    require(s, snug_type_elements(&shape) == snug_type_elements(type),
            "%s cannot become %s. If the export baked in a length that varies, export with that axis symbolic",
            snug_show_type(type).text, snug_show_type(&shape).text);
    return reshaped(g, input(s, 0), &shape);
}

static snug_value flatten(const step *s)
{
    const snug_type *type = input_type(s, 0);
    const int32_t axis = int_attribute(s, "axis", 1) == type->rank ? type->rank : axis_attribute(s, 1);
    return reshaped(s->graph, input(s, 0), SHAPE(span_of(type, 0, axis), span_of(type, axis, type->rank)));
}

static snug_value squeeze(const step *s)
{
    const snug_type *type = input_type(s, 0);
    const ints axes = ints_argument(s, "axes", 1);
    const uint32_t mask = axis_mask(s, axes, type->rank);
    snug_type shape = {0};
    for (int32_t axis = 0; axis < type->rank; axis++) {
        const bool named = mask >> axis & 1U;
        require(s, !named || type->shape[axis] == 1, "axis %d of %s is not 1", axis, snug_show_type(type).text);
        if (axes.count ? !named : type->shape[axis] != 1)
            push_axis(s->graph, &shape, type->shape[axis]);
    }
    return reshaped(s->graph, input(s, 0), &shape);
}

static snug_value unsqueeze(const step *s)
{
    const snug_type *type = input_type(s, 0);
    const ints axes = ints_argument(s, "axes", 1);
    const uint32_t mask = axis_mask(s, axes, type->rank + axes.count);
    snug_type shape = {0};
    if (!require(s, __builtin_popcount(mask) == axes.count, "it names an axis twice"))
        return SNUG_NO_VALUE;
    for (int32_t axis = 0, next = 0; axis < type->rank + axes.count; axis++)
        push_axis(s->graph, &shape, mask >> axis & 1U ? 1 : type->shape[next++]);
    return reshaped(s->graph, input(s, 0), &shape);
}

static snug_value transpose(const step *s)
{
    const int32_t rank = input_type(s, 0)->rank;
    const ints given = ints_argument(s, "perm", -1);
    if (!require(s, !given.count || (given.count == rank && axis_mask(s, given, rank) == axis_range(0, rank)),
                 "perm is no order of %d axes", rank))
        return SNUG_NO_VALUE;
    int64_t axes[SNUG_MAX_RANK];
    for (int32_t axis = 0; axis < rank; axis++)
        axes[axis] = given.count ? checked_axis(s, given.at[axis], rank) : rank - 1 - axis;
    return emit_transpose(s->graph, input(s, 0), axes);
}

static snug_value expand(const step *s)
{
    const snug_type wanted = shape_argument(s, "shape", 1), shape = broadcast_types(&wanted, input_type(s, 0));
    return expanded(s->graph, input(s, 0), &shape);
}

static snug_value tile(const step *s)
{
    snug_graph *g = s->graph;
    const ints repeats = lengths_argument(s, "repeats", 1);
    snug_value x = input(s, 0);
    require(s, repeats.count == rank_of(g, x), "it needs one count for each axis");
    for (int32_t axis = 0; axis < repeats.count && !g->status; axis++) {
        snug_type shape = *snug_type_of(g, x), copies = {0};
        if (shape.shape[axis] == 1 || repeats.at[axis] == 1) {
            shape.shape[axis] *= repeats.at[axis];
            x = expanded(g, x, &shape);
            continue;
        }
        push_axis(g, &copies, span_of(&shape, 0, axis));
        push_axis(g, &copies, repeats.at[axis]);
        push_axis(g, &copies, span_of(&shape, axis, shape.rank));
        x = expanded(g, reshaped(g, x, SHAPE(copies.shape[0], 1, copies.shape[2])), &copies);
        shape.shape[axis] *= copies.shape[1];
        x = reshaped(g, x, &shape);
    }
    return x;
}

static snug_value concat(const step *s)
{
    snug_graph *g = s->graph;
    snug_value *parts = table_room(g, s->node->inputs.count, sizeof *parts);
    int32_t count = 0;
    /* PyTorch lets an empty vector join tensors of any rank. */
    for (int32_t i = 0; parts && i < s->node->inputs.count; i++) {
        const snug_type *type = input_type(s, i);
        if (type->rank != 1 || type->shape[0])
            parts[count++] = input(s, i);
    }
    if (count == 0)
        return input(s, 0);
    return joined(g, (snug_values){parts, count}, checked_axis(s, int_attribute(s, "axis", 0), rank_of(g, parts[0])));
}

static snug_value split(const step *s)
{
    snug_graph *g = s->graph;
    const int32_t axis = axis_attribute(s, 0), count = s->node->outputs.count;
    ints sizes = lengths_argument(s, "split", 1);
    if (!sizes.count) {
        int64_t *even = table_room(g, count, sizeof *even), left = length_of(g, input(s, 0), axis);
        const int64_t each = (left + count - 1) / count;
        for (int32_t k = 0; even && k < count; left -= even[k++])
            even[k] = snug_min(left, each);
        sizes = (ints){even, count};
    }
    if (!require(s, sizes.count == count, "it has %d sizes for %d outputs", sizes.count, count))
        return SNUG_NO_VALUE;
    const snug_value first = split_sizes(g, input(s, 0), axis, sizes.at, count);
    for (int32_t k = 0; k < count; k++)
        set_output(s, k, first + k);
    return first;
}

static int64_t clamp_index(int64_t index, int64_t length, int64_t low, int64_t high)
{
    index += index < 0 ? length : 0;
    return index > high ? high : index < low ? low : index;
}

static snug_value slice(const step *s)
{
    snug_graph *g = s->graph;
    const ints starts = ints_argument(s, "starts", 1), ends = ints_argument(s, "ends", 2);
    const ints axes = ints_argument(s, "axes", 3), steps = lengths_argument(s, "steps", 4);
    require(s,
            ends.count == starts.count && (!axes.count || axes.count == starts.count) &&
                (!steps.count || steps.count == starts.count),
            "its starts, ends, axes and steps differ in length");
    snug_value x = input(s, 0);
    for (int32_t i = 0; i < starts.count && !g->status; i++) {
        const int32_t axis = checked_axis(s, axes.count ? axes.at[i] : i, rank_of(g, x));
        const int64_t length = length_of(g, x, axis), stride = steps.count ? steps.at[i] : 1;
        if (!require(s, stride != 0, "a step is 0") || length == 0)
            continue;
        const int64_t last = stride > 0 ? length : length - 1, start = clamp_index(starts.at[i], length, 0, last);
        const int64_t end = clamp_index(ends.at[i], length, stride > 0 ? 0 : -1, last);
        const int64_t count = (end - start + stride - (stride > 0 ? 1 : -1)) / stride;
        x = strided(g, x, axis, start, stride, snug_max(count, 0));
    }
    return x;
}

static int64_t block_size(const step *s)
{
    const int64_t block = int_attribute(s, "blocksize", 0);
    require(s, input_type(s, 0)->rank == 4, "its input must have 4 axes");
    return require(s, block >= 1 && block <= 1024, "blocksize must be from 1 to 1024") ? block : 1;
}

static snug_value depth_to_space(const step *s)
{
    snug_graph *g = s->graph;
    const int64_t *in = input_type(s, 0)->shape, block = block_size(s), channels = in[1] / (block * block);
    const bool channels_outside = choice_attribute(s, "mode", "DCR|CRD");
    const snug_value x = reshaped(g, input(s, 0),
                                  channels_outside ? SHAPE(in[0], channels, block, block, in[2], in[3])
                                                   : SHAPE(in[0], block, block, channels, in[2], in[3]));
    const snug_value y =
        emit_transpose(g, x, channels_outside ? (int64_t[]){0, 1, 4, 2, 5, 3} : (int64_t[]){0, 3, 4, 1, 5, 2});
    return reshaped(g, y, SHAPE(in[0], channels, in[2] * block, in[3] * block));
}

static snug_value space_to_depth(const step *s)
{
    snug_graph *g = s->graph;
    const int64_t *in = input_type(s, 0)->shape, block = block_size(s), rows = in[2] / block, columns = in[3] / block;
    const snug_value x = reshaped(g, input(s, 0), SHAPE(in[0], in[1], rows, block, columns, block));
    /* PyTorch writes this node for pixel_unshuffle, which keeps each channel's blocks together. */
    const bool channels_outside =
        attribute(s, "mode") ? choice_attribute(s, "mode", "DCR|CRD") : s->trace->model->from_pytorch;
    const snug_value y =
        emit_transpose(g, x, channels_outside ? (int64_t[]){0, 1, 3, 5, 2, 4} : (int64_t[]){0, 3, 5, 1, 2, 4});
    return reshaped(g, y, SHAPE(in[0], in[1] * block * block, rows, columns));
}

static snug_value identity(const step *s)
{
    s->outputs[0] = input_binding(s, 0);
    return SNUG_NO_VALUE;
}

const translator shape_translators[] = {
    TRANSLATOR("Concat", concat, 1),
    TRANSLATOR("DepthToSpace", depth_to_space, 1),
    TRANSLATOR("Expand", expand, 2, .constant_inputs = INPUT(1)),
    TRANSLATOR("Flatten", flatten, 1),
    TRANSLATOR("Identity", identity, 0),
    TRANSLATOR("Optional", identity, 0),
    TRANSLATOR("OptionalGetElement", identity, 0),
    TRANSLATOR("Reshape", reshape, 1, .constant_inputs = INPUT(1)),
    TRANSLATOR("Slice", slice, 1, .constant_inputs = INPUT(1) | INPUT(2) | INPUT(3) | INPUT(4)),
    TRANSLATOR("SpaceToDepth", space_to_depth, 1),
    TRANSLATOR("Split", split, 1, .constant_inputs = INPUT(1)),
    TRANSLATOR("Squeeze", squeeze, 1, .constant_inputs = INPUT(1)),
    TRANSLATOR("Tile", tile, 2, .constant_inputs = INPUT(1)),
    TRANSLATOR("Transpose", transpose, 1),
    TRANSLATOR("Unsqueeze", unsqueeze, 1, .constant_inputs = INPUT(1)),
    {0},
};
