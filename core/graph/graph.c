#include "graph/graph.h"

void *graph_allocate(graph *graph, int64_t bytes)
{
    void *memory = pool_allocate(&graph->pool, bytes);
    graph_check(graph, memory ? SNUG_OK : SNUG_OUT_OF_MEMORY);
    return memory;
}

snug_status graph_check(graph *graph, snug_status status)
{
    if (!graph->public.status)
        graph->public.status = status;
    return graph->public.status;
}

snug_status graph_poll(const graph *graph)
{
    context *context = graph->pool.context;
    if (!graph->ceiling || context->pool_bytes <= graph->ceiling)
        return poll_cancel(context);
    context->fault.minimum_bytes = 0;
    return FAIL(context, SNUG_OVER_BUDGET,
                "the model's graph alone is too large for the memory budget; `snug plan` or snug_plan names a budget "
                "that can be met");
}

snug_status graph_blame(graph *graph, const snug_node *node)
{
    const char *label = DEFINITION_OF(node)->label;
    if (graph->public.status == SNUG_OVER_BUDGET)
        return SNUG_OVER_BUDGET;
    return node->name[0] ? annotate(graph->pool.context, graph->public.status, "%s \"%s\"", label, node->name)
                         : annotate(graph->pool.context, graph->public.status, "%s", label);
}

snug_value graph_new_value(graph *graph, int32_t kind, const snug_type *type)
{
    if (graph->public.status)
        return SNUG_NO_VALUE;
    if (!type_is_valid(type) || type->dtype == SNUG_F64) {
        GRAPH_FAIL(graph, SNUG_BAD_INPUT,
                   "a tensor has an unknown type, a negative axis, over %d axes or over %" PRId64 " elements",
                   SNUG_MAX_RANK, MAX_ELEMENTS);
        return SNUG_NO_VALUE;
    }
    value *added = graph_allocate(graph, sizeof *added);
    if (!added || graph_check(graph, LIST_PUSH(&graph->pool, graph->values, added)))
        return SNUG_NO_VALUE;
    added->info = (snug_value_info){.size = sizeof added->info, .kind = kind, .type = {type->dtype, type->rank, {0}}};
    memcpy(added->info.type.shape, type->shape, (size_t)type->rank * sizeof *type->shape);
    added->field = NOT_A_FIELD;
    return graph->values.count - 1;
}

snug_status graph_add_use(graph *graph, node *node, snug_value *slot)
{
    if (*slot == SNUG_NO_VALUE)
        return SNUG_OK;
    value *used = graph_value(graph, *slot);
    TRY(LIST_PUSH(&graph->pool, used->uses, (use){node, slot}));
    used->info.uses = used->uses.count;
    return SNUG_OK;
}

snug_value graph_state_value(graph *graph, state *state)
{
    const snug_value *known = map_get(&graph->state_values, state->spec.name);
    if (known && graph_value(graph, *known)->state != state)
        GRAPH_FAIL(graph, SNUG_BAD_INPUT, "the model's name \"%s\" is one that Snug needs; rename it",
                   state->spec.name);
    const snug_type *own = graph->sharded || !state->owner ? &state->spec.type : state_unsharded(state);
    snug_type type = graph->divided ? *own : state->part.whole;
    type.dtype = state->spec.role == SNUG_STATE_WEIGHT && !graph->retyped ? SNUG_F32 : type.dtype;
    if (known && types_equal(graph_type(graph, *known), &type))
        return graph->public.status ? SNUG_NO_VALUE : *known;
    const snug_value id = graph_new_value(graph, SNUG_VALUE_STATE, &type);
    snug_value *kept = id ? graph_allocate(graph, sizeof id) : NULL;
    if (!kept || graph_check(graph, map_put(&graph->pool, &graph->state_values, state->spec.name, kept)))
        return SNUG_NO_VALUE;
    value *added = graph_value(graph, id);
    added->state = state;
    added->info.name = (state->base && state->original ? state->original : state)->spec.name;
    added->info.trains = state_trains(state, graph->freeze);
    return *kept = id;
}

