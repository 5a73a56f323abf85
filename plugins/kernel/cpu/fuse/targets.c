/* A token with no target still matters to those after it, but only through attention. So after the last attention, the
 * loss needs only the rows that have a target, and the gradients of all others are zero. The products there skip them.
 */
#include "fuse.h"

#include "common/head.h"
#include "common/text.h"

/* A smaller product is not worth gathering rows for. */
enum { FEWEST_ROWS = 64, SHORTEST_SIDE = 128 };

typedef struct survey {
    snug_graph *graph;
    const snug_node *head;
    int64_t rows;
    bool *sparse; /* for each value: in the forward pass, the other rows are not needed; in the backward, they are 0 */
} survey;

static bool has_rows(const survey *found, snug_value value)
{
    const snug_type *type = snug_type_of(found->graph, value);
    return type->rank > 1 && snug_type_elements(type) == found->rows * type->shape[type->rank - 1];
}

static bool is_among(const snug_node *node, const char *standard, const char *fused)
{
    return strcmp(node->domain, "standard") == 0
               ? snug_is_one_of(node->op->name, standard)
               : is_fused(node, node->op->name) && snug_is_one_of(node->op->name, fused);
}

/* Of rows by one matrix, which may be in ggml's blocks. */
static bool is_product(snug_graph *graph, const snug_node *node)
{
    const snug_type *right = snug_type_of(graph, operand(node, 1));
    return is_among(node, "matmul", "matmul|matmul_epilogue") && !snug_attr_int(node->attrs, "transpose_a") &&
           (right->rank == 2 || right->dtype == SNUG_U8) && !operand(node, 3);
}

/* Whether each row of that input reaches only the same row of the results. A row of zeros must also leave the node's
 * gradient finite. */
static bool keeps_rows_apart(const survey *found, const snug_node *node, int32_t input)
{
    if (!has_rows(found, operand(node, input)) || !has_rows(found, node->output))
        return false;
    if (is_product(found->graph, node))
        return input != 1;
    if (snug_node_is(node, "layer_norm"))
        return input == 0 && snug_attr_float(node->attrs, "epsilon") > 0;
    return is_among(node, "add|mul|cast|dropout|relu|silu|gelu|reshape|split", "gated") &&
           (node->op->view || same_shape(found->graph, operand(node, input), node->output));
}

static bool reads_sparsely(const survey *found, const snug_node *reader, snug_value value)
{
    if (!reader || reader->phase != SNUG_PHASE_FORWARD)
        return reader && reader->phase == SNUG_PHASE_BACKWARD; /* where those rows meet a gradient of zero */
    for (int32_t i = 0; i < reader->inputs.count; i++)
        if (operand(reader, i) == value &&
            !(reader == found->head ? i == HEAD_X || i == HEAD_H : keeps_rows_apart(found, reader, i)))
            return false;
    for (int32_t k = 0; reader != found->head && k < reader->output_count; k++)
        if (!found->sparse[reader->output + k])
            return false;
    return true;
}

static void survey_forward(const survey *found, const snug_node *node)
{
    for (snug_value value = node->output; value < node->output + node->output_count; value++) {
        bool sparse = true, reaches_head = value > node->output; /* a norm's statistics go with its result */
        for (int32_t use = 0; sparse && use < found->graph->value(found->graph, value)->uses; use++) {
            const snug_node *reader = found->graph->user(found->graph, value, use);
            sparse = reads_sparsely(found, reader, value);
            reaches_head |= sparse && reader->phase == SNUG_PHASE_FORWARD;
        }
        found->sparse[value] = sparse && reaches_head;
    }
}

static bool is_zero(const survey *found, const snug_node *node, int32_t input)
{
    const snug_value value = operand(node, input);
    const snug_node *source = producer_of(found->graph, value);
    return !value || value == found->head->output + HEAD_DX || value == found->head->output + HEAD_DH ||
           (source && source->phase == SNUG_PHASE_BACKWARD && found->sparse[value]);
}

