#include "checkpoint/shared/strategies.h"

static const snug_option options[] = {TRIES_OPTION, {0}};

static void search(planner *plan)
{
    plan->weigh_activations = plan->problem->budget == SNUG_NO_BUDGET;
    search_sqrt(plan, (int32_t)snug_attr_int(plan->host->options, "tries"));
}

CHECKPOINT_PLUGIN("sqrt", "recomputes segments of about equal bytes, whose size it finds on a grid", options, search)
