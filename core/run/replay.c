#include "run/replay.h"

#include "plugin/offer.h"

/* Fewer launches are quicker one by one. */
enum { SHORTEST_RECORDING = 4 };

static bool is_recordable(const launch *launch)
{
    if (launch->kind != LAUNCH_KERNEL || launch->wait != NO_EVENT || launch->bytes || launch->finishes ||
        is_host_bridge(launch->task->kernels))
        return false;
    for (int32_t i = 0; i < launch->task->input_count; i++)
        if (launch->task->locations[i].storage && launch->task->locations[i].storage->home == IN_BATCH)
            return false;
    return true;
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
    hash = (hash ^ value) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 32;
}

/* Memory that was released and allocated again is another, even at the same address. */
static uint64_t hash_addresses(const run *run, const launch *first, int32_t count)
{
    uint64_t hash = mix(mix(1, run->workspace->device->releases), (uintptr_t)run_arena(run));
    for (const launch *launch = first; launch < first + count; launch++)
        for (int32_t i = 0; i < launch->task->input_count + launch->task->output_count; i++)
            hash = mix(hash, (uintptr_t)tensor_address(run, launch, i));
    return hash;
}

static snug_status run_each(const run *run, const launch *first, int32_t count, void *queue)
{
    for (const launch *launch = first; launch < first + count; launch++)
        TRY(run_kernel(run, launch, queue, launch + 1 < first + count));
    return SNUG_OK;
}

static void forget(device *device, launch *first)
{
    if (first->recording)
        DEVICE_CALL(device, release_recording, first->recording);
    first->recording = NULL;
}

/* A kernel that cannot be recorded still works without. One that fails for another reason will fail again. */
static void record(const run *run, launch *first, int32_t count, void *queue)
{
    device *device = run->plan->timeline->recorder = run->workspace->device;
    context *context = device->instance->context;
    forget(device, first);
    snug_status status = device->table->begin_recording(&device->instance->host);
    if (!status) {
        status = run_each(run, first, count, queue);
        const fault reason = context->fault;
        const snug_status ended = DEVICE_CALL(device, end_recording, &first->recording);
        if (status)
            context->fault = reason;
        status = status ? status : ended;
    }
    if (!status)
        return;
    forget(device, first);
    first->unrecordable = true;
    log_message(context, SNUG_LOG_WARNING, "some kernels are launched one by one, as they cannot be recorded: %s",
                context->fault.message);
}

snug_status replay_kernels(const run *run, int32_t *step, int32_t end, void *queue)
{
    device *device = run->workspace->device;
    const timeline *timeline = run->plan->timeline;
    launch *first = &timeline->launches[*step];
    if (!device->info.records || !device->table->begin_recording || !is_recordable(first))
        return run_kernel(run, first, queue, false);
    int32_t count = 1;
    while (*step + count < end && *step + count != timeline->commit && is_recordable(first + count))
        count++;
    *step += count - 1;
    if (count < SHORTEST_RECORDING || first->unrecordable)
        return run_each(run, first, count, queue);
    const uint64_t addresses = hash_addresses(run, first, count);
    if (!first->recording || first->recorded_addresses != addresses) {
        /* A driver may allocate for a recording, which can deadlock with an exchange between threads. */
        TRY(ranks_finish(run->workspace->ranks));
        record(run, first, count, queue);
    }
    first->recorded_addresses = addresses;
    return first->recording ? DEVICE_CALL(device, replay, first->recording) : run_each(run, first, count, queue);
}
