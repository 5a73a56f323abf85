#include "compile/zero.h"

typedef struct gathering {
    graph *graph;
    snug_value *gathered; /* what stands for each value in this pass, once that is known */
    const node *reader;
    int32_t ahead; /* the position of the last node that was the first to read a weight; -1 for none */
} gathering;

/* Readers are traced through these, so that the backward pass holds nothing of the forward pass's weights. */
static bool passes_on(const snug_node *node)
{
    return node && node->inputs.count == 1 && (node->op->view || snug_node_is(node, "cast"));
}

static void move_before(const gathering *gathering, int32_t position)
{
    graph *graph = gathering->graph;
    graph->public.move_to(&graph->public, &graph->nodes.items[MAX(position - 1, 0)]->public);
    graph->phase = gathering->reader->public.phase;
    graph->name = gathering->reader->public.name;
}

static snug_value gathered(gathering *gathering, snug_value id)
{
    graph *graph = gathering->graph;
    const value *read = graph_value(graph, id);
    const snug_node *producer = read->info.producer;
    if (gathering->gathered[id])
        return gathering->gathered[id];
    if (read->state && read->state->owner && read->state->part.sharded) {
        move_before(gathering, gathering->ahead < 0 ? gathering->reader->position : gathering->ahead);
        graph->name = read->state->spec.name;
        const snug_value flat = emit_dealt(graph, "all_gather", graph_state_value(graph, read->state), SNUG_GROUP_DATA,
                                           snug_type_elements(&read->info.type), read->state->part.shard_unit);
        return gathering->gathered[id] = emit_reshape(graph, flat, &read->info.type);
    }
    const snug_value source = passes_on(producer) ? gathered(gathering, producer->inputs.items[0]) : SNUG_NO_VALUE;
    if (!source || source == producer->inputs.items[0])
        return gathering->gathered[id] = id;
    move_before(gathering, gathering->reader->position);
    return gathering->gathered[id] =
               graph_add(graph, DEFINITION_OF(producer), SNUG_VALUES(source), producer->attrs) + id - producer->output;
}

snug_status gather_shards(graph *graph)
{
    const int32_t count = graph->nodes.count, values = graph->values.count;
    gathering gathering = {graph, POOL_ARRAY(&graph->pool, snug_value, values), .ahead = -1};
    NEED(gathering.gathered);
    graph->sharded = true;
    for (int32_t i = 0, turned = false; i < count && !graph->public.status; i++) {
        const snug_node *reader = &(gathering.reader = graph->nodes.items[i])->public;
        const int32_t before = graph->nodes.count;
        if (!turned && (turned = reader->phase != SNUG_PHASE_FORWARD)) {
            memset(gathering.gathered, 0, (size_t)values * sizeof(snug_value));
            gathering.ahead = -1;
        }
        for (int32_t k = 0; k < reader->inputs.count && !passes_on(reader); k++)
            ((snug_value *)reader->inputs.items)[k] = gathered(&gathering, reader->inputs.items[k]);
        gathering.ahead = graph->nodes.count > before ? i : gathering.ahead;
    }
    FOR_EACH (root, graph->roots)
        root->value = count ? gathered(&gathering, root->value) : root->value;
    return graph_prune(graph);
}

static void add_share(const training *training, state *sum, snug_value share)
{
    graph *graph = training->graph;
    const snug_value wide = emit_cast(graph, share, SNUG_F32), before = graph_state_value(graph, sum);
    if (sum->at.kind != IN_RESULT)
        graph->public.assign(&graph->public, before, EMIT(graph, "add", before, wide));
    else /* a view would keep the whole gradient */
        add_result(training->step, sum->spec.name, wide == share ? EMIT(graph, "copy", share) : wide);
}

/* A share is added only once the next has set out, so that it has had time to arrive. */
snug_status scatter_gradients(const training *training, state *const *sums)
{
    graph *graph = training->graph;
    int32_t *by_order = POOL_ARRAY(&graph->pool, int32_t, training->count); /* plus 1 */
    NEED(by_order);
    for (int32_t i = 0; i < training->count; i++)
        by_order[training->updated[i]->route.order - 1] = sums[i] && training->gradients[i] ? i + 1 : 0;
    state *sum = NULL;
    snug_value share = SNUG_NO_VALUE;
    for (int32_t k = 0; k < training->count; k++) {
        const int32_t i = by_order[k] - 1;
        if (i < 0)
            continue;
        const snug_dtype wire = training->updated[i]->route.comm_dtype;
        follow(training, i, SNUG_PHASE_BACKWARD);
        snug_value next = emit_cast(graph, training->gradients[i], wire ? wire : SNUG_F32);
        next = emit_reshape(graph, next, &(snug_type){0, 1, {snug_type_elements(graph_type(graph, next))}});
        next = emit(graph, "all_reduce", SNUG_VALUES(next), SNUG_ATTRS(SNUG_INT("group", SNUG_GROUP_DATA)));
        next = emit_dealt(graph, "share", next, SNUG_GROUP_DATA, 0, sums[i]->part.shard_unit);
        if (sum)
            add_share(training, sum, share);
        sum = sums[i];
        share = next;
    }
    if (sum)
        add_share(training, sum, share);
    return graph->public.status;
}
