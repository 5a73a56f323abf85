/* Events that show what a plan does. docs/command.md lists their fields. */
#include "session/runtime.h"

#include "base/text.h"
#include "plugin/host_bridge.h"

#define TOPICS "plugins|schema|paths|weights|tasks|timeline|tradeoff|largest_batch"

enum { TRADEOFF_POINTS = 8 };

static double extra_time(const plan_set *set)
{
    return plan_set_step_seconds(set, false) / set->unconstrained_seconds - 1;
}

/* The plan of a full micro-batch, compiled again if it was dropped. */
static snug_status main_plan(const session *session, plan **out_plan)
{
    plan_set *set = session->plans;
    const signature wanted = signature_for(&session->train_fields,
                                           plan_set_accumulates(set) ? MODE_ACCUMULATE : MODE_STEP, set->micro_batch);
    return plan_require(set, &wanted, NULL, 0, 0, out_plan);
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

snug_status describe_plan(session *session, double milliseconds)
{
    describe_split(session->plans);
    const plan_set *set = session->plans;
    const plan *plan = set->plans.items[0];
    const timeline *timeline = plan->timeline;
    int64_t parameters = 0, trained = 0, sums = 0, offloaded = timeline->store_bytes, slow = 0, on_host = 0;
    for (int32_t i = 0; i < set->model->states.all.count; i++) {
        const state *state = set->model->states.all.items[i];
        parameters += state->spec.role == SNUG_STATE_WEIGHT ? snug_type_elements(&state->part.whole) : 0;
        trained += state->trains ? snug_type_elements(&state->part.whole) : 0;
    }
    for (int32_t i = 0; i < set->states.all.count; i++) {
        const state *state = set->states.all.items[i];
        sums += state_lasts_one_step(state) ? state_resident_bytes(state, set->device) : 0;
        offloaded += state->offloaded ? state_bytes(state) : 0;
    }
    for (int32_t i = 0; i < plan->program.tasks.count; i++) {
        const instance *kernels = plan->program.tasks.items[i]->kernels;
        slow += kernels && kernels->entry == set->config->folder->entry;
        on_host += is_host_bridge(kernels);
    }
    int64_t traffic = 0;
    for (int32_t i = 0; i < timeline->fetches.count; i++)
        traffic += timeline->fetches.items[i].bytes;
    if (on_host > 0)
        log_message(context_of(session), SNUG_LOG_NOTE,
                    "%" PRId64 " of the step's tasks have no kernel for the device \"%s\", and run on the host with "
                    "copies; `snug plan` lists them",
                    on_host, NAME_OF(set->device->instance));
    send_event(
        context_of(session), "plan",
        SNUG_ATTRS(
            SNUG_INT("peak_bytes", set->peak_bytes), SNUG_INT("unconstrained_bytes", set->unconstrained_bytes),
            SNUG_INT("micro_batch", set->micro_batch), SNUG_FLOAT("plan_ms", milliseconds),
            SNUG_INT("batch", set->batch), SNUG_INT("budget_bytes", set->budget == SNUG_NO_BUDGET ? 0 : set->budget),
            SNUG_INT("weight_bytes", plan_set_weight_bytes(set)), SNUG_INT("fetched_weight_bytes", set->fetching.bytes),
            SNUG_INT("fetch_traffic_bytes", traffic),
            SNUG_INT("optimizer_bytes", states_resident_bytes(&set->states, set->device) - sums),
            SNUG_INT("gradient_sum_bytes", sums),
            SNUG_INT("data_bytes", set->staging.slot_bytes * set->staging.slots + session->data_bytes),
            SNUG_INT("arena_bytes", plan_set_arena_bytes(set)),
            SNUG_INT("live_bytes", timeline->trace.live_bytes + plan->program.preamble_bytes),
            SNUG_INT("activation_bytes", timeline->trace.activation_bytes), SNUG_INT("offloaded_bytes", offloaded),
            SNUG_FLOAT("predicted_ms", plan_set_step_seconds(set, false) * 1e3),
            SNUG_FLOAT("extra_time", extra_time(set)), SNUG_INT("tasks", plan->program.tasks.count),
            SNUG_INT("recomputed_tasks", timeline->trace.recomputed), SNUG_INT("reference_tasks", slow),
            SNUG_INT("host_tasks", on_host), SNUG_INT("parameters", parameters),
            SNUG_INT("trained_parameters", trained), SNUG_STRING("checkpoint", NAME_OF(set->config->checkpoint)),
            SNUG_STRING("precision", NAME_OF(set->config->precision)),
            SNUG_STRING("device", NAME_OF(set->device->instance)), SNUG_INT("threads", set->device->info.threads),
            SNUG_INT("ranks", session->ranks.sizes[SNUG_GROUP_ALL])));
    return ranks_are_many(&session->ranks) ? describe_ranks(session) : SNUG_OK;
}

static void describe_weights(const session *session)
{
    for (int32_t i = 0; i < session->model.states.all.count; i++) {
        const state *state = session->model.states.all.items[i];
        const snug_type *type = &state->part.whole;
        if (state_is_in_weights_file(state))
            send_event(context_of(session), "weight",
                       SNUG_ATTRS(SNUG_STRING("name", state->spec.name),
                                  SNUG_STRING("dtype", snug_dtype_name(type->dtype)),
                                  SNUG_INTS("shape", type->shape, type->rank),
                                  SNUG_STRING("role", state->trains                           ? "trains"
                                                      : state->spec.role == SNUG_STATE_WEIGHT ? "frozen"
                                                                                              : "buffer"),
                                  SNUG_INT("cut_axis", state->part.cut.blocks ? state->part.cut.axis : -1),
                                  SNUG_INT("stage", state->part.stages ? __builtin_ctzll(state->part.stages) : -1)));
    }
}

static const char *phase_name(int32_t phase)
{
    return phase == SNUG_PHASE_FORWARD ? "forward" : phase == SNUG_PHASE_BACKWARD ? "backward" : "update";
}

static void describe_tasks(const plan *plan)
{
    for (int32_t i = 0; i < plan->program.tasks.count; i++) {
        const task *task = plan->program.tasks.items[i];
        send_event(plan->pool.context, "task",
                   SNUG_ATTRS(SNUG_INT("task", i), SNUG_STRING("op", task->op),
                              SNUG_STRING("plugin", task->kernels ? NAME_OF(task->kernels) : ""),
                              SNUG_STRING("kernel", task->kernels ? task->choice.name : ""),
                              SNUG_STRING("phase", phase_name(task->phase)), SNUG_STRING("name", task->name),
                              SNUG_STRING("output", describe_type(&task->tensors[task->input_count].type).text),
                              SNUG_FLOAT("flops", task->choice.flops), SNUG_INT("bytes", task->bytes_moved),
                              SNUG_INT("workspace_bytes", task->choice.workspace_bytes),
                              SNUG_FLOAT("predicted_ms", plan->program.problem.tasks[i].seconds * 1e3)));
    }
}

static void describe_timeline(const plan *plan)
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
        const interval *place = &timeline->trace.intervals.items[made->interval];
        send_event(plan->pool.context, "tensor",
                   SNUG_ATTRS(SNUG_INT("buffer", made->buffer), SNUG_INT("task", buffer->producer),
                              SNUG_INT("bytes", buffer->bytes), SNUG_INT("first", made->first),
                              SNUG_INT("last", made->last), SNUG_FLAG("in_place", place->first < made->first),
                              SNUG_INT("offset", place->offset)));
    }
}

