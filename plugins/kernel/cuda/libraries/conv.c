/* What both routes of a convolution need: its shape, its layout, and the bias with its gradient. */
#include "conv.h"

typedef struct convolution {
    conv_shape shape;
    conv_route route;
} convolution;

/* The operators' inputs are (x, w), (dy, w) and (x, dy). */
static const snug_tensor *tensor_of(const snug_tensor *inputs, const snug_tensor *output, conv_tensor computed,
                                    conv_tensor wanted)
{
    if (wanted == computed)
        return output;
    return &inputs[wanted == CONV_WEIGHT || (wanted == CONV_OUTPUT && computed == CONV_WEIGHT)];
}

static axis_split output_by_channel(const conv_shape *shape)
{
    return (axis_split){1, shape->samples * conv_places(shape, CONV_OUTPUT), shape->groups * shape->outputs};
}

static snug_status run_conv(snug_host *host, const snug_launch *launch)
{
    const convolution *plan = launch->prepared;
    const conv_shape *shape = &plan->shape;
    void *data[CONV_TENSORS];
    for (conv_tensor tensor = 0; tensor < CONV_TENSORS; tensor++)
        data[tensor] = tensor_of(launch->inputs, launch->outputs, shape->computed, tensor)->data;
    if (shape->accumulates && shape->computed == CONV_INPUT)
        TRY(cuda_start_from(host, launch, launch->outputs, &launch->inputs[ADDEND]));
    /* Starting from the bias moves as many bytes as adding it afterwards would, and most engines round only once. */
    if (shape->accumulates && shape->computed == CONV_OUTPUT && !plan->route.adds_bias) {
        snug_tensor bias = {launch->outputs->type, {0, 1}, launch->inputs[2].data};
        bias.type.dtype = SNUG_F32;
        TRY(cuda_copy(host, launch, launch->outputs, &bias));
    }
    TRY(plan->route.run(host, launch, plan->route.plan, data));
    if (launch->output_count == 1)
        return SNUG_OK;
    return cuda_sum_columns(host, launch, &launch->outputs[1], &launch->inputs[1], output_by_channel(shape),
                            launch->workspace);
}

static void release_conv(snug_host *host, void *prepared)
{
    (void)host;
    const conv_route *route = &((const convolution *)prepared)->route;
    if (route->release)
        route->release(route->plan);
}

static void read_axes(int64_t out[SPATIAL_AXES], const int64_t *given, int32_t count, int64_t otherwise)
{
    for (int32_t axis = 0, own = count - SPATIAL_AXES; axis < SPATIAL_AXES; axis++, own++)
        out[axis] = own >= 0 ? given[own] : otherwise;
}

static void read_attribute(int64_t out[SPATIAL_AXES], const snug_attr *attribute, int32_t first, int32_t count,
                           int64_t otherwise)
{
    const int64_t *given = attribute->data;
    read_axes(out, attribute->count ? given + first : NULL, attribute->count ? count : 0, otherwise);
}

static conv_shape read_shape(const snug_offer *offer, conv_tensor computed)
{
    const snug_attrs attrs = offer->node->attrs;
    const snug_type *types[CONV_TENSORS];
    conv_shape shape = {.groups = snug_max(snug_attr_int(attrs, "groups"), 1),
                        .dtype = offer->outputs->type.dtype,
                        .axes = offer->outputs->type.rank - 2,
                        .computed = computed};
    for (conv_tensor tensor = 0; tensor < CONV_TENSORS; tensor++) {
        types[tensor] = &tensor_of(offer->inputs, offer->outputs, computed, tensor)->type;
        read_axes(shape.lengths[tensor], types[tensor]->shape + 2, shape.axes, 1);
    }
    shape.samples = types[CONV_INPUT]->shape[0];
    shape.inputs = types[CONV_WEIGHT]->shape[1];
    shape.outputs = types[CONV_WEIGHT]->shape[0] / shape.groups;
    read_attribute(shape.strides, snug_attr_get(attrs, "strides"), 0, shape.axes, 1);
    read_attribute(shape.dilations, snug_attr_get(attrs, "dilations"), 0, shape.axes, 1);
    read_attribute(shape.start_pads, snug_attr_get(attrs, "pads"), 0, shape.axes, 0);
    read_attribute(shape.end_pads, snug_attr_get(attrs, "pads"), shape.axes, shape.axes, 0);
    return shape;
}

snug_status choose_conv(snug_host *host, snug_offer *offer, conv_tensor computed, bool has_addend,
                        snug_choice *out_choice)
{
    convolution *plan = out_choice->prepared = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    conv_shape *shape = &plan->shape;
    *shape = read_shape(offer, computed);
    shape->accumulates = has_addend || (computed == CONV_OUTPUT && offer->inputs[2].type.dtype);
    const axis_order channels_last = with_axis_innermost(2 + shape->axes, 1);
    lay_out(&offer->inputs[0], channels_last);
    lay_out(&offer->inputs[1], channels_last);
    lay_out(offer->outputs, channels_last);
    if (has_addend)
        accept_addend(offer);

    TRY(route_through_cudnn(host, offer, shape, &plan->route));
    if (!plan->route.run)
        TRY(route_through_im2col(host, offer, shape, &plan->route));
    const axis_split output = output_by_channel(shape);
    const int64_t sums = offer->node->output_count > 1 ? cuda_sum_columns_bytes(output) : 0;
    out_choice->name = plan->route.name;
    out_choice->flops =
        2 * (double)(output.length * output.inner) * (double)(shape->inputs * conv_places(shape, CONV_WEIGHT));
    out_choice->workspace_bytes = snug_max(plan->route.workspace_bytes, sums);
    accept_route(host, offer, out_choice);
    out_choice->run = run_conv;
    out_choice->release = release_conv;
    return SNUG_OK;
}
