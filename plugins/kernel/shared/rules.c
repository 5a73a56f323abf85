/* The fusion rules that both tuned plugins apply, and the pass that tries them beside a plugin's own. */
#include "fusion.h"

#include "common/emit.h"

enum { NORM_X, NORM_SCALE, NORM_BIAS, NORM_MEAN, NORM_VARIANCE };

snug_value by_channel(snug_graph *graph, snug_value vector, const snug_type *type)
{
    int64_t shape[SNUG_MAX_RANK];
    for (int32_t axis = 1; axis < type->rank; axis++)
        shape[axis - 1] = axis == 1 ? type->shape[1] : 1;
    return emit_reshape(graph, vector, shape, type->rank - 1);
}

static snug_value emit_normalize(snug_graph *graph, const snug_node *norm, snug_value mean, snug_value gain)
{
    static const map_program program = {1, {{.operation = MAP_normalize, .operands = {0, 1, 2, 3}}}};
    const snug_type *type = snug_type_of(graph, norm->output);
    snug_value inputs[] = {norm->inputs.items[NORM_X], mean, gain, norm->inputs.items[NORM_BIAS]};
    for (int32_t k = 1; k < 4; k++)
        inputs[k] = by_channel(graph, inputs[k], type);
    return emit_map(graph, &program, (snug_values){inputs, 4}, type);
}

/* The statistics are small enough to keep, and from them the result can be recomputed in one pass. */
static bool split_batch_norm(snug_graph *graph, const snug_node *norm)
{
    const snug_value *inputs = norm->inputs.items;
    graph->move_to(graph, norm);
    const snug_value mean = graph->add(graph, FUSED_DOMAIN "::batch_statistics",
                                       SNUG_VALUES(inputs[NORM_X], inputs[NORM_SCALE]), norm->attrs);
    if (graph->status)
        return false;
    graph->replace(graph, norm->output, emit_normalize(graph, norm, mean, mean + 2));
    graph->replace(graph, norm->output + 1, mean);
    graph->replace(graph, norm->output + 2, mean + 1);
    return true;
}

static bool split_batch_norm_fixed(snug_graph *graph, const snug_node *norm)
{
    const snug_value *inputs = norm->inputs.items;
    graph->move_to(graph, norm);
    const snug_value padded_variance =
        emit_with_scalar(graph, "add", inputs[NORM_VARIANCE], snug_attr_float(norm->attrs, "epsilon"));
    const snug_value gain = emit_binary(graph, "mul", inputs[NORM_SCALE], emit_unary(graph, "rsqrt", padded_variance));
    graph->replace(graph, norm->output, emit_normalize(graph, norm, inputs[NORM_MEAN], gain));
    return true;
}

/* The gradient of relu(batch_norm(x)) then needs x alone, and not the result as well. */
static bool fuse_relu_batch_norm_grad(snug_graph *graph, const snug_node *gradient)
{
    const snug_value *inputs = gradient->inputs.items;
    const snug_node *mask = exclusive_producer(graph, gradient, 0, "relu_grad");
    const snug_node *relu = mask ? producer_of(graph, mask->inputs.items[1]) : NULL;
    const snug_node *norm = is_unclaimed(relu, "relu") ? producer_of(graph, relu->inputs.items[0]) : NULL;
    if (!is_unclaimed(norm, "batch_norm") || relu->inputs.items[0] != norm->output ||
        inputs[1] != norm->inputs.items[NORM_X] || inputs[2] != norm->inputs.items[NORM_SCALE] ||
        inputs[3] != norm->output + 1 || inputs[4] != norm->output + 2 ||
        !same_shape(graph, mask->inputs.items[0], norm->output))
        return false;
    return replace_node(
        graph, gradient, FUSED_DOMAIN "::batch_norm_relu_grad",
        SNUG_VALUES(mask->inputs.items[0], inputs[1], inputs[2], inputs[3], inputs[4], norm->inputs.items[NORM_BIAS]),
        gradient->attrs);
}

/* The gradient of a slice or a gather is mostly zeros. Adding its few other elements in place is far cheaper, above
 * all where a tensor is read a step at a time. */