/* Plans with no split. A refused budget gives a peak above it, which is the least there can be. */
static snug_status try_fit(fit_request *request, int64_t budget, int64_t *out_peak, double *out_extra)
{
    plan_set *set = NULL;
    request->budget = budget;
    request->may_split = false;
    const snug_status status = fit(request, &set);
    *out_peak = set ? set->peak_bytes : request->like.config->pool.context->fault.minimum_bytes;
    *out_extra = set ? extra_time(set) : 0;
    plan_set_destroy(set);
    return status == SNUG_OVER_BUDGET ? SNUG_OK : status;
}

static snug_status describe_tradeoff(session *session)
{
    fit_request request;
    int64_t least, peak;
    double extra;
    TRY(session_fit_request(session, session->config, session->plans->batch, &request));
    TRY(try_fit(&request, 1, &least, &extra));
    const int64_t most = LARGER(session->plans->unconstrained_bytes, least);
    for (int32_t i = 0; i < (most > least ? TRADEOFF_POINTS : 1); i++) {
        /* The curve is steepest at its low end, so the points are closer there. */
        const double share = (double)(i * i) / ((TRADEOFF_POINTS - 1) * (TRADEOFF_POINTS - 1));
        const int64_t budget = least + (int64_t)((double)(most - least) * share);
        TRY(try_fit(&request, budget, &peak, &extra));
        send_event(context_of(session), "tradeoff",
                   SNUG_ATTRS(SNUG_INT("budget_bytes", budget), SNUG_INT("peak_bytes", peak),
                              SNUG_FLOAT("extra_time", extra)));
    }
    return SNUG_OK;
}

