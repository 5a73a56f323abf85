#include "graph/differentiate.h"

#include "graph/builder.h"

static bool reads_marked(const snug_node *node, const uint8_t *marks)
{
    for (int32_t i = 0; i < node->inputs.count; i++)
        if (marks[node->inputs.items[i]])
            return true;
    return false;
}

uint8_t *mark_dependents(const graph *graph, pool *pool, snug_values leaves)
{
    uint8_t *marks = pool_allocate(pool, graph->values.count);
    for (int32_t i = 0; marks && i < leaves.count; i++)
        marks[leaves.items[i]] = snug_dtype_is_float(graph_type(graph, leaves.items[i])->dtype);
    for (int32_t i = 0; marks && i < graph->nodes.count; i++) {
        const snug_node *node = &graph->nodes.items[i]->public;
        if (reads_marked(node, marks))
            for (snug_value id = node->output; id < node->output + node->output_count; id++)
                marks[id] = snug_dtype_is_float(graph_type(graph, id)->dtype);
    }
    return marks;
}

static snug_status decompose_where_no_rule(graph *graph, pool *scratch, snug_values leaves, uint8_t **out_marks)
{
    for (;; graph->nesting++) {
        NEED(*out_marks = mark_dependents(graph, scratch, leaves));
        const int32_t before = graph->replacements;
        LIST(const snug_node *) ruleless = {0};
        FOR_EACH (node, graph->nodes)
            if (!node->public.op->gradient && node->public.op->decompose && reads_marked(&node->public, *out_marks))
                TRY(LIST_PUSH(scratch, ruleless, &node->public));
        FOR_EACH (node, ruleless) {
            graph->public.move_to(&graph->public, node);
            const snug_value *parts = graph_decompose(graph, node);
            for (int32_t k = 0; parts && k < node->output_count; k++)
                graph->public.replace(&graph->public, node->output + k, parts[k]);
        }
        if (graph->replacements == before) {
            graph->nesting = 0;
            return graph->public.status;
        }
        TRY(graph_prune(graph));
    }
}

static snug_status pull_back(graph *graph, pool *scratch, const snug_node *node, const uint8_t *marks, snug_value *sums)
{
    bool reached = false;
    for (int32_t i = 0; i < node->output_count; i++)
        reached |= sums[node->output + i] != SNUG_NO_VALUE;
    if (!reached || !reads_marked(node, marks))
        return SNUG_OK;
    REFUSE_IF(!node->op->gradient, scratch->context,
              "it has no gradient rule and no decomposition; freeze the weights that come before it");
    uint8_t *wanted = pool_allocate(scratch, node->inputs.count);
    snug_value *parts = POOL_ARRAY(scratch, snug_value, node->inputs.count);
    NEED(wanted && parts);
    for (int32_t i = 0; i < node->inputs.count; i++)
        wanted[i] = marks[node->inputs.items[i]];
    graph_append(graph, SNUG_PHASE_BACKWARD, node->name);
    graph->public.allows = node->allows;
    node->op->gradient(&graph->public, node, &sums[node->output], wanted, parts);

    for (int32_t i = 0; i < node->inputs.count && !graph->public.status; i++) {
        const snug_value input = node->inputs.items[i];
        if (!wanted[i] || !parts[i])
            continue;
        FAIL_IF(!types_equal(graph_type(graph, parts[i]), graph_type(graph, input)), scratch->context,
                "its gradient rule gives %s for input %d, which is %s",
                snug_show_type(graph_type(graph, parts[i])).text, i, snug_show_type(graph_type(graph, input)).text);
        sums[input] = sums[input] ? EMIT(graph, "add", sums[input], parts[i]) : parts[i];
    }
    return graph->public.status;
}

snug_status differentiate(graph *graph, seed_fn *seed, void *argument, snug_values leaves, snug_value *gradients)
{
    SCRATCH(scratch, graph->pool.context);
    uint8_t *marks = NULL;
    TRY(decompose_where_no_rule(graph, &scratch, leaves, &marks));
    snug_value *sums = POOL_ARRAY(&scratch, snug_value, graph->values.count);
    NEED(sums);
    const int32_t forward_count = graph->nodes.count;
    graph_append(graph, SNUG_PHASE_BACKWARD, "loss");
    seed(argument, sums);
    TRY(graph->public.status);
    for (int32_t i = forward_count - 1; i >= 0; i--) {
        const snug_node *node = &graph->nodes.items[i]->public;
        if (graph_check(graph, pull_back(graph, &scratch, node, marks, sums)))
            return graph_blame(graph, node);
    }
    for (int32_t i = 0; i < leaves.count; i++)
        gradients[i] = sums[leaves.items[i]];
    return SNUG_OK;
}
