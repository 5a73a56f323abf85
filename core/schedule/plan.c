#include "schedule/plan.h"

#include "base/text.h"

enum { MAX_PLANS = 64, MAX_TIGHTENINGS = 6, EXPECTED_WASTE_SHARE = 500 };

snug_status plan_set_create(const plan_set *like, plan_set **out_set)
{
    pool pool = {.context = like->config->pool.context};
    plan_set *set = *out_set = pool_copy(&pool, like, sizeof *like);
    NEED(set);
    set->pool = pool;
    set->flights = 1;
    set->states = (state_table){.pool = &set->pool};
    memset(&set->plans, 0, sizeof set->plans);
    return SNUG_OK;
}

static void plan_destroy(plan *plan)
{
    program_release(&plan->program);
    timeline_destroy(plan->timeline);
    pool_release(&plan->pool);
}

static void drop_plan(plan_set *set, int32_t index)
{
    plan_destroy(set->plans.items[index]);
    set->plans.count--;
    memmove(&set->plans.items[index], &set->plans.items[index + 1],
            (size_t)(set->plans.count - index) * sizeof(plan *));
}

void plan_set_destroy(plan_set *set)
{
    if (!set)
        return;
    while (set->plans.count > 0)
        drop_plan(set, set->plans.count - 1);
    states_release(&set->states, set->device);
    pool_release(&set->pool);
}

int64_t plan_set_inbox_bytes(const plan_set *set)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < set->plans.count; i++)
        bytes = LARGER(bytes, set->plans.items[i]->program.inbox_bytes);
    return bytes;
}

int32_t plan_copies(const plan_set *set, const plan *plan)
{
    return plan->signature.mode == MODE_ACCUMULATE ? set->flights : 1;
}

int64_t plan_set_weight_bytes(const plan_set *set)
{
    return states_resident_bytes(&set->model->states, set->device) - set->fetching.bytes + set->fetching.ring_bytes;
}

static void widen_ring(fetching *fetching, const program *program)
{
    for (int32_t i = 0; i < program->tasks.count; i++)
        fetching->ring_bytes = LARGER(fetching->ring_bytes, ring_room_for_inputs(fetching, program->tasks.items[i]));
}

void plan_set_leave_room(plan_set *set, int64_t room)
{
    set->fetching = (fetching){0};
    set->fetching = fetching_choose(set->model, set->device, set->config->settings.offload_dir,
                                    plan_set_held_bytes(set) - set->budget + room);
    for (int32_t i = 0; i < set->plans.count; i++)
        widen_ring(&set->fetching, &set->plans.items[i]->program);
}

int64_t plan_set_held_bytes(const plan_set *set)
{
    return plan_set_weight_bytes(set) + states_resident_bytes(&set->states, set->device) +
           set->staging.slot_bytes * set->staging.slots + *set->data_bytes + set->flights * plan_set_inbox_bytes(set);
}

int64_t plan_set_arena_bytes(const plan_set *set)
{
    int64_t bytes = 0;
    for (int32_t i = 0; i < set->plans.count; i++)
        if (set->plans.items[i]->timeline)
            bytes = LARGER(bytes, set->plans.items[i]->timeline->arena_bytes * plan_copies(set, set->plans.items[i]));
    return bytes;
}

int64_t plan_set_peak_bytes(const plan_set *set)
{
    return plan_set_held_bytes(set) + plan_set_arena_bytes(set);
}

double plan_set_step_seconds(const plan_set *set, bool plain)
{
    double seconds = 0;
    for (int32_t i = 0; i < set->plans.count; i++) {
        const plan *plan = set->plans.items[i];
        const double runs = i == 0 ? (double)largest_share(set, set->batch) / (double)set->micro_batch
                                   : plan->signature.mode == MODE_UPDATE;
        seconds += runs * (plain ? plan->plain_seconds : plan->timeline->seconds);
    }
    return seconds;
}

signature signature_for(const signature *fields, plan_mode mode, int64_t samples)
{
    signature out = *fields;
    out.mode = mode;
    for (int32_t i = 0; i < MAX_FIELDS; i++)
        if (out.fields[i].dtype)
            out.fields[i].shape[0] = samples;
    return out;
}

signature closing_signature(const plan_set *set, const signature *fields, int64_t samples)
{
    signature out = signature_for(fields, MODE_ACCUMULATE, samples);
    for (int32_t i = 0; i < set->model->states.all.count; i++)
        out.variant = set->model->states.all.items[i]->route.wire ? VARIANT_TO_WIRE : out.variant;
    return out;
}

