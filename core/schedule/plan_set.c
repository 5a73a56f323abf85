#include "schedule/plan_set.h"

#include "compile/build.h"
#include "compile/lower.h"
#include "plugin/offer.h"
#include "schedule/ledger.h"
#include "state/weights.h"

enum { PLANS_OF_A_STEP = 5, FEW_PLANS = 64, MAX_PLANS = 1024, SMALL_PLANS_BYTES = 256 << 20 };
enum { MAX_TIGHTENINGS = 6, EXPECTED_WASTE_SHARE = 500 };

static void plan_destroy(plan *plan)
{
    FOR_EACH (task, plan->program.tasks)
        choice_release(task->kernels, &task->choice);
    timeline_destroy(&plan->timeline);
    pool_release(&plan->pool);
}

static void drop_plan(plan_set *set, int32_t index)
{
    plan **plans = set->plans.items;
    plan_destroy(plans[index]);
    memmove(&plans[index], &plans[index + 1], (size_t)(--set->plans.count - index) * sizeof(plan *));
}

void plan_set_evict(plan_set *set)
{
    int32_t oldest = 0;
    for (int32_t i = 0; i < set->plans.count; i++)
        oldest = set->plans.items[i]->last_used < set->plans.items[oldest]->last_used ? i : oldest;
    drop_plan(set, oldest);
}

static snug_status compile(plan *plan, const step_request *request, const device *device)
{
    step_graph step;
    snug_status status = step_graph_build(&step, request, false);
    if (!status)
        status = lower(&step, device, &plan->program);
    memcpy(plan->needs, step.needs, sizeof plan->needs);
    plan->unsplittable = step.unsplittable;
    plan->mixing = step.mixing;
    plan->checked_count = step.checked.count;
    plan->checked =
        status ? NULL : pool_copy(&plan->pool, step.checked.items, step.checked.count * (int64_t)sizeof(state *));
    plan->graph_bytes = step.graph.pool.total;
    pool_release(&step.graph.pool);
    TRY(status);
    NEED(plan->checked);

    ON_EXIT(timeline_destroy) timeline *plain = NULL;
    TRY(timeline_create(&plan->program, NULL, SNUG_NO_BUDGET, &(fetching){0}, &plain));
    plan->plain_arena_bytes = plain->arena_bytes;
    plan->plain_seconds = plain->seconds;
    plan->program.inbox_bytes += plan->program.reads_results ? align_up(plain->arena_bytes, device->info.alignment) : 0;
    plan->own_bytes = plan->pool.total + plain->pool.total;
    return SNUG_OK;
}

static snug_status find_or_compile(plan_set *set, const step_request *request, plan **out)
{
    FOR_EACH (known, set->plans) {
        if (SAME_SIGNATURE(&known->signature, request->signature)) {
            *out = known;
            return SNUG_OK;
        }
    }
    if (set->plans.count >= FEW_PLANS &&
        set->plans.count >= MIN(MAX_PLANS, SMALL_PLANS_BYTES / set->plans.items[0]->own_bytes))
        plan_set_evict(set);

    plan *added = pool_create_owner(set->pool.context, sizeof *added);
    NEED(added);
    *added = (plan){added->pool, *request->signature, .model = set->model, .program.pool = &added->pool};
    added->signature.wanted_count = 0; /* the arrays are only lent */
    snug_status status = compile(added, request, set->device);
    if (!status)
        status = LIST_PUSH(&set->pool, set->plans, added);
    if (status)
        plan_destroy(added);
    *out = status ? NULL : added;
    return status;
}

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

void plan_set_destroy(plan_set **owner)
{
    plan_set *set = *owner;
    *owner = NULL;
    if (!set)
        return;
    FOR_EACH (plan, set->plans)
        plan_destroy(plan);
    states_release(&set->states, set->device);
    pool_release(&set->pool);
}

static void widen_ring(fetching *fetching, const program *program)
{
    FOR_EACH (task, program->tasks)
        fetching->ring_bytes = MAX(fetching->ring_bytes, ring_room_for_task(fetching, task));
}

static int64_t widest_whole_weight(const plan_set *set)
{
    int64_t bytes = 0;
    FOR_EACH (plan, set->plans)
        FOR_EACH (task, plan->program.tasks)
            for (int32_t i = 0; i < task->input_count; i++)
                if (whole_state(task, i) && whole_state(task, i)->owner)
                    bytes = MAX(bytes, state_bytes(whole_state(task, i)));
    return bytes;
}

