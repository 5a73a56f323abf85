#include "run/workspace.h"

#include "state/weights.h"

void workspace_release(workspace *workspace)
{
    device_release(workspace->device, &workspace->memory);
    device_close_store(workspace->device, &workspace->store);
    heap_release(workspace->ranks->context, workspace->relayed,
                 workspace->relayed_capacity * (int64_t)sizeof(snug_exchange));
    *workspace = (struct workspace){workspace->device, workspace->ranks, .events = workspace->events};
}

static workspace needs_of(const plan_set *set)
{
    workspace needed = {.arena_bytes = plan_set_arena_bytes(set),
                        .inbox_bytes = plan_set_inbox_bytes(set),
                        .flights = set->flights,
                        .ring_bytes = set->fetching.ring_bytes};
    FOR_EACH (plan, set->plans) {
        const program *program = &plan->program;
        if (!plan->timeline)
            continue;
        needed.flight_bytes = MAX(needed.flight_bytes, plan_copies(set, plan) > 1 ? plan->timeline->arena_bytes : 0);
        needed.store_bytes = MAX(needed.store_bytes, plan->timeline->store_bytes);
        needed.events = MAX(needed.events, plan->timeline->events);
        const int32_t relayed =
            program->received.count + program->results.count + (program->pause ? program->pause->output_count : 0);
        if (set->model->ranks->sizes[SNUG_GROUP_PIPELINE] > 1)
            needed.relayed_capacity = MAX(needed.relayed_capacity, 2 * relayed);
    }
    return needed;
}

snug_status workspace_fit(workspace *workspace, const plan_set *set)
{
    device *device = workspace->device;
    const struct workspace needed = needs_of(set);
    if (needed.arena_bytes != workspace->arena_bytes || needed.store_bytes != workspace->store_bytes ||
        needed.inbox_bytes != workspace->inbox_bytes || needed.flights != workspace->flights ||
        needed.ring_bytes != workspace->ring_bytes || needed.relayed_capacity > workspace->relayed_capacity)
        workspace_release(workspace);
    const int64_t before_ring = needed.flights * needed.inbox_bytes + needed.arena_bytes;
    if (!workspace->memory)
        TRY(annotate(set->pool.context, device_allocate(device, before_ring + needed.ring_bytes, &workspace->memory),
                     "the step needs more memory than there is, so set a lower memory.budget"));
    workspace->ring = workspace->memory + before_ring;
    workspace->ring_bytes = needed.ring_bytes;
    workspace->arena_bytes = needed.arena_bytes;
    workspace->inbox_bytes = needed.inbox_bytes;
    workspace->flight_bytes = needed.flight_bytes;
    workspace->flights = needed.flights;
    if (needed.store_bytes && !workspace->store)
        TRY(DEVICE_CALL(device, open_store, set->config->settings.offload_dir, needed.flights * needed.store_bytes,
                        &workspace->store));
    workspace->store_bytes = needed.store_bytes;
    if (needed.relayed_capacity && !workspace->relayed) {
        NEED(workspace->relayed =
                 heap_allocate(set->pool.context, needed.relayed_capacity * (int64_t)sizeof(snug_exchange)));
        workspace->relayed_capacity = needed.relayed_capacity;
    }
    if (needed.events > workspace->events)
        TRY(DEVICE_CALL(device, reserve_events, needed.events));
    workspace->events = MAX(needed.events, workspace->events);
    return SNUG_OK;
}

snug_status plan_prepare(plan *plan)
{
    for (int32_t i = 0; !plan->prepared && i < plan->program.tasks.count; i++) {
        task *task = plan->program.tasks.items[i];
        TRY(poll_cancel(plan->pool.context));
        if (task->choice.prepare && task_has_work(task))
            TRY(task_blame(task, task->choice.prepare(&task->kernels->host, task->choice.prepared)));
        task->choice.prepare = NULL;
    }
    plan->prepared = true;
    return SNUG_OK;
}

snug_status workspace_prepare(workspace *workspace, plan_set *set, plan *plan)
{
    /* What shrinks goes first, so that the budget holds throughout. */
    if (plan_set_arena_bytes(set) != workspace->arena_bytes || set->fetching.ring_bytes != workspace->ring_bytes)
        workspace_release(workspace);
    TRY(weights_load_first(set->model, set->device, set->config));
    if (plan || set->trains)
        TRY(fetching_place(&set->fetching, set->model, set->device, set->config->settings.offload_dir));
    TRY(states_allocate(&set->states, set->device, set->config->settings.offload_dir));
    FOR_EACH (state, set->states.all) {
        if (!state->at.ready && state->spec.fill != 0)
            TRY(state_fill(set->device, state, state->spec.fill));
        state->at.ready = true;
    }
    if (!plan)
        return SNUG_OK;
    TRY(workspace_fit(workspace, set));
    return plan_prepare(plan);
}
