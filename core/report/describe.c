#include "report/describe.h"

#include "plugin/offer.h"

static double ring_share(const ranks *ranks, int32_t group)
{
    return 1 - 1.0 / ranks->sizes[group];
}

/* Adds what one micro-batch sends of activations, and of ZeRO's weights and gradients. */
static void count_traffic(const ranks *ranks, const program *program, double *activations, double *shards)
{
    FOR_EACH (task, program->tasks) {
        const snug_exchange *exchange = &task->exchange;
        const double bytes = (double)(exchange->count * snug_dtype_bytes(exchange->dtype));
        *(task_is_background(task) ? shards : activations) +=
            bytes * ring_share(ranks, exchange->group) * (exchange->kind == SNUG_ALL_REDUCE ? 2 : 1);
        for (int32_t k = 0; task->kind == TASK_PAUSE && k < task->input_count; k++)
            *activations += (double)snug_type_bytes(&task->tensors[k].type);
    }
    for (int32_t i = program->results.count - program->handed_on_count; i < program->results.count; i++)
        *activations += (double)snug_type_bytes(&program->results.items[i].type);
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
        const double gathered = sum->shard ? (double)state_bytes(sum->original) : sum->part.sharded ? 0 : sent;
        bytes += ((sum->part.sharded ? 0 : sent) + gathered) * ring_share(ranks, SNUG_GROUP_DATA);
        bytes +=
            2 * sent * (1 - 1.0 / holders) / (sum->shard && !sum->part.sharded ? ranks->sizes[SNUG_GROUP_DATA] : 1);
    }
    return bytes;
}

