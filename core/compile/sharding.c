#include "compile/sharding.h"

#include <snug/optimizer.h>

uint32_t optimizer_flags(const training *training, const state *weight)
{
    const instance *optimizer = training->config->groups.items[group_of(training, weight)].optimizer;
    return TABLE(snug_optimizer, optimizer)->flags;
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

static snug_status take_sum(training *training, state *sum)
{
    graph *graph = training->graph;
    state *weight = sum->original;
    const int64_t elements = snug_type_elements(&weight->spec.type);
    const int32_t ranks = training->ranks->sizes[SNUG_GROUP_DATA];
    snug_value gradient = graph_state_value(graph, sum->comm_buffer ? sum->comm_buffer : sum);
    if (weight->route.sharded && (optimizer_flags(training, weight) & SNUG_OPTIMIZER_ELEMENTWISE) &&
        elements % SHARD_UNIT == 0 && elements / SHARD_UNIT >= ranks) {
        if (!sum->shard) {
            TRY(declare_like(training, STATE_SHARD, "shard", weight, &weight->spec.type, &sum->shard));
            sum->shard->at.kind = IN_ORIGINAL;
            state_shard(sum->shard, training->ranks->places[SNUG_GROUP_DATA], ranks);
        }
        const snug_type *share = &sum->shard->spec.type;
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

snug_value gather_cut(const training *training, snug_value x, const state *weight)
{
    const partition *part = &weight->part;
    graph *graph = training->graph;
    const int64_t rows = snug_type_elements(&part->whole) / part->period;
    const int64_t unit = part->period / (part->whole.shape[part->cut.axis] / part->cut.blocks) * part->cut.unit;
    const snug_value own = emit_transposed(graph, emit_reshape(graph, x, &(snug_type){0, 2, {rows, part->run}}));
    const snug_value all = emit_all_gather(training, own, SNUG_GROUP_TENSOR, part->period, unit);
    return emit_reshape(graph, emit_transposed(graph, all), &part->whole);
}

snug_value take_cut(graph *graph, snug_value x, const state *weight)
{
    return take_columns(graph, x, weight->part.period, weight->part.start, weight->part.run, &weight->spec.type);
}
