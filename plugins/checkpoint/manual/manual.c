#include "checkpoint/shared/recompute.h"
#include "common/text.h"

static const snug_option options[] = {
    SNUG_OPTION("keep", STRINGS, NULL, .help = "patterns over the names of the tasks whose outputs are kept",
                .flags = SNUG_OPTION_REQUIRED),
    {0},
};

static void check_patterns(planner *plan, const snug_attr *patterns)
{
    const char *const *items = patterns->data;
    for (int32_t i = 0; i < patterns->count && !plan->status; i++) {
        int32_t task = 0;
        while (task < plan->task_count && !snug_pattern_matches(items[i], plan->tasks[task].name))
            task++;
        if (task == plan->task_count)
            plan->status = plan->host->fail(plan->host, SNUG_BAD_INPUT,
                                            "checkpoint.keep: \"%s\" matches no task. Tasks have names such as \"%s\", "
                                            "and `snug plan --tasks` lists them",
                                            items[i], plan->tasks[plan->forward_end / 2].name);
    }
}

/* Returns the place after the last task that is named. */
static int32_t keep_named(recomputer *recompute, const snug_attr *patterns)
{
    int32_t end = 0;
    for (int32_t index = 0; index < recompute->plan->forward_end; index++) {
        const snug_task *task = &recompute->plan->tasks[index];
        if (!snug_patterns_select(patterns, task->name))
            continue;
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
            recompute->kept[output] = true;
        end = index + 1;
    }
    return end;
}

static void search(planner *plan)
{
    const snug_attr *patterns = snug_attr_get(plan->host->options, "keep");
    check_patterns(plan, patterns);
    recomputer recompute;
    if (!recomputer_open(&recompute, plan))
        return;
    plan->goal = 0; /* the user's choice holds even where the budget has room for more */
    const int32_t end = keep_named(&recompute, patterns);
    recomputer_submit(&recompute, NULL, NULL);
    /* What follows the last kept tensor is needed at once, so dropping it may gain nothing. */
    keep_named(&recompute, patterns);
    recomputer_keep_from(&recompute, end);
    recomputer_submit(&recompute, NULL, NULL);
    if (plan->best.count == plan->task_count)
        plan->host->log(plan->host, SNUG_LOG_NOTE,
                        "checkpoint.keep would not lower the peak, so nothing is recomputed");
}

CHECKPOINT_PLUGIN("manual", "keeps the outputs of the tasks that are named, and recomputes the rest", options, search)
