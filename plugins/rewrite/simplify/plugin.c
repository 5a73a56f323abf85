/* The rewrite `simplify`: removes the work that exporters leave behind. */
#include "simplify.h"

#include <snug/rewrite.h>

static bool is_needed(snug_graph *graph, const snug_node *node)
{
    for (int32_t i = 0; i < node->output_count; i++)
        if (graph->value(graph, node->output + i)->uses)
            return true;
    return false;
}

static void run(snug_host *host, snug_graph *graph)
{
    const int32_t count = graph->node_count(graph);
    node_table seen = node_table_create(host, graph);
    if (!seen.slots)
        return;
    join_slices(host, graph);
    for (int32_t index = 0; index < count && !graph->status; index++) {
        const snug_node *node = graph->node(graph, index);
        if (is_needed(graph, node) && !apply_rules(graph, node, view_rules) &&
            !apply_rules(graph, node, arithmetic_rules) && !apply_rules(graph, node, index_rules) &&
            !apply_rules(graph, node, product_rules))
            merge_duplicate(graph, &seen, index);
    }
    host->release(host, seen.slots);
}

static const snug_rewrite table = {sizeof table, run};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "rewrite",
    .name = "simplify",
    .summary = "drops identities and repeated work, shortens chains of views, and folds transposes and biases",
    .table = &table,
};

SNUG_PLUGIN(&entry)