signature update_signature(const plan_set *set)
{
    signature out = {.mode = MODE_UPDATE};
    for (int32_t i = 0; i < set->states.all.count; i++)
        out.variant +=
            state_lasts_one_step(set->states.all.items[i]) && set->states.all.items[i]->spec.role != STATE_WINDOW;
    return out;
}

int64_t slot_bytes_for(const field_need *needs, int64_t samples)
{
    int64_t bytes = align_up(samples * (int64_t)sizeof(int64_t), HOST_ALIGNMENT);
    for (int32_t i = 0; i < MAX_FIELDS; i++)
        if (needs[i].type.dtype)
            bytes += align_up(snug_type_bytes(&needs[i].type) / needs[i].type.shape[0] * samples, HOST_ALIGNMENT);
    return bytes;
}

static snug_status compile(plan_set *set, plan *plan, const step_request *request)
{
    step_graph step;
    snug_status status = step_graph_build(&step, request, false);
    if (!status)
        status = device_check_dtypes(set->device, &step.graph);
    if (!status)
        status = lower(&step, set->device, &plan->program);
    memcpy(plan->needs, step.needs, sizeof plan->needs);
    plan->unsplittable = step.unsplittable;
    plan->checked_count = step.checked.count;
    plan->checked =
        status ? NULL : pool_copy(&plan->pool, step.checked.items, step.checked.count * (int64_t)sizeof(state *));
    pool_release(&step.graph.pool);
    TRY(status);
    NEED(plan->checked);
    set->exchange_groups |= plan->signature.mode == MODE_ACCUMULATE ? plan->program.exchange_groups : 0;

    TRY(timeline_create(&plan->program, NULL, SNUG_NO_BUDGET, set->device->info.offload_rate, &(fetching){0},
                        &plan->timeline));
    widen_ring(&set->fetching, &plan->program);
    plan->plain_arena_bytes = plan->timeline->arena_bytes;
    plan->plain_seconds = plan->timeline->seconds;
    timeline_destroy(plan->timeline);
    plan->timeline = NULL;
    return SNUG_OK;
}

snug_status plan_find(plan_set *set, const signature *signature, const snug_array *wanted, int32_t wanted_count,
                      plan **out_plan)
{
    int32_t oldest = 0;
    for (int32_t i = 0; i < set->plans.count; i++) {
        plan *known = *out_plan = set->plans.items[i];
        if (memcmp(&known->signature, signature, sizeof *signature) == 0) {
            known->last_used = ++set->clock;
            return SNUG_OK;
        }
        oldest = known->last_used < set->plans.items[oldest]->last_used ? i : oldest;
    }
    if (set->plans.count == MAX_PLANS)
        drop_plan(set, oldest);

    pool pool = {.context = set->pool.context};
    plan *added = POOL_NEW(&pool, plan);
    NEED(added);
    added->pool = pool;
    added->signature = *signature;
    added->program.pool = &added->pool;
    added->last_used = ++set->clock;
    const step_request request = {set->model,   set->config,        &set->states, signature, wanted,
                                  wanted_count, set->offload_state, false,        false};
    snug_status status = compile(set, added, &request);
    if (!status)
        status = LIST_PUSH(&set->pool, set->plans, added);
    if (status)
        plan_destroy(added);
    *out_plan = status ? NULL : added;
    return status;
}

static snug_status try_strategy(const plan_set *set, plan *plan, instance *strategy, int64_t target)
{
    const bool offloads = device_may_offload(set->device, set->config->settings.offload_dir);
    timeline_destroy(plan->timeline);
    plan->timeline = NULL;
    TRY(timeline_create(&plan->program, strategy, target, offloads ? set->device->info.offload_rate : 0, &set->fetching,
                        &plan->timeline));
    NEED(plan->timeline);
    return SNUG_OK;
}

/* A timeline that is smaller than the last resort was luck: its peak might not be met as a budget. */
static snug_status keep_if_repeatable(const plan_set *set, plan *plan)
{
    timeline *found = plan->timeline;
    plan->timeline = NULL;
    const snug_status status = try_strategy(set, plan, set->config->checkpoint, 0);
    const bool keep = !status && plan->timeline->arena_bytes <= found->arena_bytes;
    timeline_destroy(keep ? plan->timeline : found);
    plan->timeline = keep ? found : plan->timeline;
    return status;
}