void plan_set_leave_room(plan_set *set, int64_t room, double ring_share)
{
    const device *device = set->device;
    const bool able = device_has_stores(device);
    const fetching allowed = {able && device->table->read_file,
                              able && (set->config->settings.offload_dir || !device->info.host_memory),
                              weights_may_offload(set->model, device, set->config) &&
                                  (!set->trains || set->levers.offload == OFFLOAD_WEIGHTS),
                              .widest = widest_whole_weight(set)};
    set->fetching = (fetching){0};
    const int64_t excess = plan_set_held_bytes(set) - set->budget;
    set->fetching = fetching_choose(allowed, set->model, device, excess, room, ring_share);
    FOR_EACH (plan, set->plans)
        widen_ring(&set->fetching, &plan->program);
}

signature closing_signature(const plan_set *set, const signature *fields, int64_t samples)
{
    signature out = signature_for(fields, MODE_ACCUMULATE, samples);
    FOR_EACH (state, set->model->states.all)
        out.variant = state->route.comm_dtype ? VARIANT_TO_COMM_BUFFERS : out.variant;
    return out;
}

signature update_signature(const plan_set *set)
{
    signature out = {.mode = MODE_UPDATE};
    FOR_EACH (state, set->states.all)
        out.variant += (state->purpose != STATE_LASTING) && state->purpose != STATE_SHARD;
    return out;
}

snug_status plan_find(plan_set *set, signature signature, plan **out)
{
    const step_request request = {set->model,        set->config,           &set->states,  &signature,
                                  set->cache_length, .levers = set->levers, set->one_round};
    TRY(find_or_compile(set, &request, out));
    (*out)->last_used = ++set->clock;
    set->exchange_groups |= signature.mode == MODE_ACCUMULATE ? (*out)->program.exchange_groups : 0;
    if (signature.mode == MODE_ACCUMULATE || signature.mode == MODE_EVALUATE) {
        /* Ranks may be given different shapes, and must still make the same exchanges. */
        uint64_t *order = &set->background_orders[signature.mode == MODE_EVALUATE];
        *order = *order ? *order : (*out)->program.background_order + 1;
        REFUSE_KEY_IF(
            *order != (*out)->program.background_order + 1, &set->config->manifest, "parallel.data.shard",
            "the order in which the model uses its weights depends on the shape of the batch; use \"optimizer\"");
    }
    if (!(*out)->timeline)
        widen_ring(&set->fetching, &(*out)->program);
    return SNUG_OK;
}

static snug_status try_strategy(const plan_set *set, plan *plan, instance *strategy, int64_t target)
{
    TRY(timeline_create(&plan->program, strategy, target, &set->fetching, &plan->timeline));
    return plan->timeline ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

/* A timeline that is smaller than the last resort was luck: its peak might not be met as a budget. Only `fit` names
 * its peak, so later shapes are spared this second search. */
static snug_status keep_if_repeatable(const plan_set *set, plan *plan)
{
    timeline *found = plan->timeline;
    if (set->peak_bytes || found->arena_bytes >= plan->plain_arena_bytes)
        return SNUG_OK;
    plan->timeline = NULL;
    const snug_status status = try_strategy(set, plan, set->config->checkpoint, 0);
    const bool keep = !status && plan->timeline->arena_bytes <= found->arena_bytes;
    timeline_destroy(keep ? &plan->timeline : &found);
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
            return keep_if_repeatable(set, plan);
        if (live > target && (live >= previous || live > target + target / 4))
            break;
        previous = live;
        target = MIN(target, live) - (excess << round);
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

static bool exceeds(const plan_set *set, const plan *plan, int64_t allowance)
{
    return plan->timeline && plan->timeline->arena_bytes * plan_copies(set, plan) > allowance;
}

snug_status plan_require(plan_set *set, signature signature, int64_t staged_samples, plan **out)
{
    TRY(plan_find(set, signature, out));
    plan *plan = *out;
    const staging_need before = set->staging;
    set->staging.slot_bytes = MAX(before.slot_bytes, slot_bytes_for(plan->needs, staged_samples));
    while (!plan->timeline && set->plans.count > PLANS_OF_A_STEP && plan_set_plan_bytes(set) > 0 &&
           plan_set_held_bytes(set) + MAX(plan_set_arena_bytes(set), plan->plain_arena_bytes) > set->budget)
        plan_set_evict(set);
    const fetching fetched_before = set->fetching;
    int64_t allowance = set->budget - plan_set_held_bytes(set);
    snug_status status = plan->timeline && !exceeds(set, plan, allowance) ? SNUG_OK : plan_schedule(set, plan);
    /* An evaluation during training is halved instead, so that it does not slow the steps. */
    if (!status && exceeds(set, plan, allowance) && (!set->trains || signature.mode < MODE_GRADIENTS))
        plan_set_leave_room(set, plan->plain_arena_bytes * plan_copies(set, plan), 0);
    const bool moved =
        set->fetching.bytes != fetched_before.bytes || set->fetching.ring_bytes < fetched_before.ring_bytes;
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
