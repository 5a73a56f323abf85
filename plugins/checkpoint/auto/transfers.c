/* Overlaps the transfers of offloading with tasks. The greedy pass stores a buffer when memory runs out, and loads
 * it when it is read. Here a store starts as soon as the buffer is made, and a load is prefetched. */
#include "search.h"

#include <math.h>
#include <stdlib.h>

/* Transfers are planned as if they took this many times as long, since their nominal rate is a rough figure. */
static const double MARGIN = 1.5;

typedef struct placed {
    int32_t before; /* the step of the old schedule that it goes before */
    int32_t rank;   /* among those that go there */
    snug_action action;
} placed;

typedef struct retimer {
    planner *plan;
    placed *steps;
    int32_t count;
    double *starts;          /* of each step, counting tasks alone */
    double *due;             /* of each load: when it should start */
    int32_t *made, *touched; /* of each buffer: the last step so far that made it, and that had to do with it */
} retimer;

static double transfer_seconds(const planner *plan, int32_t buffer)
{
    return (double)plan->buffers[buffer].bytes / plan->problem->offload_rate;
}

static int compare_places(const void *left, const void *right)
{
    const placed *a = left, *b = right;
    return a->before != b->before ? (a->before > b->before) - (a->before < b->before)
                                  : (a->rank > b->rank) - (a->rank < b->rank);
}

static void begin_pass(retimer *state)
{
    const schedule *trial = &state->plan->trial;
    state->count = 0;
    for (int32_t step = 0; step < trial->count; step++) {
        const snug_action action = trial->actions[step];
        const double seconds = action.kind == SNUG_ACTION_RUN ? state->plan->tasks[action.index].seconds : 0;
        state->starts[step + 1] = state->starts[step] + seconds;
    }
}

static void end_pass(retimer *state)
{
    qsort(state->steps, (size_t)state->count, sizeof *state->steps, compare_places);
    state->plan->trial.count = 0;
    for (int32_t i = 0; i < state->count; i++)
        trial_add(state->plan, state->steps[i].action.kind, state->steps[i].action.index);
}

static void move_before(retimer *state, int32_t step, snug_action action)
{
    state->steps[state->count] = (placed){step, state->count, action};
    state->count++;
}

static void leave_in_place(retimer *state, int32_t step)
{
    const snug_action action = state->plan->trial.actions[step];
    state->steps[state->count++] = (placed){step, INT32_MAX, action};
    if (action.kind != SNUG_ACTION_RUN) {
        state->touched[action.index] = step;
        return;
    }
    const snug_task *task = &state->plan->tasks[action.index];
    for (int32_t i = 0; i < task->input_count; i++)
        state->touched[task->inputs[i]] = step;
    for (int32_t output = task->first_output; output < end_of_outputs(task); output++)
        state->made[output] = state->touched[output] = step;
}

/* A second store of the buffer holds it until the first should be done. */
static void start_stores_early(retimer *state)
{
    const schedule *trial = &state->plan->trial;
    double queue_free = 0;
    int32_t last_start = 0;
    begin_pass(state);
    for (int32_t step = 0; step < trial->count; step++) {
        const snug_action action = trial->actions[step];
        if (action.kind != SNUG_ACTION_STORE) {
            leave_in_place(state, step);
            continue;
        }
        /* The queue works in order, so no store may get ahead of one whose memory is needed sooner. */
        last_start = (int32_t)snug_max(last_start, state->made[action.index] + 1);
        queue_free = fmax(queue_free, state->starts[last_start]) + MARGIN * transfer_seconds(state->plan, action.index);
        int32_t end = (int32_t)snug_max(last_start, state->touched[action.index] + 1);
        while (end < step && state->starts[end] < queue_free)
            end++;
        move_before(state, last_start, action);
        if (end > last_start)
            move_before(state, end, action);
    }
    end_pass(state);
}

static void prefetch_loads(retimer *state)
{
    planner *plan = state->plan;
    const schedule *trial = &plan->trial;
    const int64_t limit = snug_max(plan->goal, planner_measure(plan, trial).peak);
    begin_pass(state);
    double due = INFINITY;
    for (int32_t step = trial->count - 1; step >= 0; step--)
        if (trial->actions[step].kind == SNUG_ACTION_LOAD)
            due = state->due[step] =
                fmin(due, state->starts[step]) - MARGIN * transfer_seconds(plan, trial->actions[step].index);
    for (int32_t step = 0, last_start = 0; step < trial->count; step++) {
        const snug_action action = trial->actions[step];
        if (action.kind != SNUG_ACTION_LOAD) {
            leave_in_place(state, step);
            continue;
        }
        const int64_t bytes = plan->buffers[action.index].bytes;
        const int64_t earliest = snug_max(last_start, state->touched[action.index] + 1);
        int32_t start = step;
        while (start > earliest && state->starts[start] > state->due[step] && plan->profile[start - 1] + bytes <= limit)
            plan->profile[--start] += bytes;
        move_before(state, last_start = start, action);
    }
    end_pass(state);
}

/* The time of the step, with tasks on one queue and transfers on another. */
static double time_both_queues(planner *plan)
{
    double *ready = PLANNER_ARRAY(plan, double, plan->buffer_count); /* when each buffer's load ends */
    double *stored = PLANNER_ARRAY(plan, double, plan->buffer_count);
    int32_t *last_store = PLANNER_ARRAY(plan, int32_t, plan->buffer_count);
    if (plan->status)
        return 0;
    const schedule *trial = &plan->trial;
    for (int32_t step = 0; step < trial->count; step++)
        if (trial->actions[step].kind == SNUG_ACTION_STORE)
            last_store[trial->actions[step].index] = step;
    double now = 0, queue_free = 0;
    for (int32_t step = 0; step < trial->count; step++) {
        const int32_t kind = trial->actions[step].kind, index = trial->actions[step].index;
        if (kind == SNUG_ACTION_RUN) {
            for (int32_t i = 0; i < plan->tasks[index].input_count; i++)
                now = fmax(now, ready[plan->tasks[index].inputs[i]]);
            now += plan->tasks[index].seconds;
        } else if (kind == SNUG_ACTION_LOAD) {
            ready[index] = queue_free = fmax(queue_free, now) + transfer_seconds(plan, index);
        } else {
            if (stored[index] == 0)
                stored[index] = queue_free = fmax(queue_free, now) + transfer_seconds(plan, index);
            if (step == last_store[index])
                now = fmax(now, stored[index]);
        }
    }
    return now;
}

score submit_with_transfers(planner *plan)
{
    if (trial_is_full(plan))
        return WORST_SCORE;
    const struct scratch *mark = plan->scratch;
    const int64_t most = 2LL * plan->trial.count + 1;
    retimer state = {.plan = plan};
    state.steps = PLANNER_ARRAY(plan, placed, most);
    state.starts = PLANNER_ARRAY(plan, double, most);
    state.due = PLANNER_ARRAY(plan, double, most);
    state.made = PLANNER_ARRAY(plan, int32_t, plan->buffer_count);
    state.touched = PLANNER_ARRAY(plan, int32_t, plan->buffer_count);
    plan->trial.score = WORST_SCORE;
    if (!plan->status)
        start_stores_early(&state);
    if (!plan->status && !trial_is_full(plan)) {
        prefetch_loads(&state);
        plan->trial.score = planner_measure(plan, &plan->trial);
        plan->trial.score.seconds = time_both_queues(plan);
        planner_offer(plan, &plan->trial);
    }
    planner_release(plan, mark);
    return plan->trial.score;
}
