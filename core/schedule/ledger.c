#include "schedule/ledger.h"

int64_t plan_set_inbox_bytes(const plan_set *set)
{
    int64_t bytes = 0;
    FOR_EACH (plan, set->plans)
        bytes = MAX(bytes, plan->program.inbox_bytes);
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

int64_t plan_set_plan_bytes(const plan_set *set)
{
    /* A state and, while a snapshot is loaded, its entry in that: each with a name, a place in a map, and padding. */
    const int64_t record = sizeof(state) + 256 + sizeof(stored_tensor) + 256;
    int64_t bytes = record * (set->model->states.all.count + set->states.all.count), graph = 0;
    FOR_EACH (plan, set->plans) {
        bytes += plan->own_bytes;
        graph = MAX(graph, plan->graph_bytes);
    }
    return set->config->plans_count ? MAX(bytes + graph - FREE_PLAN_BYTES, 0) : 0;
}

int64_t plan_set_held_bytes(const plan_set *set)
{
    return plan_set_weight_bytes(set) + states_resident_bytes(&set->states, set->device) +
           set->staging.slot_bytes * set->staging.slots + *set->data_bytes + plan_set_plan_bytes(set) +
           set->flights * plan_set_inbox_bytes(set);
}

int64_t plan_set_arena_bytes(const plan_set *set)
{
    int64_t bytes = 0;
    FOR_EACH (plan, set->plans)
        bytes = MAX(bytes, plan->timeline ? plan->timeline->arena_bytes * plan_copies(set, plan) : 0);
    return bytes;
}

int64_t plan_set_peak_bytes(const plan_set *set)
{
    return plan_set_held_bytes(set) + plan_set_arena_bytes(set);
}

double plan_runs(const plan_set *set, const plan *plan)
{
    return plan == set->plans.items[0] ? (double)largest_share(set, set->batch) / (double)set->micro_batch
                                       : plan->signature.mode == MODE_UPDATE;
}

double plan_set_step_seconds(const plan_set *set, bool plain)
{
    double seconds = 0;
    FOR_EACH (plan, set->plans)
        seconds += plan_runs(set, plan) * (plain ? plan->plain_seconds : plan->timeline->seconds);
    return seconds;
}

double plan_set_extra_time(const plan_set *set)
{
    return plan_set_step_seconds(set, false) / set->unconstrained_seconds - 1;
}

int64_t slot_bytes_for(const field_need *needs, int64_t samples)
{
    int64_t bytes = align_up(samples * (int64_t)sizeof(int64_t), HOST_ALIGNMENT);
    for (int32_t i = 0; i < MAX_FIELDS; i++)
        if (needs[i].type.dtype)
            bytes += align_up(snug_type_bytes(&needs[i].type) / needs[i].type.shape[0] * samples, HOST_ALIGNMENT);
    return bytes;
}

snug_status refuse_budget(context *context, int64_t budget, int64_t minimum)
{
    context->fault.minimum_bytes = minimum;
    return FAIL(context, SNUG_OVER_BUDGET, "the memory budget of %s cannot be met; one of %s can",
                describe_bytes(budget).text, describe_bytes(minimum).text);
}
