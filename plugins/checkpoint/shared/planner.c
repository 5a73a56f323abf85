#include "checkpoint/shared/planner.h"

/* Nested recomputation runs a task about log2(n) / 2 times; far more than that is never worth having. */
enum { MAX_RUNS_PER_TASK = 12 };

struct scratch {
    struct scratch *previous;
    max_align_t items[];
};

void *planner_allocate(planner *plan, int64_t count, size_t item_bytes)
{
    if (plan->status)
        return NULL;
    struct scratch *block = plan->host->allocate(plan->host, (int64_t)sizeof *block + count * (int64_t)item_bytes);
    if (!block) {
        plan->status = SNUG_OUT_OF_MEMORY;
        return NULL;
    }
    block->previous = plan->scratch;
    plan->scratch = block;
    return block->items;
}

void planner_release(planner *plan, const struct scratch *mark)
{
    while (plan->scratch != mark) {
        struct scratch *block = plan->scratch;
        plan->scratch = block->previous;
        plan->host->release(plan->host, block);
    }
}

bool planner_continues(planner *plan)
{
    if (!plan->status)
        plan->status = plan->host->poll_cancel(plan->host);
    return !plan->status;
}

bool planner_fits(const planner *plan, score candidate)
{
    return candidate.peak <= plan->goal;
}

bool planner_is_done(const planner *plan)
{
    return planner_fits(plan, plan->best.score) && plan->best.score.seconds <= plan->baseline.seconds * (1 + 1e-9);
}

static int64_t rank_by_memory(const planner *plan, score candidate)
{
    if (!plan->weigh_activations)
        return snug_max(candidate.peak, plan->goal);
    return candidate.peak + (candidate.peak > plan->baseline.peak ? candidate.peak : candidate.activation_peak);
}

bool planner_prefers(const planner *plan, score candidate, score other)
{
    const int64_t mine = rank_by_memory(plan, candidate), theirs = rank_by_memory(plan, other);
    if (mine != theirs)
        return mine < theirs;
    /* Sums in another order differ in their last bits, which is no reason to prefer one. */
    return candidate.seconds < other.seconds * (1 - 1e-12);
}

bool task_overwrites(const planner *plan, const snug_task *task, int32_t input)
{
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
        if (plan->buffers[output].reuses == input)
            return true;
    return false;
}

int64_t task_footprint(const planner *plan, const snug_task *task)
{
    int64_t bytes = task->workspace_bytes;
    for (int32_t i = 0; i < task->input_count; i++)
        if (!task_overwrites(plan, task, task->inputs[i]))
            bytes += plan->buffers[task->inputs[i]].bytes;
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
        bytes += plan->buffers[output].bytes;
    return bytes;
}

/* Liveness analysis goes from the last step to the first. This is what is live at one point of it. */
typedef struct live_bytes {
    int64_t bytes, activations;
} live_bytes;

/* Returns whether that changed anything. */
static bool set_live(planner *plan, live_bytes *live_now, int32_t buffer, bool live)
{
    if (plan->live[buffer] == live)
        return false;
    plan->live[buffer] = live;
    const int64_t change = live ? plan->buffers[buffer].bytes : -plan->buffers[buffer].bytes;
    live_now->bytes += change;
    if (plan->buffers[buffer].producer < plan->forward_end)
        live_now->activations += change;
    return true;
}

static int64_t step_back_over_task(planner *plan, live_bytes *live_now, const snug_task *task)
{
    int64_t bytes = live_now->bytes + task->workspace_bytes;
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
        if (!set_live(plan, live_now, output, false))
            bytes += plan->buffers[output].bytes;
    for (int32_t i = 0; i < task->input_count; i++)
        if (set_live(plan, live_now, task->inputs[i], true) && !task_overwrites(plan, task, task->inputs[i]))
            bytes += plan->buffers[task->inputs[i]].bytes;
    return bytes;
}

score planner_measure(planner *plan, const schedule *steps)
{
    score result = {0, 0, 0};
    live_bytes live_now = {0, 0};
    for (int32_t buffer = 0; buffer < plan->buffer_count; buffer++)
        if (plan->buffers[buffer].flags & SNUG_BUFFER_RESULT)
            set_live(plan, &live_now, buffer, true);
    for (int32_t step = steps->count - 1; step >= 0; step--) {
        const snug_action action = steps->actions[step];
        if (action.kind == SNUG_ACTION_RUN) {
            plan->profile[step] = step_back_over_task(plan, &live_now, &plan->tasks[action.index]);
            result.seconds += plan->tasks[action.index].seconds;
        } else {
            set_live(plan, &live_now, action.index, true);
            plan->profile[step] = live_now.bytes;
            set_live(plan, &live_now, action.index, action.kind != SNUG_ACTION_LOAD);
        }
        result.peak = snug_max(result.peak, plan->profile[step]);
        result.activation_peak = snug_max(result.activation_peak, live_now.activations);
    }
    return result;
}

