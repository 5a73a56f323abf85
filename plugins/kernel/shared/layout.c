#include "layout.h"

double bytes_touched(const snug_offer *offer)
{
    double bytes = 0;
    for (int32_t k = 0; k < offer->node->inputs.count; k++)
        bytes += (double)(distinct_elements(&offer->inputs[k]) * snug_dtype_bytes(offer->inputs[k].type.dtype));
    for (int32_t k = 0; k < offer->node->output_count; k++)
        bytes += (double)snug_type_bytes(&offer->outputs[k].type);
    return bytes;
}

axis_order row_major(void)
{
    axis_order order;
    for (int32_t place = 0; place < SNUG_MAX_RANK; place++)
        order.axes[place] = place;
    return order;
}

axis_order with_axis_innermost(int32_t rank, int32_t axis)
{
    axis_order order = row_major();
    for (int32_t place = axis; place < rank; place++)
        order.axes[place] = place + 1 < rank ? place + 1 : axis;
    return order;
}

static bool takes_memory(const snug_tensor *tensor, int32_t axis)
{
    return tensor->type.shape[axis] > 1 && tensor->strides[axis] > 0;
}

axis_order stride_order(const snug_tensor *tensor)
{
    axis_order order = row_major();
    for (int32_t outer = 0; outer < tensor->type.rank; outer++)
        for (int32_t inner = outer + 1; inner < tensor->type.rank; inner++) {
            const int32_t first = order.axes[outer], second = order.axes[inner];
            if (takes_memory(tensor, first) && takes_memory(tensor, second) &&
                tensor->strides[second] > tensor->strides[first]) {
                order.axes[outer] = second;
                order.axes[inner] = first;
            }
        }
    return order;
}

axis_order leading_order(const snug_offer *offer)
{
    axis_order order = row_major();
    int64_t best = 0;
    for (int32_t k = 0; k < offer->node->inputs.count; k++) {
        const snug_tensor *input = &offer->given[k];
        const int32_t rank = input->type.rank;
        /* Channels-last wins a tie, as it is what the convolutions around want. */
        const int64_t score = 2 * distinct_elements(input) + (rank > 2 && input->strides[1] == 1);
        if (rank == offer->outputs->type.rank && score > best) {
            best = score;
            order = stride_order(input);
        }
    }
    return order;
}

void lay_out(snug_tensor *tensor, axis_order order)
{
    int64_t stride = 1;
    for (int32_t place = tensor->type.rank - 1; place >= 0; place--) {
        tensor->strides[order.axes[place]] = stride;
        stride *= snug_max(tensor->type.shape[order.axes[place]], 1);
    }
}

void take_as_given(snug_offer *offer, int32_t input)
{
    memcpy(offer->inputs[input].strides, offer->given[input].strides, sizeof offer->inputs->strides);
}

int64_t distinct_elements(const snug_tensor *tensor)
{
    int64_t elements = 1;
    for (int32_t axis = 0; axis < tensor->type.rank; axis++)
        elements *= tensor->strides[axis] ? tensor->type.shape[axis] : snug_min(tensor->type.shape[axis], 1);
    return elements;
}

grid_strides broadcast_strides(const snug_tensor *tensor, int32_t rank)
{
    grid_strides strides = {{0}};
    for (int32_t axis = 0; axis < tensor->type.rank; axis++)
        strides.along[rank - tensor->type.rank + axis] = tensor->type.shape[axis] == 1 ? 0 : tensor->strides[axis];
    return strides;
}

int32_t merge_even_axes(const snug_type *type, axis_order order, grid_strides *operands, int32_t count,
                        int64_t out_shape[SNUG_MAX_RANK])
{
    int32_t innermost[SNUG_MAX_RANK], merged = 0; /* of the axes in each merged one */
    int64_t lengths[SNUG_MAX_RANK];
    for (int32_t place = 0; place < type->rank; place++) {
        const int32_t axis = order.axes[place];
        if (type->shape[axis] == 1)
            continue;
        bool even = merged > 0;
        for (int32_t k = 0; even && k < count; k++)
            even = operands[k].along[innermost[merged - 1]] == operands[k].along[axis] * type->shape[axis];
        if (!even)
            lengths[merged++] = 1;
        lengths[merged - 1] *= type->shape[axis];
        innermost[merged - 1] = axis;
    }
    const int32_t rank = merged > 2 ? merged : 2, padding = rank - merged;
    out_shape[0] = out_shape[1] = 1;
    for (int32_t axis = 0; axis < merged; axis++)
        out_shape[padding + axis] = lengths[axis];
    for (int32_t k = 0; k < count; k++) {
        grid_strides strides = {{0}};
        for (int32_t axis = 0; axis < merged; axis++)
            strides.along[padding + axis] = operands[k].along[innermost[axis]];
        operands[k] = strides;
    }
    return rank;
}
