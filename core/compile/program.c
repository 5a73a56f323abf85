#include "compile/program.h"

static storage *output_of(const task *task, int32_t output)
{
    return task->locations[task->input_count + output].storage;
}

/* Whether the kernel lets an output overwrite what each of the task's reads of this storage, or state, sees. */
static bool may_overwrite(const task *task, int32_t output, const storage *buffer, const state *state)
{
    const snug_tensor *written = &task->tensors[task->input_count + output];
    for (int32_t i = 0; i < task->input_count; i++) {
        const storage *read = task->locations[i].storage;
        const snug_tensor *tensor = &task->tensors[i];
        if (!read || (state ? read->state != state : read != buffer))
            continue;
        if (i >= 32 || !(task->in_place[output] >> i & 1U) || read->bytes != output_of(task, output)->bytes ||
            !snug_type_same_shape(&tensor->type, &written->type) || !snug_same_strides(tensor, written) ||
            snug_type_bytes(&tensor->type) != read->bytes)
            return false;
    }
    return true;
}

static void count_readers(const program *program)
{
    FOR_EACH (task, program->tasks) {
        for (int32_t k = 0; k < task->input_count + task->output_count; k++) {
            storage *storage = task->locations[k].storage;
            if (!storage)
                continue;
            storage->readers = k < task->input_count ? storage->readers + (task->kind != TASK_PUT) : 0;
            storage->last_reader = task->index;
        }
    }
}

static void move_into_state(storage *output)
{
    output->state = output->becomes;
    output->home = output->state ? IN_STATE : IN_ARENA;
}

/* A task that writes state is moved after every reader of the old version. That is safe if nothing but a put reads
 * what it makes, and if no later task that writes state reads the old version. `read_later` has those states. */
static void write_states_directly(task *task, bool *read_later)
{
    /* A cache's old version has no other reader, so its writer can stay where it is. */
    for (int32_t i = 0; i < task->output_count; i++) {
        const state *cache = output_of(task, i)->becomes;
        if (cache && cache->spec.role == SNUG_STATE_CACHE && may_overwrite(task, i, NULL, cache))
            move_into_state(output_of(task, i));
    }
    for (int32_t i = 0; i < task->output_count; i++) {
        const storage *output = output_of(task, i);
        const state *next = output->becomes;
        if (output->readers > 0 || output->is_result || task->kind != TASK_KERNEL || output->home == IN_STATE)
            return;
        /* Such a version is left for a later copy, which is a reader too. */
        if (next && (read_later[next->id] || output->last_reader != task->index || !may_overwrite(task, i, NULL, next)))
            return;
    }
    for (int32_t i = 0; i < task->output_count; i++) {
        task->writes_state |= output_of(task, i)->becomes != NULL;
        move_into_state(output_of(task, i));
    }
    for (int32_t i = 0; i < task->input_count && task->writes_state; i++)
        if (state_at(task, i))
            read_later[state_at(task, i)->id] = true;
}

snug_status program_choose_overwrites(program *program)
{
    SCRATCH(scratch, program->pool->context);
    bool *read_later = POOL_ARRAY(&scratch, bool, program->state_ids);
    NEED(read_later);
    count_readers(program);
    for (int32_t i = program->tasks.count - 1; i >= 0; i--)
        write_states_directly(program->tasks.items[i], read_later);
    return SNUG_OK;
}

/* Prefers an input that the task is the last to read in the listed order, but any may be so under a schedule. */
static storage *choose_reuse(const task *task, int32_t output)
{
    storage *chosen = NULL;
    for (int32_t i = 0; i < task->input_count; i++) {
        storage *input = task->locations[i].storage;
        bool possible =
            input && input->home == IN_ARENA && !input->is_result && may_overwrite(task, output, input, NULL);
        for (int32_t k = 0; k < output; k++)
            possible = possible && output_of(task, k)->reuses != input;
        if (possible && (!chosen || (input->last_reader == task->index && chosen->last_reader != task->index)))
            chosen = input;
    }
    return chosen;
}

static double estimate_seconds(const task *task, const snug_device_info *device)
{
    if (task_is_ordered(task))
        return device->launch_seconds + (double)task->bytes_moved / device->memory_rate;
    if (task->kind != TASK_KERNEL)
        return (double)task->bytes_moved / device->offload_rate;
    if (task->choice.seconds > 0 && isfinite(task->choice.seconds))
        return task->choice.seconds;
    return device->launch_seconds +
           fmax(task->choice.flops / device->arithmetic_rate, (double)task->bytes_moved / device->memory_rate);
}

