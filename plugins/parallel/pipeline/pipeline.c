/* Pipeline parallelism: where the stages start. They are remembered by weight, and found again in every graph. */
#include "common/head.h"
#include "common/text.h"
#include "layers.h"

#include <snug/parallel.h>

/* The first layer with a weight that the pattern matches, or 0. */
static int32_t find_cut(const layer *layers, int32_t count, const char *pattern)
{
    for (int32_t i = 0; i < count; i++)
        if (layers[i].weight && snug_pattern_matches(pattern, layers[i].weight))
            return i;
    return 0;
}

static void read_cuts(const snug_attr *cuts, snug_graph *graph, const layer *layers, int32_t count, int32_t stages,
                      int32_t *out_firsts)
{
    if (cuts->count != stages - 1)
        graph->fail(graph, SNUG_BAD_INPUT, "%d stages need %d cuts, and parallel.pipeline.cuts has %d", stages,
                    stages - 1, cuts->count);
    for (int32_t stage = 1; stage < stages && !graph->status; stage++) {
        const char *pattern = ((const char *const *)cuts->data)[stage - 1];
        out_firsts[stage] = find_cut(layers, count, pattern);
        if (out_firsts[stage] <= out_firsts[stage - 1])
            graph->fail(graph, SNUG_BAD_INPUT,
                        "parallel.pipeline.cuts: \"%s\" matches the first weight of no layer, or leaves stage %d "
                        "empty; list the cuts in the model's order, as patterns such as \"%s\"",
                        pattern, stage - 1, layers[count - 1].weight);
    }
}

/* Leaves in host->self the name of each stage's first weight. */
static void decide(snug_host *host, snug_graph *graph, int32_t stages)
{
    layer *layers = NULL;
    const int32_t count = find_layers(graph, &layers);
    int32_t *firsts = graph->allocate(graph, stages * (int64_t)sizeof *firsts);
    if (count < stages)
        graph->fail(graph, SNUG_BAD_INPUT, "the model has %d layers with weights, too few for %d stages", count,
                    stages);
    const snug_attr *cuts = snug_attr_get(host->options, "cuts");
    if (!graph->status && cuts->type)
        read_cuts(cuts, graph, layers, count, stages, firsts);
    else if (!graph->status)
        balance(graph, layers, count, stages, firsts);
    char **names = host->self = graph->status ? NULL : host->allocate(host, stages * (int64_t)sizeof *names);
    for (int32_t stage = 1; stage < stages && !graph->status; stage++) {
        const char *name = layers[firsts[stage]].weight;
        if (names && (names[stage] = host->allocate(host, (int64_t)strlen(name) + 1)))
            memcpy(names[stage], name, strlen(name) + 1);
        else
            graph->fail(graph, SNUG_OUT_OF_MEMORY, "out of memory");
        host->log(host, SNUG_LOG_NOTE, "pipeline stage %d starts at %s", stage, name);
    }
}

/* The stage that starts with this state, or 0. */
static int32_t stage_opened_by(char *const *names, int32_t stages, const snug_value_info *value)
{
    for (int32_t stage = 1; stage < stages && value->kind == SNUG_VALUE_STATE; stage++)
        if (strcmp(names[stage], value->name) == 0)
            return stage;
    return 0;
}

static void assign_stages(snug_host *host, snug_graph *graph, const snug_division *division, int32_t *out_stages)
{
    if (!division->settled) {
        decide(host, graph, division->ranks);
        return;
    }
    const uint8_t *origins = find_origins(graph);
    int32_t *opens = graph->allocate(graph, value_limit(graph) * (int64_t)sizeof *opens);
    for (int32_t i = 0, current = 0; !graph->status && i < graph->node_count(graph); i++) {
        const snug_node *node = graph->node(graph, i);
        const snug_node *head = origins[node->output] == ACTIVATION ? adapted_head_of(graph, node) : NULL;
        const snug_value weight = head ? head->inputs.items[HEAD_WEIGHT] : SNUG_NO_VALUE;
        int32_t opened = opens[weight] + stage_opened_by(host->self, division->ranks, graph->value(graph, weight));
        for (int32_t k = 0; k < node->inputs.count; k++) {
            const snug_value id = node->inputs.items[k];
            const int32_t stage = opens[id] + stage_opened_by(host->self, division->ranks, graph->value(graph, id));
            opened = stage > opened ? stage : opened;
        }
        for (int32_t k = 0; k < node->output_count; k++)
            opens[node->output + k] = opened;
        const bool staged = origins[node->output] == ACTIVATION;
        current = staged && opened > current ? opened : current;
        out_stages[i] = staged ? current : SNUG_ANY_STAGE;
    }
}

static const snug_parallel table = {.size = sizeof table, .assign_stages = assign_stages};

static const snug_option options[] = {
    SNUG_OPTION("cuts", STRINGS, NULL,
                .help = "for each stage after the first, a pattern of the weight that starts it; by default the stages "
                        "are balanced by time and memory"),
    {0},
};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "parallel",
    .name = "pipeline",
    .summary = "each rank holds a run of layers",
    .options = options,
    .table = &table,
};

SNUG_PLUGIN(&entry)
