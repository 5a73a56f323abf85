/* The searches of `auto`. */
#ifndef AUTO_SEARCH_H
#define AUTO_SEARCH_H

#include "checkpoint/shared/remake.h"

/* No search goes past this multiple of the listed order's time. */
#define MOST_SLOWDOWN 4.0

/* Improves the best schedule, which has no transfers, by simulated annealing. `heat` is the starting temperature as a
 * share of a task's mean time. */
void anneal(planner *plan, int64_t moves, double heat, uint64_t seed);

/* How the greedy pass chooses what to drop. */
typedef struct eviction_rule {
    int64_t limit;
    double neighbours;     /* the weight of the dropped tasks around a buffer, beside its own time */
    bool root_of_distance; /* the wait until the next read counts by its square root, not in full */
    double transfers;      /* the weight of a transfer's time; 0 forbids transfers */
    /* If not 0, the dropped tasks around a buffer count in full once their outputs would overflow this share of the
     * memory that will be free when they run again. */
    double fill;
} eviction_rule;

/* Runs through the listed order and drops buffers whenever memory runs out. Leaves its schedule in `trial`, which is
 * full if it gave up, and returns the work done. */
int64_t evict_greedily(planner *plan, eviction_rule rule);

/* Starts the trial's stores early and its loads ahead of their readers, as far as memory allows, and submits it. */
score submit_with_transfers(planner *plan);

#endif
