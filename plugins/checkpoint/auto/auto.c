#include "checkpoint/shared/strategies.h"

static void search(planner *plan)
{
    if (plan->problem->budget == SNUG_NO_BUDGET)
        return;
    search_speed(plan);
    search_memory(plan);
    search_genetic(plan, (evolution){DEFAULT_TRIES, DEFAULT_ITERATIONS, DEFAULT_POOL, DEFAULT_SEED});
    search_recursive(plan);
}

CHECKPOINT_PLUGIN("auto", "the least time that meets the budget", NULL, search)
