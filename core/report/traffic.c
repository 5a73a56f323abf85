#include "report/traffic.h"

static double ring_share(const ranks *ranks, int32_t group)
{
    return 1 - 1.0 / ranks->sizes[group];
}

static double bytes_of_micro_batch(const ranks *ranks, const program *program)
{
    double bytes = 0;
    FOR_EACH (task, program->tasks) {
        const snug_exchange *exchange = &task->exchange;
        if (task->kind == TASK_EXCHANGE)
            bytes += (double)(exchange->count * snug_dtype_bytes(exchange->dtype)) *
                     ring_share(ranks, exchange->group) * (exchange->kind == SNUG_ALL_REDUCE ? 2 : 1);
        for (int32_t k = 0; task->kind == TASK_PAUSE && k < task->input_count; k++)
            bytes += (double)snug_type_bytes(&task->tensors[k].type);
    }
    for (int32_t i = program->results.count - program->handed_on_count; i < program->results.count; i++)
        bytes += (double)snug_type_bytes(&program->results.items[i].type);
    return bytes;
}

static double bytes_of_gradients(const ranks *ranks, const state_table *states)
{
    double bytes = 0;
    FOR_EACH (sum, states->all) {
        if (sum->purpose != STATE_GRADIENT_SUM)
            continue;
        const double sent = (double)state_bytes(sum->comm_buffer ? sum->comm_buffer : sum);
        const int holders =
            sum->part.stages ? __builtin_popcountll(sum->part.stages) : ranks->sizes[SNUG_GROUP_PIPELINE];
        bytes += (sent + (sum->shard ? (double)state_bytes(sum) : sent)) * ring_share(ranks, SNUG_GROUP_DATA);
        bytes += 2 * sent * (1 - 1.0 / holders) / (sum->shard ? ranks->sizes[SNUG_GROUP_DATA] : 1);
    }
    return bytes;
}

snug_status describe_ranks(const plan_set *set)
{
    ranks *ranks = set->model->ranks;
    const double rounds = (double)largest_share(set, set->batch) / (double)set->micro_batch;
    double own[BALLOT_SUMS] = {(double)plan_set_peak_bytes(set), (double)plan_set_weight_bytes(set),
                               rounds * bytes_of_micro_batch(ranks, &set->plans.items[0]->program),
                               bytes_of_gradients(ranks, &set->states)};
    memcpy(ranks->ballots->sums, own, sizeof own);
    TRY(ranks_sum(ranks, own, BALLOT_SUMS));
    for (int32_t rank = 0; rank < ranks->sizes[SNUG_GROUP_ALL] && rank_is_first(ranks); rank++) {
        const double *figures = ranks->ballots[rank % ranks->count].sums;
        send_event(ranks->context, "rank",
                   SNUG_ATTRS(SNUG_INT("rank", rank), SNUG_INT("data", place_in_group(ranks, rank, SNUG_GROUP_DATA)),
                              SNUG_INT("pipeline", place_in_group(ranks, rank, SNUG_GROUP_PIPELINE)),
                              SNUG_INT("tensor", place_in_group(ranks, rank, SNUG_GROUP_TENSOR)),
                              SNUG_INT("peak_bytes", (int64_t)figures[0]),
                              SNUG_INT("weight_bytes", (int64_t)figures[1]),
                              SNUG_INT("activation_traffic_bytes", (int64_t)figures[2]),
                              SNUG_INT("gradient_traffic_bytes", (int64_t)figures[3])));
    }
    return SNUG_OK;
}
