#include "graph/prune.h"

enum { DEAD, LIVE, OPEN, PLACED };

typedef struct visit {
    node *node;
    int32_t next_input;
} visit;

static node *producer_of(const graph *graph, snug_value id)
{
    return (node *)graph_value(graph, id)->info.producer;
}

static int by_position(const void *left, const void *right)
{
    const node *a = *(node *const *)left, *b = *(node *const *)right;
    return a->position != b->position ? a->position - b->position : a->serial - b->serial;
}

static void reach(node *reached, uint8_t *marks, node **live, int32_t *count)
{
    if (reached && marks[reached->serial] == DEAD) {
        marks[reached->serial] = LIVE;
        live[(*count)++] = reached;
    }
}

/* Keeps the order of positions, except that a node's inputs are pulled ahead of it. */
static snug_status place_after_inputs(graph *graph, node *first, uint8_t *marks, visit *stack)
{
    int32_t depth = 0;
    stack[depth++] = (visit){first, 0};
    marks[first->serial] = OPEN;
    while (depth > 0) {
        visit *top = &stack[depth - 1];
        if (top->next_input == top->node->public.inputs.count) {
            marks[top->node->serial] = PLACED;
            graph->nodes.items[graph->nodes.count++] = top->node;
            depth--;
            continue;
        }
        node *input = producer_of(graph, top->node->public.inputs.items[top->next_input++]);
        FAIL_IF(input && marks[input->serial] == OPEN, graph->pool.context, "a rewrite made a cycle through \"%s\"",
                input->public.name);
        if (input && marks[input->serial] == LIVE) {
            marks[input->serial] = OPEN;
            stack[depth++] = (visit){input, 0};
        }
    }
    return SNUG_OK;
}

snug_status graph_prune(graph *graph)
{
    TRY(graph->public.status);
    SCRATCH(scratch, graph->pool.context);
    uint8_t *marks = pool_allocate(&scratch, graph->serials);
    node **live = POOL_ARRAY(&scratch, node *, graph->nodes.count);
    visit *stack = POOL_ARRAY(&scratch, visit, graph->nodes.count);
    NEED(marks && live && stack);
    int32_t count = 0;
    FOR_EACH (root, graph->roots)
        reach(producer_of(graph, root->value), marks, live, &count);
    for (int32_t i = 0; i < count; i++)
        for (int32_t k = 0; k < live[i]->public.inputs.count; k++)
            reach(producer_of(graph, live[i]->public.inputs.items[k]), marks, live, &count);
    qsort(live, (size_t)count, sizeof *live, by_position);
    graph->nodes.count = 0;
    for (int32_t i = 0; i < count; i++)
        if (marks[live[i]->serial] == LIVE)
            TRY(place_after_inputs(graph, live[i], marks, stack));
    assert(graph->nodes.count == count);

    FOR_EACH (value, graph->values)
        value->info.uses = value->uses.count = 0;
    for (int32_t i = 0; i < count; i++) {
        node *kept = graph->nodes.items[i];
        kept->position = i;
        for (int32_t k = 0; k < kept->public.inputs.count; k++)
            TRY(graph_add_use(graph, kept, (snug_value *)&kept->public.inputs.items[k]));
    }
    FOR_EACH (root, graph->roots)
        TRY(graph_add_use(graph, NULL, &root->value));
    graph_append(graph, graph->phase, "");
    return SNUG_OK;
}