/* The strategy counts live bytes, but placement can waste some and writers of state may move. So while the arena
 * is too large, the strategy is asked for less. The last resort, its least, does not depend on the budget, which is
 * why a refusal can name a budget that will be met. */
static snug_status schedule_within(const plan_set *set, plan *plan, int64_t allowance)
{
    instance *strategy = set->config->checkpoint;
    int64_t target = allowance - plan->program.preamble_bytes, previous = INT64_MAX;
    /* Placement nearly always wastes a little, and to allow for that saves asking twice. */
    target -= plan->plain_arena_bytes > allowance ? target / EXPECTED_WASTE_SHARE : 0;
    for (int32_t round = 0; round < MAX_TIGHTENINGS && target > 0; round++) {
        TRY(try_strategy(set, plan, strategy, target));
        const int64_t excess = plan->timeline->arena_bytes - allowance, live = plan->timeline->trace.live_bytes;
        if (excess <= 0)
            return plan->timeline->arena_bytes < plan->plain_arena_bytes ? keep_if_repeatable(set, plan) : SNUG_OK;
        if (live > target && (live >= previous || live > target + target / 4))
            break;
        previous = live;
        target = SMALLER(target, live) - (excess << round);
    }
    return try_strategy(set, plan, strategy, 0);
}

snug_status plan_schedule(plan_set *set, plan *plan)
{
    /* Plans with no backward pass have nothing to recompute, unless they must. */
    const int64_t mode = plan->signature.mode;
    const int64_t allowance = set->budget == SNUG_NO_BUDGET
                                  ? SNUG_NO_BUDGET
                                  : (set->budget - plan_set_held_bytes(set)) / plan_copies(set, plan);
    if (mode != MODE_STEP && mode != MODE_ACCUMULATE && mode != MODE_GRADIENTS)
        return try_strategy(set, plan, NULL, SNUG_NO_BUDGET);
    if (allowance == SNUG_NO_BUDGET)
        TRY(try_strategy(set, plan, set->config->checkpoint, SNUG_NO_BUDGET));
    else
        TRY(schedule_within(set, plan, allowance));
    return plan->timeline->arena_bytes > plan->plain_arena_bytes ? try_strategy(set, plan, NULL, SNUG_NO_BUDGET)
                                                                 : SNUG_OK;
}

snug_status refuse_budget(context *context, int64_t budget, int64_t minimum)
{
    context->fault.minimum_bytes = minimum;
    return FAIL(context, SNUG_OVER_BUDGET, "the memory budget of %s cannot be met; one of %s can",
                describe_bytes(budget).text, describe_bytes(minimum).text);
}

static bool exceeds(const plan_set *set, const plan *plan, int64_t allowance)
{
    return plan->timeline && plan->timeline->arena_bytes * plan_copies(set, plan) > allowance;
}

snug_status plan_require(plan_set *set, const signature *signature, const snug_array *wanted, int32_t wanted_count,
                         int64_t staged_samples, plan **out_plan)
{
    TRY(plan_find(set, signature, wanted, wanted_count, out_plan));
    plan *plan = *out_plan;
    const staging_need before = set->staging;
    set->staging.slot_bytes = LARGER(before.slot_bytes, slot_bytes_for(plan->needs, staged_samples));
    const fetching fetched_before = set->fetching;
    int64_t allowance = set->budget - plan_set_held_bytes(set);
    snug_status status = plan->timeline && !exceeds(set, plan, allowance) ? SNUG_OK : plan_schedule(set, plan);
    /* An evaluation during training is halved instead, so that it does not slow the steps. */
    if (!status && exceeds(set, plan, allowance) && (!set->trains || signature->mode < MODE_GRADIENTS))
        plan_set_leave_room(set, plan->plain_arena_bytes * plan_copies(set, plan));
    const bool moved = set->fetching.bytes != fetched_before.bytes;
    set->fetching = moved ? set->fetching : fetched_before;
    allowance = set->budget - plan_set_held_bytes(set);
    if (moved)
        status = plan_schedule(set, plan);
    if (!status && exceeds(set, plan, allowance))
        status = refuse_budget(set->pool.context, set->budget,
                               set->budget - allowance + plan->timeline->arena_bytes * plan_copies(set, plan));
    if (status) {
        set->staging = before;
        set->fetching = fetched_before;
    }
    for (int32_t i = set->plans.count - 1; i >= 0; i--) {
        const struct plan *known = set->plans.items[i];
        if (known == plan ? status != SNUG_OK : !status && (moved || exceeds(set, known, allowance)))
            drop_plan(set, i);
    }
    return status;
}
