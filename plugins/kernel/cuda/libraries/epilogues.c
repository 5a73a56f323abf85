/* In the backward pass, a product whose only reader adds another gradient to it accumulates onto that gradient. */
#include "libraries.h"

#include "kernel/shared/operators.h"
#include "routes.h"

/* What one pass knows. */
typedef struct pass {
    snug_graph *graph;
    int32_t *ages; /* for each value that it has met, one more than its producer's index; 0 for a leaf */
    snug_value values;
} pass;

/* The fused operator for the node that makes `value`. The node stays where it is, since moving it later would keep
 * its operands alive, so `addend` must be older. */
static const char *fused_operator(const pass *at, snug_value value, snug_value addend)
{
    const snug_value_info *info = at->graph->value(at->graph, value);
    const snug_node *node = info->producer;
    if (!node || node->claimed || node->phase != SNUG_PHASE_BACKWARD || info->uses != 1 || value >= at->values ||
        addend >= at->values || at->ages[addend] >= at->ages[value] || !snug_dtype_is_float(info->type.dtype) ||
        !snug_type_same_shape(&info->type, snug_type_of(at->graph, addend)))
        return NULL;
    if (snug_node_is(node, "matmul"))
        return node->inputs.items[2] ? NULL : "cuda::matmul_add";
    /* cuDNN's quick engines for groups may not accumulate. */
    return snug_node_is(node, "conv_grad_input") && snug_attr_int(node->attrs, "groups") == 1
               ? "cuda::conv_grad_input_add"
               : NULL;
}

static bool fuse_sum(const pass *at, const snug_node *sum, snug_value value, snug_value addend)
{
    snug_graph *graph = at->graph;
    const char *op = fused_operator(at, value, addend);
    if (!op)
        return false;
    const snug_node *node = graph->value(graph, value)->producer;
    graph->move_to(graph, node);
    graph->replace(
        graph, sum->output,
        graph->add(graph, op, SNUG_VALUES(node->inputs.items[0], node->inputs.items[1], addend), node->attrs));
    return true;
}

bool libraries_fuse(snug_graph *graph)
{
    const int32_t count = graph->node_count(graph);
    pass at = {.graph = graph, .values = 1};
    for (int32_t index = 0; index < count; index++) {
        const snug_node *node = graph->node(graph, index);
        at.values = (snug_value)snug_max(at.values, node->output + node->output_count);
    }
    if (!(at.ages = graph->allocate(graph, at.values * (int64_t)sizeof *at.ages)))
        return false;
    bool changed = false;
    for (int32_t index = 0; index < count && !graph->status; index++) {
        const snug_node *node = graph->node(graph, index);
        const snug_value *inputs = node->inputs.items;
        for (int32_t i = 0; i < node->output_count; i++)
            at.ages[node->output + i] = index + 1;
        if (snug_node_is(node, "add") && !node->claimed)
            changed |= fuse_sum(&at, node, inputs[0], inputs[1]) || fuse_sum(&at, node, inputs[1], inputs[0]);
    }
    return changed;
}

static int32_t infer_sum(snug_graph *graph, const snug_node *node, const char *op, snug_type *out_types,
                         int32_t capacity)
{
    snug_node product = *node;
    product.op = graph->find_operator(graph, op);
    product.inputs = SNUG_VALUES(node->inputs.items[0], node->inputs.items[1], SNUG_NO_VALUE);
    const int32_t count = product.op->infer(graph, &product, out_types, capacity);
    if (count)
        require_type(graph, node, ADDEND, out_types);
    return count;
}

static int32_t infer_matmul_add(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_sum(graph, node, "matmul", out_types, capacity);
}

static int32_t infer_conv_add(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_sum(graph, node, "conv_grad_input", out_types, capacity);
}

static const snug_option matmul_attributes[] = {OPTIONAL("transpose_a", BOOL), OPTIONAL("transpose_b", BOOL), {0}};
static const snug_option conv_attributes[] = {OPTIONAL("strides", INTS), OPTIONAL("dilations", INTS),
                                              OPTIONAL("pads", INTS),    OPTIONAL("groups", INT),
                                              OPTIONAL("shape", INTS),   {0}};

const snug_operator library_operators[] = {
    OPERATOR("matmul_add", "a, b, addend -> y", "`matmul(a, b) + addend`, rounded once.", 3, 3, matmul_attributes,
             .infer = infer_matmul_add, .traits = SNUG_OP_HEAVY),
    OPERATOR("conv_grad_input_add", "dy, w, addend -> dx", "The same for `conv_grad_input`.", 3, 3, conv_attributes,
             .infer = infer_conv_add, .traits = SNUG_OP_HEAVY),
    {0},
};