static bool add_sparsely(snug_graph *graph, const snug_node *sum)
{
    const snug_value *terms = sum->inputs.items;
    const snug_type *type = snug_type_of(graph, sum->output);
    if (!snug_dtype_is_float(type->dtype) || !same_shape(graph, terms[0], terms[1]))
        return false;
    for (int32_t k = 1; k >= 0; k--) {
        const snug_node *slice = exclusive_producer(graph, sum, k, "unslice");
        const snug_node *sparse = slice ? slice : exclusive_producer(graph, sum, k, "index_add");
        const snug_value *inputs = sparse ? sparse->inputs.items : NULL;
        if (!sparse || bytes_held(graph, inputs[0]) > (double)snug_type_bytes(type))
            continue;
        return slice ? replace_node(graph, sum, FUSED_DOMAIN "::add_to_slice", SNUG_VALUES(inputs[0], terms[1 - k]),
                                    sparse->attrs)
                     : replace_node(graph, sum, FUSED_DOMAIN "::index_add_to",
                                    SNUG_VALUES(inputs[0], inputs[1], terms[1 - k]), sparse->attrs);
    }
    return false;
}

static const char *narrow_reader(const snug_node *node, snug_value wide)
{
    if (is_unclaimed(node, "norm"))
        return "norm";
    int32_t reads = 0;
    for (int32_t k = 0; node && k < node->inputs.count; k++)
        reads += node->inputs.items[k] == wide;
    if (reads != 1 || node->inputs.count < 2 || node->inputs.items[1] != wide)
        return NULL;
    if (is_unclaimed(node, "adamw8bit_update") || is_unclaimed(node, "adafactor_update"))
        return node->op->name;
    return is_unclaimed(node, "sgd_update")    ? FUSED_DOMAIN "::sgd_update"
           : is_unclaimed(node, "adam_update") ? FUSED_DOMAIN "::adam_update"
                                               : NULL;
}

/* A 16-bit gradient that is widened only for its norm and its update waits for them as it is, in half the memory. */
static bool skip_widening(snug_graph *graph, const snug_node *cast)
{
    const snug_value narrow = cast->inputs.items[0], wide = cast->output;
    const snug_dtype dtype = snug_type_of(graph, narrow)->dtype;
    const int32_t uses = graph->value(graph, wide)->uses;
    if ((dtype != SNUG_BF16 && dtype != SNUG_F16) || snug_type_of(graph, wide)->dtype != SNUG_F32 ||
        bytes_held(graph, narrow) > bytes_held(graph, wide))
        return false;
    for (int32_t use = 0; use < uses; use++)
        if (!narrow_reader(graph->user(graph, wide, use), wide))
            return false;
    for (int32_t use = 0; use < uses; use++) {
        const snug_node *reader = graph->user(graph, wide, use);
        snug_value inputs[10]; /* the most that an update has */
        for (int32_t k = 0; k < reader->inputs.count; k++)
            inputs[k] = reader->inputs.items[k] == wide ? narrow : reader->inputs.items[k];
        replace_node(graph, reader, narrow_reader(reader, wide), (snug_values){inputs, reader->inputs.count},
                     reader->attrs);
    }
    return true;
}

static const fusion_rule shared_rules[] = {{"batch_norm", split_batch_norm},
                                           {"batch_norm_fixed", split_batch_norm_fixed},
                                           {"batch_norm_grad", fuse_relu_batch_norm_grad},
                                           {"add", add_sparsely},
                                           {"cast", skip_widening},
                                           {0}};

static bool apply_first(snug_graph *graph, const snug_node *node, const fusion_rule *rules)
{
    for (const fusion_rule *rule = rules; rule && rule->name; rule++)
        if (is_unclaimed(node, rule->name) && snug_type_elements(snug_type_of(graph, node->output)) > 0 &&
            rule->apply(graph, node))
            return true;
    return false;
}

bool apply_fusion_rules(snug_graph *graph, const fusion_rule *own_rules)
{
    bool changed = false;
    /* Backwards, so that a gradient still finds its batch norm whole. */
    for (int32_t index = graph->node_count(graph) - 1; index >= 0 && !graph->status; index--) {
        const snug_node *node = graph->node(graph, index);
        changed |= apply_first(graph, node, own_rules) || apply_first(graph, node, shared_rules);
    }
    return changed;
}
