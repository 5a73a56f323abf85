/* The splits of products, convolutions and attention, and of the norms, pools and dropout between them. */
#include "splits.h"

enum { BIAS = 2 };

/* Each rank sums over its part of the inner axis. A bias must then be added once, to the total. */
static void cut_inner_axis(const snug_node *node, int32_t left_axis, int32_t right_axis, snug_split *out_split)
{
    out_split->inputs[0].axis = left_axis;
    out_split->inputs[1].axis = right_axis;
    if (input(node, BIAS))
        out_split->inputs[BIAS].axis = out_split->outputs[0].axis = SNUG_SPLIT_OWN;
}

static void emit_with_bias(snug_graph *graph, const snug_node *node, const snug_split *split, const snug_share *share,
                           const snug_value *inputs, int32_t bias_axis, snug_value *out_outputs)
{
    if (split->outputs[0].axis != SNUG_SPLIT_OWN) {
        emit_resized_share(graph, node, split, share, inputs, out_outputs);
        return;
    }
    const snug_value part = graph->add(graph, node->op->name, SNUG_VALUES(inputs[0], inputs[1]), node->attrs);
    const snug_value sum = widen(graph, emit_for_group(graph, "all_reduce", part, split, share->group));
    const snug_type spread = reduced_type(output_type(graph, node), ~BIT(bias_axis), true);
    out_outputs[0] = cast_like(graph, plus(graph, sum, reshape_to(graph, inputs[BIAS], spread)), node->output);
}

/* A way for each axis of y, and a last one for the inner axis. */
int32_t split_matmul(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    const snug_type *a = input_type(graph, node, 0), *b = input_type(graph, node, 1), *y = output_type(graph, node);
    const int32_t a_swapped = (int32_t)snug_attr_int(node->attrs, "transpose_a");
    const int32_t b_swapped = (int32_t)snug_attr_int(node->attrs, "transpose_b");
    if (way == y->rank) {
        out_split->parts = snug_dtype_is_float(y->dtype) ? a->shape[a->rank - 1 - a_swapped] : 0;
        cut_inner_axis(node, a->rank - 1 - a_swapped, b->rank - 2 + b_swapped, out_split);
        return y->rank + 1;
    }
    out_split->parts = y->shape[way];
    out_split->outputs[0].axis = way;
    if (way == y->rank - 1) {
        out_split->inputs[1].axis = b->rank - 1 - b_swapped;
        out_split->inputs[BIAS].axis = 0;
    } else if (way == y->rank - 2) {
        out_split->inputs[0].axis = a->rank - 2 + a_swapped;
    } else {
        cut_broadcast(graph, node, 0, y, way, out_split);
        cut_broadcast(graph, node, 1, y, way, out_split);
    }
    return y->rank + 1;
}

void emit_matmul_share(snug_graph *graph, const snug_node *node, const snug_split *split, const snug_share *share,
                       const snug_value *inputs, snug_value *out_outputs)
{
    emit_with_bias(graph, node, split, share, inputs, output_type(graph, node)->rank - 1, out_outputs);
}

/* By groups if there are several; else by output channel, or by input channel. The weight has the output channels
 * along `made_axis`. */
static int32_t split_channels(snug_graph *graph, const snug_node *node, int32_t way, int32_t made_axis,
                              snug_split *out_split)
{
    const int64_t groups = snug_attr_int(node->attrs, "groups");
    const int64_t read = input_type(graph, node, 0)->shape[1], made = output_type(graph, node)->shape[1];
    out_split->flags = SNUG_SPLIT_CHANNELS_LAST;
    if (way == 1) {
        out_split->parts = read;
        cut_inner_axis(node, 1, !made_axis, out_split);
        return 2;
    }
    out_split->parts = groups > 1 ? groups : made;
    out_split->outputs[0] = (snug_split_axis){1, made / out_split->parts};
    if (input(node, BIAS))
        out_split->inputs[BIAS] = (snug_split_axis){0, made / out_split->parts};
    if (groups == 1) {
        out_split->inputs[1].axis = made_axis;
        return 2;
    }
    out_split->inputs[0] = (snug_split_axis){1, read / groups};
    out_split->inputs[1] = (snug_split_axis){0, input_type(graph, node, 1)->shape[0] / groups};
    return 1;
}

int32_t split_conv(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    return split_channels(graph, node, way, 0, out_split);
}

int32_t split_conv_grad_input(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    return split_channels(graph, node, way, 1, out_split);
}

void emit_conv_share(snug_graph *graph, const snug_node *node, const snug_split *split, const snug_share *share,
                     const snug_value *inputs, snug_value *out_outputs)
{
    emit_with_bias(graph, node, split, share, inputs, 1, out_outputs);
}

int32_t split_pool(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    split_any_axis(graph, node, way, out_split);
    return 2;
}

/* Along any axis but the last, as where each head is normalised. */
int32_t split_layer_norm(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    const snug_type *x = input_type(graph, node, 0);
    out_split->parts = x->shape[way];
    out_split->inputs[0].axis = way;
    for (int32_t i = 0; i < node->output_count; i++)
        out_split->outputs[i].axis = way;
    return x->rank - 1;
}

