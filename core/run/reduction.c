#include "run/reduction.h"

static int by_order(const void *left, const void *right)
{
    return (*(state *const *)left)->original->route.order - (*(state *const *)right)->original->route.order;
}

static snug_status create(plan_set *set)
{
    const state_table *states = &set->states;
    reduction made = {set->model->ranks, .sums = POOL_ARRAY(&set->pool, state *, states->all.count),
                      .exchanges = POOL_ARRAY(&set->pool, snug_exchange, states->all.count)};
    NEED(made.sums && made.exchanges);
    FOR_EACH (state, states->all)
        if (state->purpose == STATE_GRADIENT_SUM && !state->part.absent)
            made.sums[made.count++] = state;
    qsort(made.sums, (size_t)made.count, sizeof(state *), by_order);
    NEED(set->reduction = pool_copy(&set->pool, &made, sizeof made));
    return SNUG_OK;
}

static const state *sent_state(const state *sum)
{
    return sum->comm_buffer ? sum->comm_buffer : sum;
}

snug_status reduction_begin(plan_set *set)
{
    if (!set->reduction)
        TRY(create(set));
    set->reduction->started = 0;
    FOR_EACH (kept, set->states.all) {
        kept->written = false;
        if ((kept->purpose == STATE_GRADIENT_SUM || kept->purpose == STATE_COMM_BUFFER) && !kept->part.absent &&
            kept->at.kind != IN_RESULT)
            TRY(state_is_offloaded(kept)
                    ? state_fill(set->device, kept, 0)
                    : DEVICE_CALL(set->device, zero, SNUG_QUEUE_COMPUTE, kept->at.memory, state_bytes(kept)));
        if (kept->purpose == STATE_SHADOW)
            TRY(state_copy(set->device, kept, kept->original));
    }
    return SNUG_OK;
}

/* Of the elements that this rank updates. */
static snug_exchange own_part(const state *sum, int32_t group)
{
    const snug_dtype dtype = sent_state(sum)->spec.type.dtype;
    char *start = sent_state(sum)->at.memory +
                  (sum->shard ? sum->shard->part.skipped - sum->part.skipped : 0) * snug_dtype_bytes(dtype);
    const int64_t count = state_elements(sum->shard ? sum->shard : sum);
    return (snug_exchange){SNUG_ALL_REDUCE, group, .dtype = dtype, .count = count, .from = start, .to = start};
}

static snug_status start_buckets(reduction *reduction, bool all)
{
    while (reduction->started < reduction->count && reduction->ranks->sizes[SNUG_GROUP_DATA] > 1) {
        state *const *sums = reduction->sums + reduction->started;
        int32_t count = 0, sent = 0;
        for (; count < reduction->count - reduction->started; count++) {
            if (sums[count]->original->route.bucket != sums[0]->original->route.bucket)
                break;
            if (!all && !sent_state(sums[count])->written)
                return SNUG_OK;
        }
        for (int32_t i = 0; i < count; i++) {
            if (sums[i]->part.sharded) /* each micro-batch has reduced it */
                continue;
            snug_exchange *exchange = &reduction->exchanges[sent++];
            *exchange = own_part(sums[i], SNUG_GROUP_DATA);
            if (!sums[i]->shard)
                continue;
            exchange->kind = SNUG_REDUCE_SCATTER;
            exchange->count = state_elements(sums[i]);
            exchange->unit = sums[i]->shard->part.shard_unit;
            exchange->from = sent_state(sums[i])->at.memory;
        }
        reduction->started += count;
        TRY(ranks_start(reduction->ranks, reduction->exchanges, sent, true));
    }
    return SNUG_OK;
}

snug_status reduction_hear(reduction *reduction, const task *task)
{
    for (int32_t i = task->input_count; i < task->input_count + task->output_count; i++)
        if (state_at(task, i))
            state_at(task, i)->written = true;
    return task->writes_state ? start_buckets(reduction, false) : SNUG_OK;
}

snug_status reduction_flush(reduction *reduction)
{
    return start_buckets(reduction, true);
}

static int32_t find_tied_group(const ranks *ranks, uint64_t stages)
{
    for (int32_t i = 0; i < ranks->tied_count; i++)
        if (ranks->tied_stages[i] == stages)
            return GROUP_COUNT + i;
    return -1;
}

static bool is_tied(const state *weight)
{
    return weight->route.order && (weight->part.stages & (weight->part.stages - 1));
}

snug_status reduction_join_tied(reduction *reduction, const state_table *model_states)
{
    ranks *ranks = reduction->ranks;
    if (ranks->sizes[SNUG_GROUP_PIPELINE] == 1)
        return SNUG_OK;
    FOR_EACH (weight, model_states->all) {
        if (!is_tied(weight) || find_tied_group(ranks, weight->part.stages) >= 0)
            continue;
        REFUSE_IF(ranks->tied_count == MAX_TIED_GROUPS, ranks->context,
                  "weights are tied across over %d different sets of stages; use fewer stages", MAX_TIED_GROUPS);
        ranks->tied_stages[ranks->tied_count++] = weight->part.stages;
        TRY(ranks_add_group(ranks, SNUG_GROUP_PIPELINE, weight->part.stages));
    }
    for (int32_t i = 0; i < reduction->count; i++) {
        const state *weight = reduction->sums[i]->original;
        const snug_exchange exchange =
            own_part(reduction->sums[i],
                     weight->part.stages ? find_tied_group(ranks, weight->part.stages) : SNUG_GROUP_PIPELINE);
        if (is_tied(weight) || !weight->part.stages)
            TRY(ranks_start(ranks, &exchange, 1, false));
    }
    return SNUG_OK;
}

snug_status reduction_gather_weights(reduction *reduction)
{
    int32_t count = 0;
    for (int32_t i = 0; i < reduction->count; i++) {
        const state *shard = reduction->sums[i]->shard, *weight = reduction->sums[i]->original;
        if (shard)
            reduction->exchanges[count++] = (snug_exchange){SNUG_ALL_GATHER,
                                                            SNUG_GROUP_DATA,
                                                            .dtype = SNUG_F32,
                                                            .count = state_elements(weight),
                                                            .unit = shard->part.shard_unit,
                                                            .from = shard->at.memory,
                                                            .to = weight->at.memory};
    }
    TRY(ranks_start(reduction->ranks, reduction->exchanges, count, false));
    return ranks_finish(reduction->ranks);
}
