/* The rewrite `composites`: finds attention, norms and activations that arrive in pieces. */
#include "composites.h"

#include <snug/rewrite.h>

static const rule rules[] = {
    {"mul", find_activation},        {"div", find_activation},    {"add", find_activation},
    {"mul", find_softmax},           {"div", find_softmax},       {"sub", find_log_softmax},
    {"mul", find_layer_norm},        {"div", find_layer_norm},    {"reshape", find_group_norm},
    {"mul", find_scale_or_bias},     {"add", find_scale_or_bias}, {"matmul", find_attention},
    {"attention", find_causal_mask}, {"sum", find_head_loss},     {0},
};

static void run(snug_host *host, snug_graph *graph)
{
    (void)host;
    const int32_t count = graph->node_count(graph);
    for (int32_t index = 0; index < count && !graph->status; index++) {
        const snug_node *node = graph->node(graph, index);
        const snug_type *type = snug_type_of(graph, node->output);
        /* In 16 bits, the rounding between the pieces is part of what the model computes. */
        if (type->dtype == SNUG_F32 && snug_type_elements(type) > 0)
            apply_rules(graph, node, rules);
    }
}

static const snug_rewrite table = {sizeof table, run};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "rewrite",
    .name = "composites",
    .summary = "recognises attention, norms, softmax, GELU and SiLU that arrive in pieces",
    .table = &table,
};

SNUG_PLUGIN(&entry)