int32_t split_group_norm(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    (void)way;
    out_split->parts = snug_attr_int(node->attrs, "groups");
    const int64_t channels = input_type(graph, node, 0)->shape[1] / out_split->parts;
    out_split->inputs[0] = out_split->outputs[0] = (snug_split_axis){1, channels};
    out_split->inputs[1] = out_split->inputs[2] = (snug_split_axis){0, channels};
    out_split->outputs[1].axis = out_split->outputs[2].axis = 1;
    return 1;
}

int32_t split_batch_norm(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    (void)way;
    out_split->parts = input_type(graph, node, 0)->shape[1];
    for (int32_t i = 0; i < node->inputs.count; i++)
        out_split->inputs[i].axis = i == 0;
    for (int32_t i = 0; i < node->output_count; i++)
        out_split->outputs[i].axis = i == 0;
    return 1;
}

/* The attribute `share`, for an axis that is one block. */
#define PLACE_OF(share, axis) SNUG_INTS("share", ((const int64_t[]){axis, (share)->first, (share)->block}), 3)

/* The type with an axis of blocks before a share's axis, which is then one block. */
static snug_type with_blocks_apart(const snug_type *type, int32_t axis, const snug_share *share)
{
    snug_type apart = {.dtype = type->dtype, .rank = type->rank + 1};
    for (int32_t i = 0; i < type->rank; i++)
        apart.shape[i + (i > axis)] = type->shape[i];
    apart.shape[axis] /= share->count;
    apart.shape[axis + 1] = share->count;
    return apart;
}

int32_t split_dropout(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    const snug_type *x = input_type(graph, node, 0);
    out_split->parts = x->shape[way];
    out_split->flags = x->rank == SNUG_MAX_RANK ? SNUG_SPLIT_CONTIGUOUS : 0;
    out_split->inputs[0].axis = out_split->outputs[0].axis = way;
    return snug_attr_get(node->attrs, "share")->type ? 0 : x->rank;
}

void emit_dropout_share(snug_graph *graph, const snug_node *node, const snug_split *split, const snug_share *share,
                        const snug_value *inputs, snug_value *out_outputs)
{
    const snug_type *type = snug_type_of(graph, inputs[0]);
    const int64_t axis = split->inputs[0].axis, batch_axis = snug_attr_int(node->attrs, "batch_axis");
    const bool in_blocks = share->block < split->parts;
    const snug_value x = in_blocks ? reshape_to(graph, inputs[0], with_blocks_apart(type, axis, share)) : inputs[0];
    const snug_value y = add_related(graph, node, "dropout", SNUG_VALUES(x, inputs[1]),
                                     SNUG_ATTRS(PLACE_OF(share, axis + in_blocks),
                                                SNUG_INT("batch_axis", batch_axis + (in_blocks && batch_axis > axis))));
    out_outputs[0] = reshape_to(graph, y, *type);
}

/* By head. */
int32_t split_rotary(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    (void)way;
    out_split->parts = input_type(graph, node, 0)->shape[1];
    out_split->inputs[0].axis = out_split->outputs[0].axis = 1;
    return 1;
}

enum { MASK = 3, LOOKBACK = 5, PREFIX };

/* By head. Exports often merge the heads into the samples' axis, and leave a single one. */
int32_t split_attention(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    (void)way;
    const snug_type *y = output_type(graph, node);
    const int32_t axis = y->shape[1] > 1;
    out_split->parts = y->shape[axis];
    out_split->flags = axis == 1 && snug_attr_float(node->attrs, "dropout") > 0 ? SNUG_SPLIT_CONTIGUOUS : 0;
    out_split->outputs[0].axis = out_split->outputs[1].axis = axis;
    for (int32_t i = 0; i <= MASK; i++)
        cut_broadcast(graph, node, i, y, axis, out_split);
    return !snug_attr_get(node->attrs, "share")->type && (axis == 1 || !input(node, LOOKBACK));
}

void emit_attention_share(snug_graph *graph, const snug_node *node, const snug_split *split, const snug_share *share,
                          const snug_value *inputs, snug_value *out_outputs)
{
    const bool merged = split->outputs[0].axis == 0, dropping = snug_attr_float(node->attrs, "dropout") > 0;
    snug_value heads[PREFIX + 1];
    for (int32_t i = 0; i < node->inputs.count; i++) {
        snug_type type = *snug_type_of(graph, inputs[i]);
        heads[i] = inputs[i];
        if (merged && inputs[i] && split->inputs[i].axis == 0) {
            type.shape[0] /= share->count;
            type.shape[1] = share->count;
            heads[i] = reshape_to(graph, inputs[i], type);
        }
    }
    const snug_value first = add_related(graph, node, node->op->name, (snug_values){heads, node->inputs.count},
                                         dropping ? SNUG_ATTRS(PLACE_OF(share, 1)) : SNUG_NO_ATTRS);
    for (int32_t i = 0; first && i < node->output_count; i++) {
        snug_type type = *snug_type_of(graph, node->output + i);
        type.shape[!merged] = shared_length(share, type.shape[!merged]);
        out_outputs[i] = reshape_to(graph, first + i, type);
    }
}
