#include "profile.h"

enum { PARTS = 64 };

bool profile_open(profile *memory, planner *plan, int32_t slot_count)
{
    *memory = (profile){.leaf_count = slot_count / SLOTS_PER_LEAF};
    memory->changes = PLANNER_ARRAY(plan, int64_t, slot_count);
    memory->nodes = PLANNER_ARRAY(plan, stretch, 2 * memory->leaf_count);
    memory->is_stale = PLANNER_ARRAY(plan, bool, 2 * memory->leaf_count);
    memory->stale = PLANNER_ARRAY(plan, int32_t, 2 * memory->leaf_count);
    memory->former = PLANNER_ARRAY(plan, stretch, 2 * memory->leaf_count);
    return !plan->status;
}

static stretch sum_leaf(const int64_t *changes)
{
    stretch sum = {changes[0], changes[0]};
    for (int32_t slot = 1; slot < SLOTS_PER_LEAF; slot++) {
        sum.change += changes[slot];
        sum.peak = snug_max(sum.peak, sum.change);
    }
    return sum;
}

void profile_refresh(profile *memory)
{
    stretch *nodes = memory->nodes;
    int32_t *stale = memory->stale;
    int32_t count = memory->stale_count;
    /* A queue that starts with leaves alone reaches each node after both its children. */
    for (int32_t i = 0; i < count; i++) {
        const int32_t node = stale[i];
        memory->former[i] = nodes[node];
        if (node >= memory->leaf_count) {
            nodes[node] = sum_leaf(&memory->changes[(node - memory->leaf_count) * SLOTS_PER_LEAF]);
        } else {
            const stretch left = nodes[2 * node], right = nodes[2 * node + 1];
            nodes[node] = (stretch){left.change + right.change, snug_max(left.peak, left.change + right.peak)};
        }
        stale[count] = node / 2;
        count += node > 1 && !memory->is_stale[node / 2];
        memory->is_stale[node / 2] = true;
    }
    memory->stale_count = memory->refreshed_count = count;
}

void profile_settle(profile *memory, bool keep)
{
    for (int32_t i = 0; i < memory->stale_count; i++)
        memory->is_stale[memory->stale[i]] = false;
    for (int32_t i = 0; !keep && i < memory->refreshed_count; i++)
        memory->nodes[memory->stale[i]] = memory->former[i];
    memory->stale_count = memory->refreshed_count = 0;
}

int64_t profile_excess(const profile *memory, int64_t limit)
{
    if (profile_peak(memory) <= limit)
        return 0;
    const int32_t parts = (int32_t)snug_min(PARTS, memory->leaf_count);
    int64_t excess = 0, level = -limit;
    for (const stretch *part = &memory->nodes[parts]; part < &memory->nodes[2 * parts]; part++) {
        excess += snug_max(level + part->peak, 0);
        level += part->change;
    }
    return excess;
}
