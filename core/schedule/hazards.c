#include "schedule/hazards.h"

typedef struct ranked_action {
    int32_t after; /* the step that it follows */
    int32_t rank;  /* among those that follow the same step */
    snug_action action;
} ranked_action;

static int by_rank(const void *left, const void *right)
{
    const ranked_action *a = left, *b = right;
    return a->after != b->after ? a->after - b->after : a->rank - b->rank;
}

task *task_of(const program *program, snug_action action)
{
    return action.kind == SNUG_ACTION_RUN ? program->tasks.items[action.index] : NULL;
}

bool commits(const task *task)
{
    for (int32_t i = 0; task && task->writes_state && i < task->output_count; i++) {
        const state *written = state_at(task, task->input_count + i);
        if (written && written->purpose == STATE_LASTING)
            return true;
    }
    return false;
}

static void note_reads(const task *task, int32_t *last_read, int32_t step)
{
    for (int32_t i = 0; i < task->input_count; i++)
        if (state_at(task, i))
            last_read[state_at(task, i)->id] = MAX(last_read[state_at(task, i)->id], step);
}

static void sink_writer(const task *task, ranked_action *ranked, const int32_t *step_of, int32_t *last_read,
                        int32_t barrier)
{
    ranked_action *own = &ranked[step_of[task->index]];
    own->after = commits(task) ? MAX(own->after, barrier) : own->after;
    own->rank = 1 + task->index;
    for (int32_t i = 0; i < task->input_count + task->output_count; i++) {
        const storage *storage = task->locations[i].storage;
        if (storage && i >= task->input_count && storage->state)
            own->after = MAX(own->after, last_read[storage->state->id]);
        else if (storage && i < task->input_count && storage->producer && storage->producer->writes_state)
            own->after = MAX(own->after, ranked[step_of[storage->producer->index]].after);
    }
    note_reads(task, last_read, own->after);
}

snug_status resolve_hazards(const program *program, schedule schedule)
{
    SCRATCH(scratch, program->pool->context);
    ranked_action *ranked = POOL_ARRAY(&scratch, ranked_action, schedule.count);
    int32_t *step_of = POOL_ARRAY(&scratch, int32_t, program->tasks.count), barrier = 0, last_kernel = 0;
    int32_t *last_read = POOL_ARRAY(&scratch, int32_t, program->state_ids);
    NEED(ranked && step_of && last_read);
    for (int32_t step = 0; step < schedule.count; step++) {
        ranked[step] = (ranked_action){step, 0, schedule.actions[step]};
        const task *task = task_of(program, schedule.actions[step]);
        if (task && task->kind == TASK_FETCH)
            ranked[step] = (ranked_action){last_kernel, step - schedule.count, schedule.actions[step]};
        last_kernel = task && task->kind == TASK_KERNEL ? step : last_kernel;
        const bool may_fail =
            task ? task->phase != SNUG_PHASE_UPDATE : schedule.actions[step].kind == SNUG_ACTION_STORE;
        barrier = may_fail && !program->updates_early ? step : barrier;
        if (task)
            step_of[task->index] = step;
        if (task && !task->writes_state)
            note_reads(task, last_read, step);
    }
    FOR_EACH (task, program->tasks)
        if (task->writes_state)
            sink_writer(task, ranked, step_of, last_read, barrier);
    qsort(ranked, (size_t)schedule.count, sizeof *ranked, by_rank);
    for (int32_t step = 0; step < schedule.count; step++)
        schedule.actions[step] = ranked[step].action;
    return SNUG_OK;
}
