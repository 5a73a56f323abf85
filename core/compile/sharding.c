#include "compile/sharding.h"

instance *optimizer_of(const training *training, const state *held)
{
    return training->config->groups.items[group_of(training, held->original ? held->original : held)].optimizer;
}

int64_t optimizer_block(const training *training, const state *weight)
{
    instance *optimizer = optimizer_of(training, weight);
    const snug_optimizer *table = TABLE(snug_optimizer, optimizer);
    const partition *part = &weight->part;
    const int64_t block = table->block ? table->block(&optimizer->host, weight->spec.name, &part->whole)
                                       : table->flags & SNUG_OPTIMIZER_ELEMENTWISE;
    const bool even = part->run * training->ranks->sizes[SNUG_GROUP_TENSOR] == part->period; /* then on every rank */
    return block > 0 && (even ? part->run : part->cut_unit) % block == 0 ? block : 0;
}

/* Columns `start` to `start + count` of x, seen as rows of `period`, in the shape of `like`. */
static snug_value take_columns(graph *graph, snug_value x, int64_t period, int64_t start, int64_t count,
                               const snug_type *like)
{
    const int64_t rows = snug_type_elements(graph_type(graph, x)) / period;
    const int64_t starts[] = {0, start}, steps[] = {1, 1}, shape[] = {rows, count};
    const snug_value columns =
        emit(graph, "slice", SNUG_VALUES(emit_reshape(graph, x, &(snug_type){0, 2, {rows, period}})),
             SNUG_ATTRS(SNUG_INTS("starts", starts, 2), SNUG_INTS("steps", steps, 2), SNUG_INTS("shape", shape, 2)));
    return emit_reshape(graph, columns, like);
}

bool updates_shard(const training *training, const state *weight)
{
    const int64_t unit = state_shard_unit(weight, training->ranks->sizes[SNUG_GROUP_DATA]);
    const int64_t block = optimizer_block(training, weight);
    return weight->route.sharded && !weight->part.sharded && unit && block && unit % block == 0;
}

static snug_status take_sum(training *training, state *sum)
{
    graph *graph = training->graph;
    state *weight = sum->original;
    const int64_t elements = snug_type_elements(&weight->spec.type);
    snug_value gradient = graph_state_value(graph, sum->comm_buffer ? sum->comm_buffer : sum);
    if (updates_shard(training, weight)) {
        if (!sum->shard) {
            TRY(declare_like(training, STATE_SHARD, "shard", weight, &weight->spec.type, &sum->shard));
            sum->shard->at.kind = IN_ORIGINAL;
            state_shard(sum->shard, training->ranks->places[SNUG_GROUP_DATA], training->ranks->sizes[SNUG_GROUP_DATA]);
        }
        const snug_type *share = &sum->shard->spec.type;
        if (!sum->part.sharded)
            gradient = take_columns(graph, gradient, elements, sum->shard->part.skipped, share->shape[0], share);
    }
    training->weights[training->count] = graph_state_value(graph, weight);
    training->updated[training->count] = sum->shard ? sum->shard : weight;
    training->gradients[training->count++] = gradient;
    return graph->public.status;
}

snug_status take_sums(training *training)
{
    graph *graph = training->graph;
    const state_table *states = graph->policy_states;
    TRY(make_room(training, states->all.count));
    FOR_EACH (kept, states->all) {
        if (kept->purpose == STATE_SHADOW)
            graph->public.assign(&graph->public, graph_state_value(graph, kept->original),
                                 graph_state_value(graph, kept));
        TRY(kept->purpose == STATE_GRADIENT_SUM ? take_sum(training, kept) : graph->public.status);
    }
    return read_scale(training);
}

static snug_value emit_transposed(graph *graph, snug_value x)
{
    return emit(graph, "transpose", SNUG_VALUES(x), SNUG_ATTRS(SNUG_INTS("axes", ((const int64_t[]){1, 0}), 2)));
}

snug_value gather_part(const snug_update *public, snug_value x)
{
    const weight_update *update = (const weight_update *)public;
    const partition *part = &update->updated->part;
    graph *graph = update->training->graph;
    const int64_t elements = snug_type_elements(state_unsharded(update->weight));
    if (part->sharded)
        x = emit_dealt(graph, "all_gather", x, SNUG_GROUP_DATA, elements, part->shard_unit);
    if (part->cut.blocks) {
        x = emit_transposed(graph, emit_reshape(graph, x, &(snug_type){0, 2, {elements / part->run, part->run}}));
        x = emit_transposed(graph, emit_dealt(graph, "all_gather", x, SNUG_GROUP_TENSOR, part->period, part->cut_unit));
    }
    return emit_reshape(graph, x, &part->whole);
}

snug_value take_part(const snug_update *public, snug_value x)
{
    const weight_update *update = (const weight_update *)public;
    const partition *part = &update->updated->part;
    graph *graph = update->training->graph;
    const snug_type *cut = state_unsharded(update->weight), *own = &update->updated->spec.type;
    x = part->cut.blocks ? take_columns(graph, x, part->period, part->start, part->run, cut) : x;
    return part->sharded ? take_columns(graph, x, snug_type_elements(cut), part->skipped, own->shape[0], own) : x;
}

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