snug_value graph_scalar_input(graph *graph, const snug_type *type, size_t offset)
{
    const snug_value id = graph_new_value(graph, SNUG_VALUE_INPUT, type);
    if (id) {
        graph_value(graph, id)->scalar_offset = (int32_t)offset;
        graph_value(graph, id)->info.name = "";
    }
    return id;
}

void graph_append(graph *graph, int32_t phase, const char *name)
{
    graph->name = name;
    graph->phase = phase;
    graph->public.allows = 0;
    graph->position = -1;
    graph->moved_at = INT32_MAX;
}

const snug_value *graph_decompose(graph *graph, const snug_node *node)
{
    snug_value *outputs = graph_allocate(graph, node->output_count * (int64_t)sizeof *outputs);
    if (graph->public.status)
        return NULL;
    if (graph->nesting >= MAX_NESTING)
        GRAPH_FAIL(graph, SNUG_BAD_INPUT, "its decomposition never ends");
    else
        node->op->decompose(&graph->public, node, outputs);
    for (int32_t i = 0; i < node->output_count && !graph->public.status; i++)
        if (!types_equal(graph_type(graph, outputs[i]), graph_type(graph, node->output + i)))
            GRAPH_FAIL(graph, SNUG_FAILED, "its decomposition gives %s for output %d, which is %s",
                       snug_show_type(graph_type(graph, outputs[i])).text, i,
                       snug_show_type(graph_type(graph, node->output + i)).text);
    return graph_blame(graph, node) ? NULL : outputs;
}

root *graph_add_root(graph *graph, const char *name, state *state, snug_value id)
{
    if (!graph_value(graph, id)->info.kind)
        GRAPH_FAIL(graph, SNUG_BAD_INPUT, "\"%s\" is given no value", name);
    root *added = graph->public.status ? NULL : graph_allocate(graph, sizeof *added);
    if (!added)
        return NULL;
    *added = (root){pool_string(&graph->pool, name), state, id};
    const bool failed = !added->name || (state && map_put(&graph->pool, &graph->assignments, added->name, added)) ||
                        graph_add_use(graph, NULL, &added->value) || LIST_PUSH(&graph->pool, graph->roots, added);
    return graph_check(graph, failed ? SNUG_OUT_OF_MEMORY : SNUG_OK) ? NULL : added;
}

void graph_drop_roots(graph *graph, bool assignments)
{
    graph->assignments = assignments ? (name_map){0} : graph->assignments;
    KEEP_IF(root, graph->roots, (root->state != NULL) != assignments);
}

static uint64_t digest_value(const graph *graph, snug_value id, uint64_t digest)
{
    const value *seen = graph_value(graph, id);
    digest = XXH3_64bits_withSeed(&seen->info.type, sizeof(snug_type), digest);
    return XXH3_64bits_withSeed(seen->data, seen->data ? (size_t)snug_type_bytes(&seen->info.type) : 0, digest);
}

uint64_t graph_digest(const graph *graph)
{
    uint64_t digest = 0;
    FOR_EACH (node, graph->nodes) {
        const snug_node *seen = &node->public;
        digest = XXH3_64bits_withSeed(seen->op->name, strlen(seen->op->name), digest);
        digest = digest_value(graph, seen->output, digest);
        for (const snug_attr *attr = seen->attrs.items; attr && attr < seen->attrs.items + seen->attrs.count; attr++)
            digest = XXH3_64bits_withSeed(&attr->real, sizeof attr->real, digest + (uint64_t)attr->integer);
        for (int32_t i = 0; i < seen->inputs.count; i++)
            digest = digest_value(graph, seen->inputs.items[i], digest);
    }
    FOR_EACH (root, graph->roots)
        digest = digest_value(graph, root->value, digest);
    return digest;
}

/* Pruning has no recursion, which a deep graph could overflow. */
enum { DEAD, LIVE, OPEN, PLACED };

typedef struct visit {
    node *node;
    int32_t next_input;
} visit;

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
