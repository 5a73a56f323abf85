#include "run/launch.h"

#include "plugin/offer.h"

char *address_at(const run *run, int64_t offset)
{
    return offset >= RING_START ? run->workspace->ring + (offset - RING_START) : run_arena(run) + offset;
}

char *location_address(const run *run, location location, int64_t arena_offset)
{
    switch (location.storage->home) {
    case IN_STATE:
        if (!arena_offset && !location.storage->state->at.memory)
            return NULL; /* it is read in pieces */
        return (arena_offset ? address_at(run, arena_offset) : location.storage->state->at.memory) + location.offset;
    case IN_BATCH: return run->fields[location.storage->index] + location.offset;
    case IN_INBOX:
        return run->workspace->memory + run->flight * run->workspace->size.inbox_bytes +
               location.storage->inbox_offset + location.offset;
    default: return run_arena(run) + arena_offset + location.offset;
    }
}

void *tensor_address(const run *run, const launch *launch, int32_t tensor)
{
    const location at = launch->task->locations[tensor];
    return at.storage ? location_address(run, at, launch->offsets[tensor]) : NULL;
}

typedef struct kernel_call {
    snug_launch public; /* first, so that read_piece can find the rest */
    const task *task;
    device *device;
} kernel_call;

static snug_status read_piece(const snug_launch *public, int32_t input, int64_t offset, void *to, int64_t bytes)
{
    const kernel_call *call = (const kernel_call *)public;
    const state *weight = input >= 0 && input < public->input_count ? state_at(call->task, input) : NULL;
    const int64_t start = weight ? call->task->locations[input].offset : 0;
    context *context = call->task->kernels->context;
    const int64_t size = weight ? MAX(snug_dtype_bytes(weight->spec.type.dtype), 1) : 1;
    EXPECT(call->task->kernels,
           weight && offset >= 0 && bytes >= 0 && (offset | bytes) % size == 0 &&
               bytes <= state_bytes(weight) - start - offset,
           "it reads a piece that input %d does not have", input);
    TRY(state_transfer(call->device, weight, (start + offset) / size, bytes / size, to, false));
    return weight->at.kind == IN_FILE ? file_check_unchanged(&context->fault, &weight->stored.file->file) : SNUG_OK;
}

snug_status run_kernel(const run *run, const launch *launch, void *queue, bool followed)
{
    const task *task = launch->task;
    if (launch->wait != NO_EVENT)
        TRY(DEVICE_CALL(run->workspace->device, wait_event, SNUG_QUEUE_COMPUTE, launch->wait));
    if (!task_has_work(task) || (run->idle && !task->keeps_shard))
        return SNUG_OK;
    for (int32_t i = 0; i < task->input_count + task->output_count; i++)
        task->tensors[i].data = tensor_address(run, launch, i);
    snug_launch arguments = choice_launch(&task->choice, task->tensors, task->input_count, task->output_count,
                                          run_arena(run) + launch->offset);
    arguments.queue = queue;
    arguments.task = task->index + 1;
    arguments.fault = task->choice.explain ? &((step_scalars *)run_arena(run))->fault : NULL;
    arguments.followed = followed && launch[1].task->kernels == task->kernels && task_has_work(launch[1].task);
    arguments.read_piece = read_piece;
    const kernel_call call = {arguments, task, run->workspace->device};
    const snug_status status = task->choice.run(&task->kernels->host, &call.public);
    return status ? task_blame(task, status) : SNUG_OK;
}

const char *result_address(const run *run, const result *result)
{
    return location_address(run, result->location,
                            run->plan->timeline->result_offsets[result - run->plan->program.results.items]);
}

snug_status result_read(const run *run, const result *result, int64_t first, int64_t count, void *to, snug_dtype dtype)
{
    const state view = {.spec = {.name = result->name, .type = result->type},
                        .at.memory = (char *)result_address(run, result)};
    return state_read(run->workspace->device, &view, first, count, to, dtype);
}

snug_status add_scalar_result(const run *run, const char *name, double *sum)
{
    const result *result = program_result(&run->plan->program, name);
    double value = NAN;
    if (result)
        TRY(result_read(run, result, 0, 1, &value, SNUG_F64));
    *sum += value;
    return SNUG_OK;
}
