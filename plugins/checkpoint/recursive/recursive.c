#include "checkpoint/shared/strategies.h"

static void search(planner *plan)
{
    plan->weigh_activations = plan->problem->budget == SNUG_NO_BUDGET;
    search_recursive(plan);
}

CHECKPOINT_PLUGIN("recursive", "holds O(log n) activations by nested recomputation", NULL, search)
