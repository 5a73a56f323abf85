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
    const int32_t ranks = training->ranks->sizes[SNUG_GROUP_DATA];
    snug_value gradient = graph_state_value(graph, sum->comm_buffer ? sum->comm_buffer : sum);
    if (updates_shard(training, weight)) {
        if (!sum->shard) {
            TRY(declare_like(training, STATE_SHARD, "shard", weight, &weight->spec.type, &sum->shard));
            sum->shard->at.kind = IN_ORIGINAL;
            state_shard(sum->shard, training->ranks->places[SNUG_GROUP_DATA], ranks);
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
        x = emit_transposed(graph,
                            emit_dealt(graph, "all_gather", x, SNUG_GROUP_TENSOR, part->period, part->cut_unit));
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
