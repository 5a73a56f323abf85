#include "run/workspace.h"

#include "state/weights.h"

void workspace_release(workspace *workspace)
{
    device_release(workspace->device, &workspace->memory);
    device_close_store(workspace->device, &workspace->store);
    heap_release(workspace->ranks->context, workspace->relayed, workspace->size.relayed_bytes);
    *workspace =
        (struct workspace){workspace->device, workspace->ranks, .events = workspace->events, workspace->loading_ms};
}

snug_status workspace_fit(workspace *workspace, const plan_set *set, int64_t arena_bytes)
{
    device *device = workspace->device;
    workspace_sizes size = {set->flights, arena_bytes, set->fetching.ring_bytes,
                            .inbox_bytes = plan_set_inbox_bytes(set)};
    int32_t events = workspace->events;
    FOR_EACH (plan, set->plans) {
        const program *program = &plan->program;
        if (!plan->timeline)
            continue;
        size.flight_bytes = MAX(size.flight_bytes, plan_copies(set, plan) > 1 ? plan->timeline->arena_bytes : 0);
        size.store_bytes = MAX(size.store_bytes, plan->timeline->store_bytes);
        events = MAX(events, plan->timeline->events);
        const launch *pause = plan->timeline->pause;
        const int64_t relayed =
            program->received.count + program->results.count + (pause ? pause->task->output_count : 0);
        if (set->model->ranks->sizes[SNUG_GROUP_PIPELINE] > 1)
            size.relayed_bytes = MAX(size.relayed_bytes, 2 * relayed * (int64_t)sizeof(snug_exchange));
    }
    if (memcmp(&size, &workspace->size, sizeof size) != 0)
        workspace_release(workspace);
    workspace->size = size;
    const int64_t before_ring = size.flights * size.inbox_bytes + size.arena_bytes;
    if (!workspace->memory)
        TRY(annotate(set->pool.context, device_allocate(device, before_ring + size.ring_bytes, &workspace->memory),
                     "the step needs more memory than there is, so set a lower memory.budget"));
    workspace->ring = workspace->memory + before_ring;
    if (size.store_bytes && !workspace->store)
        TRY(DEVICE_CALL(device, open_store, set->config->settings.offload_dir, size.flights * size.store_bytes,
                        &workspace->store));
    if (size.relayed_bytes && !workspace->relayed)
        NEED(workspace->relayed = heap_allocate(set->pool.context, size.relayed_bytes));
    if (events > workspace->events)
        TRY(DEVICE_CALL(device, reserve_events, events));
    workspace->events = events;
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

/* Fresh pages are slow to touch, and untouched ones cost nothing. So an arena that must grow takes room to spare. */
static int64_t choose_arena_bytes(const workspace *workspace, const plan_set *set)
{
    const int64_t needed = plan_set_arena_bytes(set), held = workspace->size.arena_bytes;
    if (!held || !set->trains || !set->device->info.host_memory || set->pool.context->config.allocate)
        return needed;
    const int64_t allowance = set->budget - plan_set_held_bytes(set),
                  roomy = needed + MIN(needed / 2, INT64_C(2) << 30);
    return needed <= held && held <= allowance ? held : MAX(needed, MIN(roomy, allowance) & -STORE_ALIGNMENT);
}

snug_status workspace_prepare(workspace *workspace, plan_set *set, plan *plan)
{
    const int64_t arena_bytes = choose_arena_bytes(workspace, set);
    /* What shrinks goes first, so that the budget holds throughout. */
    if (arena_bytes != workspace->size.arena_bytes || set->fetching.ring_bytes != workspace->size.ring_bytes)
        workspace_release(workspace);
    const double start = now_ms();
    TRY(weights_load_first(set->model, set->device, set->config));
    if (plan || set->trains)
        TRY(fetching_place(&set->fetching, set->model, set->device, set->config->settings.offload_dir));
    workspace->loading_ms = workspace->loading_ms > 0 ? workspace->loading_ms : now_ms() - start;
    TRY(states_allocate(&set->states, set->device, set->config->settings.offload_dir));
    FOR_EACH (state, set->states.all) {
        if (!state->at.ready && state->spec.fill != 0)
            TRY(state_fill(set->device, state, state->spec.fill));
        state->at.ready = true;
    }
    if (!plan)
        return SNUG_OK;
    TRY(workspace_fit(workspace, set, arena_bytes));
    return plan_prepare(plan);
}