static snug_status describe_largest_batch(session *session)
{
    const int64_t budget = settings_of(session)->budget_bytes;
    if (!budget)
        return MANIFEST_FAIL(&session->config->manifest, "memory.budget", "the largest batch needs a budget in bytes");
    TRY(session_open_training_data(session, NULL));
    /* Memory is close to linear in the batch, so each guess lies on the line through the last two. */
    int64_t fits = 0, fails = (1 << 24) + 1, best_peak = 0, peak = 0, last_batch = 0, last_peak = 0;
    double best_extra = 0, extra;
    for (int64_t batch = 1, round = 0; fails - fits > 1; round++) {
        fit_request request;
        TRY(session_fit_request(session, session->config, batch, &request));
        request.like.staging.slot_bytes = request.like.staging.slot_bytes /
                                          largest_share(&request.like, request.like.batch) *
                                          largest_share(&request.like, batch);
        request.like.batch = batch;
        request.train_samples = 0;
        TRY(try_fit(&request, budget, &peak, &extra));
        *(peak <= budget ? &fits : &fails) = batch;
        best_peak = peak <= budget ? peak : best_peak;
        best_extra = peak <= budget ? extra : best_extra;
        const double slope = (double)(peak - last_peak) / (double)(batch - last_batch);
        const double guess = (double)batch + (double)(budget - peak) / slope;
        last_batch = batch;
        last_peak = peak;
        batch = round < 4 && slope > 0 && guess > (double)fits && guess < (double)fails
                    ? LARGER((int64_t)guess, fits + 1)
                    : SMALLER(2 * fits, (fits + fails) / 2);
    }
    if (!fits)
        return refuse_budget(context_of(session), budget, peak);
    send_event(
        context_of(session), "largest_batch",
        SNUG_ATTRS(SNUG_INT("batch", fits), SNUG_INT("peak_bytes", best_peak), SNUG_FLOAT("extra_time", best_extra)));
    return SNUG_OK;
}

snug_status describe(session *session, const char *topic)
{
    if (!is_one_of(topic, TOPICS)) {
        suggestion meant = {.given = topic};
        suggestion_consider_all(&meant, TOPICS);
        return FAIL(context_of(session), SNUG_BAD_INPUT, "unknown topic \"%s\"; %s", topic, suggestion_text(&meant));
    }
    if (strcmp(topic, "largest_batch") == 0)
        return describe_largest_batch(session);
    if (strcmp(topic, "weights") == 0) {
        TRY(session_declare_weights(session));
        describe_weights(session);
        return SNUG_OK;
    }
    /* A program that has only evaluated, predicted or asked for gradients is shown the plan that it last ran. */
    plan *plan = NULL;
    for (int32_t i = 0; session->plans && !session->plans->trains && i < session->plans->plans.count; i++)
        plan =
            session->plans->plans.items[i]->last_used == session->plans->clock ? session->plans->plans.items[i] : plan;
    if (!plan || strcmp(topic, "tradeoff") == 0) {
        TRY(session_plan_training(session, NULL));
        TRY(main_plan(session, &plan));
    }
    if (strcmp(topic, "tradeoff") == 0)
        return describe_tradeoff(session);
    (strcmp(topic, "tasks") == 0 ? describe_tasks : describe_timeline)(plan);
    return SNUG_OK;
}