/* Other micro-batches change the sums and shadows during the pause, so whatever is listed after it must stay there.
 * `latest` and `pause` are the empty buffers, plus 1, of the latest ordered task and of the pause. */
static void add_tokens(program *program, const task *task, snug_task *out, snug_buffer *buffers, int32_t *latest,
                       int32_t *pause)
{
    int32_t awaited = task_is_ordered(task) ? *latest : 0;
    for (int32_t i = 0; i < task->input_count + task->output_count && !awaited; i++)
        awaited = state_at(task, i) && state_at(task, i)->purpose != STATE_LASTING ? *pause : 0;
    if (awaited)
        ((int32_t *)out->inputs)[out->input_count++] = awaited - 1;
    if (!task_is_ordered(task))
        return;
    buffers[program->problem.buffer_count++] = (snug_buffer){0, task->index, -1, 0};
    out->output_count++;
    *latest = program->problem.buffer_count;
    *pause = task->kind == TASK_PAUSE ? *latest : *pause;
}

static snug_status state_task(program *program, task *task, snug_task *out, snug_buffer *buffers, int32_t *listed_by)
{
    const snug_device_info *device = &program->device->info;
    int32_t *inputs = POOL_ARRAY(program->pool, int32_t, task->input_count + 1);
    NEED(inputs);
    const int64_t workspace = align_up(task->choice.workspace_bytes, device->alignment);
    *out = (snug_task){task->name, estimate_seconds(task, device), workspace, inputs, .phase = task->phase};
    out->first_output = program->problem.buffer_count;
    out->flags =
        (task->heavy ? SNUG_TASK_HEAVY : 0U) | (task->writes_state || task->kind != TASK_KERNEL ? SNUG_TASK_ONCE : 0U);
    for (int32_t i = 0; i < task->input_count; i++) {
        const storage *input = task->locations[i].storage;
        if (input && is_buffer(input) && listed_by[input->index] != task->index + 1) {
            listed_by[input->index] = task->index + 1;
            inputs[out->input_count++] = input->index;
        }
    }
    for (int32_t i = 0; i < task->output_count; i++) {
        storage *output = output_of(task, i);
        if (!is_buffer(output))
            continue;
        output->reuses = output->home == IN_ARENA ? choose_reuse(task, i) : NULL;
        output->index = program->problem.buffer_count++;
        buffers[output->index] =
            (snug_buffer){output->home == IN_ARENA ? align_up(output->bytes, device->alignment) : 0, task->index,
                          output->reuses ? output->reuses->index : -1, output->is_result ? SNUG_BUFFER_RESULT : 0};
        out->output_count++;
    }
    return SNUG_OK;
}

snug_status program_state_problem(program *program)
{
    int32_t outputs = 0, latest = 0, pause = 0;
    FOR_EACH (task, program->tasks) {
        outputs += task->output_count + task_is_ordered(task);
        program->may_fault |= task->choice.explain != NULL;
    }
    snug_task *tasks = POOL_ARRAY(program->pool, snug_task, program->tasks.count);
    snug_buffer *buffers = POOL_ARRAY(program->pool, snug_buffer, outputs);
    int32_t *listed_by = POOL_ARRAY(program->pool, int32_t, outputs);
    NEED(tasks && buffers && listed_by);
    program->problem =
        (snug_problem){sizeof(snug_problem), program->tasks.count, 0, tasks, buffers, SNUG_NO_BUDGET, 0, 1};
    count_readers(program);
    FOR_EACH (task, program->tasks) {
        TRY(state_task(program, task, &tasks[task->index], buffers, listed_by));
        add_tokens(program, task, &tasks[task->index], buffers, &latest, &pause);
    }
    return SNUG_OK;
}

const result *program_result(const program *program, const char *name)
{
    for (int32_t i = 0; i < program->results.count; i++)
        if (!name || strcmp(program->results.items[i].name, name) == 0)
            return &program->results.items[i];
    return NULL;
}

bool task_has_work(const task *task)
{
    for (int32_t i = 0; i < task->output_count; i++)
        if (snug_type_elements(&task->tensors[task->input_count + i].type) > 0)
            return true;
    return false;
}

snug_status task_blame(const task *task, snug_status status)
{
    return annotate(task->kernels->context, status, "%s \"%s\"", task->op, task->name);
}
