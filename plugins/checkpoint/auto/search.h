/* The searches of `auto`. */
#ifndef AUTO_SEARCH_H
#define AUTO_SEARCH_H

#include "checkpoint/shared/recompute.h"

/* No search goes past this multiple of the baseline's time. */
#define MAX_SLOWDOWN 4.0

/* Improves the best schedule, which has no transfers, by simulated annealing. `start_temperature` is the starting
 * temperature as a share of a task's mean time. */
void anneal(planner *plan, int64_t moves, double start_temperature, uint64_t seed);

/* How the greedy pass chooses what to evict. */
typedef struct eviction_rule {
    int64_t limit;
    double neighbours;     /* the weight of a buffer's evicted neighbourhood, beside its own time */
    bool root_of_distance; /* the wait until the next read counts by its square root, not in full */
    double transfers;      /* the weight of a transfer's time; 0 forbids transfers */
    /* If not 0, a buffer's evicted neighbourhood counts in full once its outputs would overflow this share of the
     * memory that will be free when it is recomputed. */
    double fill;
} eviction_rule;

/* Runs through the baseline and evicts buffers whenever memory runs out. Leaves its schedule in `trial`, which is
 * full if it gave up, and returns the work done. */
int64_t evict_greedily(planner *plan, eviction_rule rule);

/* Starts the trial's stores early and its loads ahead of their readers, as far as memory allows, and submits it. */
score submit_with_transfers(planner *plan);

/* Offers a schedule that `search` finds once the gradients that wait for the update are offloaded. */
void offload_gradients(planner *plan, search_fn *search);

#endif
