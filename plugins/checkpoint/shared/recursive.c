/* Recursive checkpointing, in O(log n) memory: whenever tasks run, keep only the cuts at 1/2, 3/4, 7/8... of the way
 * through them. */
#include "checkpoint/shared/segments.h"
#include "checkpoint/shared/strategies.h"

typedef struct halving {
    segmenter cutter;
    int64_t leaf_bytes; /* a stretch that saves no more than this is kept whole */
} halving;

static void keep_halves(recomputer *recompute, void *argument)
{
    (void)recompute;
    halving *state = argument;
    cuts *places = &state->cutter.cuts;
    boundaries *chosen = &state->cutter.chosen;
    cuts_survey(places);
    chosen->count = 0;
    for (int32_t start = 0; start + 1 < places->count;) {
        const int64_t before = places->saved[start], rest = places->saved[places->count] - before;
        if (rest <= state->leaf_bytes)
            break;
        const int64_t first = snug_max(cuts_find(places, before + rest / 3), start) + 1;
        const int64_t last = snug_min(snug_max(cuts_find(places, before + rest / 5 * 3), first), places->count - 1);
        start = chosen->places[chosen->count++] = cuts_smallest(places, (int32_t)first, (int32_t)last);
    }
    cuts_keep(places, chosen->places, chosen->count);
}

void search_recursive(planner *plan)
{
    halving state;
    if (!segmenter_open(&state.cutter, plan))
        return;
    const int64_t least = state.cutter.cuts.largest / 2;
    state.leaf_bytes = state.cutter.cuts.saved[plan->forward_end];
    while (state.leaf_bytes > least && planner_continues(plan)) {
        state.leaf_bytes = state.leaf_bytes / 3 * 2;
        keep_halves(&state.cutter.recompute, &state);
        if (planner_fits(plan, recomputer_submit(&state.cutter.recompute, keep_halves, &state)))
            return;
    }
}
