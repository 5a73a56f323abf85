/* Between stages: drops dead nodes and orders the rest, with no recursion that a deep graph could overflow. */
#include "graph/graph.h"

#include <stdlib.h>

enum { DEAD, LIVE, OPEN, PLACED };

static node *producer_of(const graph *graph, snug_value id)
{
    return (node *)graph_value(graph, id)->info.producer;
}

static int by_position(const void *left, const void *right)
{
    const node *a = *(node *const *)left, *b = *(node *const *)right;
    return a->position != b->position ? a->position - b->position : a->serial - b->serial;
}

static void reach(node *reached, node **live, int32_t *count)
{
    if (reached && reached->mark == DEAD) {
        reached->mark = LIVE;
        live[(*count)++] = reached;
    }
}

static int32_t find_live(const graph *graph, node **live)
{
    int32_t count = 0;
    for (int32_t i = 0; i < graph->nodes.count; i++)
        graph->nodes.items[i]->mark = DEAD;
    for (int32_t i = 0; i < graph->roots.count; i++)
        reach(producer_of(graph, graph->roots.items[i]->value), live, &count);
    for (int32_t i = 0; i < count; i++)
        for (int32_t k = 0; k < live[i]->public.inputs.count; k++)
            reach(producer_of(graph, live[i]->public.inputs.items[k]), live, &count);
    return count;
}

typedef struct visit {
    node *node;
    int32_t next_input;
} visit;

/* Keeps the order of positions, except that a node's inputs are pulled ahead of it. */
static snug_status place_after_inputs(graph *graph, node *first, visit *stack)
{
    int32_t depth = 0;
    stack[depth++] = (visit){first, 0};
    first->mark = OPEN;
    while (depth > 0) {
        visit *top = &stack[depth - 1];
        if (top->next_input == top->node->public.inputs.count) {
            top->node->mark = PLACED;
            graph->nodes.items[graph->nodes.count++] = top->node;
            depth--;
            continue;
        }
        node *input = producer_of(graph, top->node->public.inputs.items[top->next_input++]);
        if (input && input->mark == OPEN)
            return FAIL(graph->pool.context, SNUG_FAILED, "a rewrite made a cycle through \"%s\"", input->public.name);
        if (input && input->mark == LIVE) {
            input->mark = OPEN;
            stack[depth++] = (visit){input, 0};
        }
    }
    return SNUG_OK;
}

static snug_status tidy(graph *graph, pool *scratch)
{
    node **live = POOL_ARRAY(scratch, node *, graph->nodes.count);
    visit *stack = POOL_ARRAY(scratch, visit, graph->nodes.count);
    NEED(live && stack);
    const int32_t count = find_live(graph, live);
    qsort(live, (size_t)count, sizeof *live, by_position);
    graph->nodes.count = 0;
    for (int32_t i = 0; i < count; i++)
        if (live[i]->mark == LIVE)
            TRY(place_after_inputs(graph, live[i], stack));

    for (int32_t i = 0; i < graph->values.count; i++)
        graph->values.items[i]->info.uses = graph->values.items[i]->uses.count = 0;
    for (int32_t i = 0; i < count; i++) {
        node *kept = graph->nodes.items[i];
        kept->position = i;
        for (int32_t k = 0; k < kept->public.inputs.count; k++)
            TRY(graph_add_use(graph, kept, (snug_value *)&kept->public.inputs.items[k]));
    }
    for (int32_t i = 0; i < graph->roots.count; i++)
        TRY(graph_add_use(graph, NULL, &graph->roots.items[i]->value));
    return SNUG_OK;
}

snug_status graph_tidy(graph *graph)
{
    TRY(graph->public.status);
    pool scratch = {.context = graph->pool.context};
    graph_check(graph, tidy(graph, &scratch));
    pool_release(&scratch);
    graph_append(graph, graph->phase, "");
    return graph->public.status;
}
