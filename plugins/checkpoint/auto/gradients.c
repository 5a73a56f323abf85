/* Offloads the gradients that wait for the update, where holding them misses the budget.
 *
 * The searches keep all that an update reads. So they are given another problem, in which a task of its own stores each
 * gradient after its last reader in the backward pass, and another makes a new buffer of it for the update. */
#include "search.h"

enum { SMALLEST_BYTES = 16 << 10 };
/* In tasks: how long a gradient is held while it is written, and how far apart readers may be to share one load. */
enum { WRITING_TIME = 8, SHARED_LOAD_DISTANCE = 32 };

typedef struct variant {
    planner *plan;
    snug_problem problem;
    snug_task *tasks;
    snug_buffer *buffers;
    int32_t *inputs;       /* room for those of the tasks to come */
    snug_action *meanings; /* what each task is in the real problem */
    int32_t *originals;    /* of each buffer */
    /* For each real buffer: the one that stands for it, and the last task so far that reads or makes it. */
    int32_t *current, *touched;
} variant;

static bool waits_for_update(const planner *plan, int32_t index)
{
    const snug_buffer *buffer = &plan->buffers[index];
    return buffer->bytes >= SMALLEST_BYTES && !(buffer->flags & SNUG_BUFFER_RESULT) &&
           buffer->producer < plan->update_start && plan->last_use[index] >= plan->update_start;
}

static void add_task(variant *self, snug_task task, snug_action meaning)
{
    const int32_t index = self->problem.task_count++;
    for (int32_t i = 0; i < task.input_count; i++)
        self->inputs[i] = self->current[task.inputs[i]];
    self->tasks[index] = task;
    self->tasks[index].inputs = self->inputs;
    self->tasks[index].first_output = self->problem.buffer_count;
    self->inputs += task.input_count;
    self->meanings[index] = meaning;
    for (int32_t real = task.first_output; real < end_of_outputs(&task); real++) {
        snug_buffer made = self->plan->buffers[real];
        made.producer = index;
        made.reuses = made.reuses >= 0 && meaning.kind == SNUG_ACTION_RUN ? self->current[made.reuses] : -1;
        self->originals[self->problem.buffer_count] = real;
        self->buffers[self->current[real] = self->problem.buffer_count++] = made;
    }
}

static void add_transfer(variant *self, int32_t kind, int32_t buffer)
{
    const bool loads = kind == SNUG_ACTION_LOAD;
    add_task(self,
             (snug_task){"", .inputs = &buffer, !loads, buffer, loads, loads ? SNUG_PHASE_UPDATE : SNUG_PHASE_BACKWARD,
                         SNUG_TASK_ONCE},
             (snug_action){kind, buffer});
}

/* For the gradients whose last use before the update is this task. */
static void add_stores(variant *self, int32_t index)
{
    const snug_task *task = &self->plan->tasks[index];
    for (int32_t i = 0; i < task->input_count + task->output_count; i++) {
        const int32_t buffer = i < task->input_count ? task->inputs[i] : task->first_output + i - task->input_count;
        if (waits_for_update(self->plan, buffer) && self->touched[buffer] == index)
            add_transfer(self, SNUG_ACTION_STORE, buffer);
    }
}

static void add_tasks(variant *self)
{
    const planner *plan = self->plan;
    for (int32_t buffer = 0; buffer < plan->buffer_count; buffer++)
        self->touched[buffer] = plan->buffers[buffer].producer;
    for (int32_t index = 0; index < plan->update_start; index++)
        for (int32_t i = 0; i < plan->tasks[index].input_count; i++)
            self->touched[plan->tasks[index].inputs[i]] = index;
    for (int32_t index = 0; index < plan->update_start; index++) {
        add_task(self, plan->tasks[index], (snug_action){SNUG_ACTION_RUN, index});
        add_stores(self, index);
        if (index >= WRITING_TIME)
            add_stores(self, index - WRITING_TIME);
    }
    for (int32_t index = plan->update_start; index < plan->task_count; index++) {
        const snug_task *task = &plan->tasks[index];
        for (const int32_t *input = task->inputs; input < task->inputs + task->input_count; input++) {
            const int32_t before = self->touched[*input];
            if (waits_for_update(plan, *input) &&
                (before < plan->update_start || index - before > SHARED_LOAD_DISTANCE))
                add_transfer(self, SNUG_ACTION_LOAD, *input);
            self->touched[*input] = index;
        }
        add_task(self, *task, (snug_action){SNUG_ACTION_RUN, index});
    }
}

/* Returns false if there is nothing to offload. */
static bool make_variant(planner *plan, variant *out)
{
    int64_t reads = 0, transfers = 0;
    for (int32_t index = 0; index < plan->task_count; index++) {
        reads += plan->tasks[index].input_count;
        for (int32_t i = 0; index >= plan->update_start && i < plan->tasks[index].input_count; i++)
            transfers += waits_for_update(plan, plan->tasks[index].inputs[i]) ? 3 : 0;
    }
    const int64_t tasks = plan->task_count + transfers, buffers = plan->buffer_count + transfers;
    *out = (variant){plan,
                     *plan->problem,
                     PLANNER_ARRAY(plan, snug_task, tasks),
                     PLANNER_ARRAY(plan, snug_buffer, buffers),
                     PLANNER_ARRAY(plan, int32_t, reads + transfers),
                     PLANNER_ARRAY(plan, snug_action, tasks),
                     PLANNER_ARRAY(plan, int32_t, buffers),
                     PLANNER_ARRAY(plan, int32_t, plan->buffer_count),
                     PLANNER_ARRAY(plan, int32_t, plan->buffer_count)};
    if (plan->status || transfers == 0)
        return false;
    out->problem.task_count = out->problem.buffer_count = 0;
    out->problem.tasks = out->tasks;
    out->problem.buffers = out->buffers;
    add_tasks(out);
    return true;
}

/* Leaves out the transfers of the gradients that are made by the tasks from `kept_from` on. */
static score submit(const variant *self, const schedule *found, int32_t kept_from)
{
    planner *plan = self->plan;
    plan->trial.count = 0;
    for (const snug_action *step = found->actions; step < found->actions + found->count; step++) {
        const snug_action real = step->kind == SNUG_ACTION_RUN
                                     ? self->meanings[step->index]
                                     : (snug_action){step->kind, self->originals[step->index]};
        if (real.kind == SNUG_ACTION_RUN || !waits_for_update(plan, real.index) ||
            plan->buffers[real.index].producer < kept_from)
            trial_add(plan, real.kind, real.index);
    }
    return trial_is_full(plan) ? WORST_SCORE : planner_measure(plan, &plan->trial);
}

void offload_gradients(planner *plan, search_fn *search)
{
    variant self;
    schedule found = {0};
    if (!make_variant(plan, &self) ||
        (plan->status = planner_run(plan->host, &self.problem, search, &found.actions, &found.count)))
        return;
    /* The last to be made wait the least, so as many of those stay as there is room for. */
    int32_t too_many = -1, fitting = plan->update_start;
    while (fitting - too_many > 1) {
        const int32_t middle = (too_many + fitting) / 2;
        *(planner_fits(plan, submit(&self, &found, middle)) ? &fitting : &too_many) = middle;
    }
    submit(&self, &found, fitting);
    planner_submit(plan);
    plan->host->release(plan->host, found.actions);
}