/* For each rank: its memory, and what it sends in a step if collectives run on a ring. */
static snug_status describe_ranks(const plan_set *set)
{
    ranks *ranks = set->model->ranks;
    const double rounds = (double)largest_share(set, set->batch) / (double)set->micro_batch;
    double activations = 0, shards = 0;
    count_traffic(ranks, &set->plans.items[0]->program, &activations, &shards);
    double own[BALLOT_SUMS] = {(double)plan_set_peak_bytes(set), (double)plan_set_weight_bytes(set),
                               rounds * activations, ceil(rounds) * shards + bytes_of_gradients(ranks, &set->states)};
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

void describe_split(const plan_set *set)
{
    if (plan_set_splits(set) && !set->config->settings.micro_batch && set->micro_batch != set->model->info.max_samples)
        log_message(set->pool.context, SNUG_LOG_NOTE,
                    "to %s, each batch of %" PRId64 " runs as micro-batches of %" PRId64
                    ", which changes only rounding",
                    set->model->ranks->sizes[SNUG_GROUP_PIPELINE] > 1 ? "keep the stages busy and within the budget"
                                                                      : "meet the budget",
                    set->batch, set->micro_batch);
}

snug_status describe_plan(const plan_set *set, double milliseconds)
{
    describe_split(set);
    const plan *plan = set->plans.items[0];
    const timeline *timeline = plan->timeline;
    int64_t parameters = 0, trained = 0, sums = 0, offloaded = timeline->store_bytes, slow = 0, on_host = 0;
    FOR_EACH (state, set->model->states.all) {
        parameters += state->spec.role == SNUG_STATE_WEIGHT ? snug_type_elements(&state->part.whole) : 0;
        trained += state_trains(state, set->config->settings.freeze) ? snug_type_elements(&state->part.whole) : 0;
    }
    FOR_EACH (state, set->states.all) {
        sums += (state->purpose != STATE_LASTING) ? state_resident_bytes(state, set->device) : 0;
        offloaded += state_is_offloaded(state) ? state_bytes(state) : 0;
    }
    FOR_EACH (task, plan->program.tasks) {
        slow += task->kernels && task->kernels->entry == set->config->reference->entry;
        on_host += is_host_bridge(task->kernels);
    }
    double read = 0, written = 0, busy = 0;
    FOR_EACH (part, set->plans) {
        read += ceil(plan_runs(set, part)) * (double)part->timeline->read_bytes;
        written += ceil(plan_runs(set, part)) * (double)part->timeline->written_bytes;
        busy += plan_runs(set, part) * part->timeline->busy_seconds;
    }
    if (on_host > 0)
        log_message(set->pool.context, SNUG_LOG_NOTE,
                    "%" PRId64 " of the step's tasks have no kernel for the device \"%s\", and run on the host with "
                    "copies; `snug plan` lists them",
                    on_host, NAME_OF(set->device->instance));
    send_event(
        set->pool.context, "plan",
        SNUG_ATTRS(
            SNUG_INT("peak_bytes", set->peak_bytes), SNUG_INT("unconstrained_bytes", set->unconstrained_bytes),
            SNUG_INT("micro_batch", set->micro_batch), SNUG_FLOAT("plan_ms", milliseconds),
            SNUG_INT("batch", set->batch), SNUG_INT("budget_bytes", set->budget == SNUG_NO_BUDGET ? 0 : set->budget),
            SNUG_INT("weight_bytes", plan_set_weight_bytes(set)), SNUG_INT("fetched_weight_bytes", set->fetching.bytes),
            SNUG_INT("read_bytes", (int64_t)read), SNUG_INT("written_bytes", (int64_t)written),
            SNUG_FLOAT("compute_ms", busy * 1e3), SNUG_INT("backward_passes", 1 + set->levers.second_backward),
            SNUG_INT("optimizer_bytes", states_resident_bytes(&set->states, set->device) - sums),
            SNUG_INT("gradient_sum_bytes", sums),
            SNUG_INT("data_bytes", set->staging.slot_bytes * set->staging.slots + *set->data_bytes),
            SNUG_INT("plan_bytes", plan_set_plan_bytes(set)), SNUG_INT("arena_bytes", plan_set_arena_bytes(set)),
            SNUG_INT("live_bytes", timeline->trace.live_bytes + plan->program.preamble_bytes),
            SNUG_INT("activation_bytes", timeline->trace.activation_bytes), SNUG_INT("offloaded_bytes", offloaded),
            SNUG_FLOAT("predicted_ms", plan_set_step_seconds(set, false) * 1e3),
            SNUG_FLOAT("extra_time", plan_set_extra_time(set)), SNUG_INT("tasks", plan->program.tasks.count),
            SNUG_INT("recomputed_tasks", timeline->trace.recomputed), SNUG_INT("reference_tasks", slow),
            SNUG_INT("host_tasks", on_host), SNUG_INT("parameters", parameters),
            SNUG_INT("trained_parameters", trained), SNUG_STRING("checkpoint", NAME_OF(set->config->checkpoint)),
            SNUG_STRING("precision", NAME_OF(set->config->precision)),
            SNUG_STRING("device", NAME_OF(set->device->instance)), SNUG_INT("threads", set->device->info.threads),
            SNUG_INT("ranks", set->model->ranks->sizes[SNUG_GROUP_ALL])));
    return ranks_are_many(set->model->ranks) ? describe_ranks(set) : SNUG_OK;
}

void describe_weights(const model *model, const snug_attr *freeze, const fetching *fetching)
{
    FOR_EACH (state, model->states.all) {
        const snug_type *type = &state->part.whole;
        const struct state *held = state->blocks ? state->blocks : state;
        if (state_is_in_weights_file(state))
            send_event(model->ranks->context, "weight",
                       SNUG_ATTRS(SNUG_STRING("name", state->spec.name),
                                  SNUG_STRING("dtype", snug_dtype_name(type->dtype)),
                                  SNUG_INTS("shape", type->shape, type->rank),
                                  SNUG_STRING("role", state_trains(state, freeze)             ? "trains"
                                                      : state->spec.role == SNUG_STATE_WEIGHT ? "frozen"
                                                                                              : "buffer"),
                                  SNUG_INT("bytes", state_bytes(held)),
                                  SNUG_STRING("residence", !is_fetched(fetching, held)    ? "device"
                                                           : lies_in_file(fetching, held) ? "file"
                                                                                          : "store"),
                                  SNUG_FLAG("sharded", state->part.sharded),
                                  SNUG_INT("cut_axis", state->part.cut.blocks ? state->part.cut.axis : -1),
                                  SNUG_INT("stage", state->part.stages ? __builtin_ctzll(state->part.stages) : -1)));
    }
}

void describe_tasks(const plan *plan)
{
    static const char *const phases[] = {"forward", "backward", "update"};
    FOR_EACH (task, plan->program.tasks) {
        send_event(plan->pool.context, "task",
                   SNUG_ATTRS(SNUG_INT("task", task->index), SNUG_STRING("op", task->op),
                              SNUG_STRING("plugin", task->kernels ? NAME_OF(task->kernels) : ""),
                              SNUG_STRING("kernel", task->kernels ? task->choice.name : ""),
                              SNUG_STRING("phase", phases[task->phase]), SNUG_STRING("name", task->name),
                              SNUG_STRING("output", snug_show_type(&task->tensors[task->input_count].type).text),
                              SNUG_FLOAT("flops", task->choice.flops), SNUG_INT("bytes", task->bytes_moved),
                              SNUG_INT("workspace_bytes", task->choice.workspace_bytes),
                              SNUG_FLOAT("predicted_ms", plan->program.problem.tasks[task->index].seconds * 1e3)));
    }
}

void describe_timeline(const plan *plan)
{
    static const char *const kinds[] = {"run", "store", "load", "hold", "exchange", "pause"};
    const timeline *timeline = plan->timeline;
    const snug_problem *problem = &plan->program.problem;
    for (int32_t step = 0; step < timeline->schedule.count; step++) {
        const snug_action action = timeline->schedule.actions[step];
        const launch *launch = &timeline->launches[step];
        send_event(plan->pool.context, "action",
                   SNUG_ATTRS(SNUG_INT("action", step), SNUG_STRING("kind", kinds[launch->kind]),
                              SNUG_INT("task", launch->task ? action.index : problem->buffers[action.index].producer),
                              SNUG_FLOAT("start_ms", launch->start * 1e3),
                              SNUG_FLOAT("predicted_ms", launch->seconds * 1e3),
                              SNUG_INT("workspace_bytes", timeline->trace.intervals.items[step].bytes),
                              SNUG_INT("transfer_bytes", launch->bytes)));
    }
    for (int32_t i = 0; i < timeline->trace.copies.count; i++) {
        const copy *made = &timeline->trace.copies.items[i];
        const snug_buffer *buffer = &problem->buffers[made->buffer];
        const snug_interval *place = &timeline->trace.intervals.items[made->interval];
        send_event(plan->pool.context, "tensor",
                   SNUG_ATTRS(SNUG_INT("buffer", made->buffer), SNUG_INT("task", buffer->producer),
                              SNUG_INT("bytes", buffer->bytes), SNUG_INT("first", made->first),
                              SNUG_INT("last", made->last), SNUG_FLAG("in_place", place->first < made->first),
                              SNUG_INT("offset", place->offset)));
    }
}