void schedule_copy(schedule *to, const schedule *from)
{
    memcpy(to->actions, from->actions, (size_t)from->count * sizeof *from->actions);
    to->count = from->count;
    to->score = from->score;
}

void planner_offer(planner *plan, const schedule *steps)
{
    if (planner_prefers(plan, steps->score, plan->best.score))
        schedule_copy(&plan->best, steps);
}

score planner_submit(planner *plan)
{
    plan->trial.score = trial_is_full(plan) ? WORST_SCORE : planner_measure(plan, &plan->trial);
    planner_offer(plan, &plan->trial);
    return plan->trial.score;
}

/* The place that best parts forward tasks from the others, or else the one after the peak. */
static void find_forward_end(planner *plan)
{
    int32_t lead = 0, best_lead = 0;
    bool has_phases = false;
    for (int32_t task = 0; task < plan->task_count; task++) {
        has_phases |= plan->tasks[task].phase == SNUG_PHASE_BACKWARD;
        lead += plan->tasks[task].phase == SNUG_PHASE_FORWARD ? 1 : -1;
        if (lead > best_lead) {
            best_lead = lead;
            plan->forward_end = task + 1;
        }
    }
    if (has_phases)
        return;
    const int64_t peak = planner_measure(plan, &plan->best).peak;
    for (int32_t task = plan->task_count - 1; task >= 0; task--)
        if (plan->profile[task] == peak)
            plan->forward_end = task + 1;
}

static void start_from_listed_order(planner *plan)
{
    plan->best.actions = PLANNER_ARRAY(plan, snug_action, plan->capacity);
    plan->trial.actions = PLANNER_ARRAY(plan, snug_action, plan->capacity);
    plan->profile = PLANNER_ARRAY(plan, int64_t, plan->capacity);
    plan->live = PLANNER_ARRAY(plan, bool, plan->buffer_count);
    plan->last_use = PLANNER_ARRAY(plan, int32_t, plan->buffer_count);
    plan->pinned = PLANNER_ARRAY(plan, bool, plan->buffer_count);
    if (plan->status)
        return;
    for (int32_t index = 0; index < plan->task_count; index++) {
        const snug_task *task = &plan->tasks[index];
        plan->best.actions[plan->best.count++] = (snug_action){SNUG_ACTION_RUN, index};
        for (int32_t output = task->first_output; output < end_of_outputs(task); output++) {
            plan->last_use[output] = index;
            plan->pinned[output] = plan->buffers[output].flags & SNUG_BUFFER_RESULT;
        }
        for (int32_t i = 0; i < task->input_count; i++) {
            plan->last_use[task->inputs[i]] = index;
            plan->pinned[task->inputs[i]] |= task->phase == SNUG_PHASE_UPDATE;
        }
    }
    plan->update_start = plan->task_count;
    while (plan->update_start > 0 && plan->tasks[plan->update_start - 1].phase == SNUG_PHASE_UPDATE)
        plan->update_start--;
    find_forward_end(plan);
    plan->baseline = plan->best.score = planner_measure(plan, &plan->best);
    plan->negligible_bytes = plan->baseline.peak / snug_max(plan->buffer_count, 1) / 64;
}

snug_status planner_run(snug_host *host, const snug_problem *problem, search_fn *search, snug_action **out_actions,
                        int32_t *out_count)
{
    planner plan = {
        .host = host,
        .problem = problem,
        .tasks = problem->tasks,
        .buffers = problem->buffers,
        .task_count = problem->task_count,
        .buffer_count = problem->buffer_count,
        .goal = problem->budget == SNUG_NO_BUDGET ? 0 : snug_max(problem->budget, 0),
        .capacity = (int32_t)snug_min((int64_t)problem->task_count * MAX_RUNS_PER_TASK + 64, INT32_MAX),
    };
    start_from_listed_order(&plan);
    if (search && !plan.status && plan.task_count > 0)
        search(&plan);
    if (!plan.status) {
        schedule result = {.actions = host->allocate(host, (plan.best.count + 1) * (int64_t)sizeof(snug_action))};
        if (result.actions)
            schedule_copy(&result, &plan.best);
        else
            plan.status = SNUG_OUT_OF_MEMORY;
        *out_actions = result.actions;
        *out_count = result.count;
    }
    planner_release(&plan, NULL);
    return plan.status;
}