static bool is_gate_gradient(const snug_node *node)
{
    return is_among(node, "", "gated_grad|gated_with_grad");
}

static bool makes_zeros(const survey *found, const snug_node *node)
{
    if (is_product(found->graph, node))
        return is_zero(found, node, 0) && is_zero(found, node, 2);
    if (snug_node_is(node, "mul"))
        return (is_zero(found, node, 0) && same_shape(found->graph, operand(node, 0), node->output)) ||
               (is_zero(found, node, 1) && same_shape(found->graph, operand(node, 1), node->output));
    if (is_among(node, "layer_norm_grad", "layer_norm_grad"))
        return is_zero(found, node, 0) && is_zero(found, node, 5);
    if (is_gate_gradient(node))
        return is_zero(found, node, 2);
    if (!is_among(node, "add|concat", ""))
        return is_among(node, "cast|dropout|reshape|relu_grad|silu_grad|gelu_grad", "") && is_zero(found, node, 0);
    for (int32_t i = 0; i < node->inputs.count; i++)
        if (!is_zero(found, node, i) ||
            (snug_node_is(node, "add") && !same_shape(found->graph, operand(node, i), node->output)))
            return false;
    return true;
}

static void survey_backward(const survey *found, const snug_node *node)
{
    if (has_rows(found, node->output) && makes_zeros(found, node))
        for (int32_t k = 0; k < node->output_count; k++)
            found->sparse[node->output + k] = k == 0 || (k == 1 && is_gate_gradient(node));
}

static bool skip_rows(const survey *found, const snug_node *node)
{
    snug_graph *graph = found->graph;
    if (!found->sparse[node->output] || node->claimed || !is_product(graph, node) || !has_rows(found, node->output))
        return false;
    const snug_type *a = snug_type_of(graph, operand(node, 0)), *y = snug_type_of(graph, node->output);
    if (!snug_dtype_is_float(y->dtype) || snug_min(a->shape[a->rank - 1], y->shape[y->rank - 1]) < SHORTEST_SIDE)
        return false;
    snug_value inputs[] = {operand(node, 0), operand(node, 1), [TARGET_LABELS] = operand(found->head, HEAD_LABELS)};
    inputs[is_fused(node, "matmul_epilogue") ? TARGET_ADDEND : TARGET_BIAS] = operand(node, 2);
    return replace_node(graph, node, "cpu::target_matmul", (snug_values){inputs, TARGET_LABELS + 1},
                        SNUG_ATTRS(SNUG_FLAG("transpose_b", snug_attr_int(node->attrs, "transpose_b")),
                                   *snug_attr_get(found->head->attrs, "ignore_index")));
}

bool fuse_targets(snug_graph *graph)
{
    const int32_t count = graph->node_count(graph);
    int32_t place = 0;
    while (place < count && !snug_node_is(graph->node(graph, place), "linear_cross_entropy"))
        place++;
    if (place == count || graph->node(graph, place)->phase != SNUG_PHASE_FORWARD)
        return false;
    survey found = {graph, .head = graph->node(graph, place)};
    const snug_value labels = operand(found.head, HEAD_LABELS);
    found.rows = snug_type_elements(snug_type_of(graph, labels));
    /* Labels that are computed might come from those products. */
    snug_value source = labels;
    while (producer_of(graph, source) && producer_of(graph, source)->inputs.count == 1)
        source = operand(producer_of(graph, source), 0);
    if (found.rows < FEWEST_ROWS || producer_of(graph, source) ||
        !(found.sparse = graph->allocate(graph, value_limit(graph))))
        return false;
    for (int32_t index = place - 1; index >= 0; index--)
        survey_forward(&found, graph->node(graph, index));
    for (int32_t index = place + 1; index < count; index++)
        if (graph->node(graph, index)->phase == SNUG_PHASE_BACKWARD)
            survey_backward(&found, graph->node(graph, index));
    bool changed = false;
    for (int32_t index = 0; index < count && !graph->status; index++)
        changed |= skip_rows(&found, graph->node(graph, index));
    return changed;
}
