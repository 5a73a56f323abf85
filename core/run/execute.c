#include "run/execute.h"

#include "run/reduction.h"
#include "run/replay.h"

/* A device reports a failure late. To wait for each kernel is the only way to learn whose it is. */
static snug_status watch_kernel(const run *run, const launch *launch, void *queue)
{
    const task *task = launch->task;
    /* A first launch loads code. That may wait for an exchange, and keep another rank's thread from launching. */
    TRY(ranks_finish(run->workspace->ranks));
    instance *kernels = task->kernels;
    kernels->parallel_ms = kernels->task_ms = 0;
    const double start = now_ms();
    TRY(run_kernel(run, launch, queue, false));
    TRY(task_blame(task, device_synchronize(run->workspace->device)));
    if (run->profiled)
        send_event(kernels->context, "kernel",
                   SNUG_ATTRS(SNUG_FLOAT("ms", now_ms() - start), SNUG_INT("task", task->index),
                              SNUG_FLOAT("predicted_ms", launch->seconds * 1e3), SNUG_STRING("op", task->op),
                              SNUG_STRING("kernel", task->choice.name), SNUG_STRING("name", task->name),
                              SNUG_FLOAT("flops", task->choice.flops), SNUG_INT("bytes", task->bytes_moved),
                              SNUG_FLOAT("parallel_ms", kernels->parallel_ms),
                              SNUG_FLOAT("tasks", kernels->task_ms > 0 ? kernels->parallel_ms / kernels->task_ms : 1)));
    return SNUG_OK;
}

/* Waits for all that is enqueued, and reports what went wrong in it. */
static snug_status await_work(const run *run)
{
    device *device = run->workspace->device;
    const program *program = &run->plan->program;
    snug_fault fault = {0};
    TRY(ranks_finish(run->workspace->ranks));
    const snug_fault *left = &((step_scalars *)run_arena(run))->fault;
    const snug_status copied =
        program->may_fault ? DEVICE_CALL(device, copy, SNUG_QUEUE_COMPUTE, &fault, left, sizeof fault) : SNUG_OK;
    const snug_status waited = device_synchronize(device), status = waited ? waited : copied;
    for (int32_t i = 0; !status && i < run->fetched; i++) {
        const state *fetched = run->plan->timeline->fetches.items[i].state;
        if (fetched->at.kind == IN_FILE && !fetched->original)
            TRY(file_check_unchanged(&program->pool->context->fault, &fetched->stored.file->file));
    }
    if (status == SNUG_FAILED && device->table->native_queue)
        context_record(program->pool->context, "%s; to learn the node, run again with train.profile",
                       program->pool->context->fault.message);
    if (status || fault.task == 0)
        return status;
    const task *task =
        fault.task > 0 && fault.task <= program->tasks.count ? program->tasks.items[fault.task - 1] : NULL;
    FAIL_IF(!task || !task->choice.explain, program->pool->context, "a kernel wrote outside its tensors");
    return task_blame(task, task->choice.explain(&task->kernels->host, task->choice.prepared, &fault));
}

static snug_status run_transfer(const run *run, const launch *launch)
{
    device *device = run->workspace->device;
    const state *state = launch->state;
    snug_store *store = state ? state->at.store : run->workspace->store;
    const int64_t offset =
        state ? state->at.store_offset : run->flight * run->workspace->size.store_bytes + launch->store_offset;
    char *memory = address_at(run, launch->offset);
    TRY(DEVICE_CALL(device, record_event, SNUG_QUEUE_COMPUTE, launch->event));
    TRY(DEVICE_CALL(device, wait_event, SNUG_QUEUE_COPY, launch->event));
    if (state && state->at.kind == IN_FILE && state->original)
        TRY(model_read_first(run->plan->model, state, 0, state_elements(state), memory, state->spec.type.dtype));
    else if (state && state->at.kind == IN_FILE)
        TRY(DEVICE_CALL(device, read_file, state->stored.file->file.descriptor, state->stored.offset, memory,
                        launch->bytes));
    else if (launch->bytes > 0)
        TRY(launch->kind == LAUNCH_WRITE ? DEVICE_CALL(device, write_store, store, offset, memory, launch->bytes)
                                         : DEVICE_CALL(device, read_store, store, offset, memory, launch->bytes));
    return DEVICE_CALL(device, record_event, SNUG_QUEUE_COPY, launch->event + 1);
}

static snug_status start_due_fetches(run *run, int32_t step)
{
    const timeline *timeline = run->plan->timeline;
    while (run->fetched < timeline->fetches.count && timeline->fetches.items[run->fetched].due <= step)
        TRY(run_transfer(run, &timeline->fetches.items[run->fetched++]));
    return SNUG_OK;
}

static snug_status run_exchange(const run *run, const launch *launch)
{
    device *device = run->workspace->device;
    ranks *ranks = run->workspace->ranks;
    snug_exchange exchange = launch->task->exchange;
    exchange.from = tensor_address(run, launch, 0);
    exchange.to = tensor_address(run, launch, 1);
    if (launch->wait != NO_EVENT && !ranks->deferred)
        TRY(ranks_defer(ranks, DEVICE_CALL(device, wait_event, SNUG_QUEUE_COMPUTE, launch->wait)));
    const bool scatters = exchange.kind == SNUG_REDUCE_SCATTER;
    /* An idle rank sends zeros, but its shards as they are. */
    if ((run->idle || ranks->deferred) && launch->task->locations->storage->home != IN_STATE) {
        exchange.from = (char *)exchange.to + (scatters ? 0 : launch->task->share_offset);
        TRY(ranks_defer(ranks, DEVICE_CALL(device, zero, SNUG_QUEUE_COMPUTE, exchange.to,
                                           exchange.count * snug_dtype_bytes(exchange.dtype))));
    }
    exchange.to = (char *)exchange.to + (scatters ? launch->task->share_offset : 0);
    return annotate(ranks->context, ranks_start(ranks, &exchange, 1, task_is_background(launch->task)), "%s \"%s\"",
                    launch->task->op, launch->task->name);
}

static snug_status check_before(run *run, int32_t step)
{
    const timeline *timeline = run->plan->timeline;
    if (!run->committed)
        TRY(poll_cancel(run->workspace->ranks->context));
    /* A failed transfer or kernel must be known before any state changes. */
    if (step == timeline->commit && (timeline->events > 0 || run->plan->program.may_fault))
        TRY(await_work(run));
    run->committed |= step == timeline->commit;
    return SNUG_OK;
}

/* May run more than one, and leaves `*step` at the last. A recording is tied to its addresses. Where buckets of
 * gradients start between recordings, those are short. */
static snug_status run_launch(const run *run, int32_t *step, void *queue)
{
    enum { SHORT_RECORDING = 32 };
    const timeline *timeline = run->plan->timeline;
    const launch *launch = &timeline->launches[*step];
    const int32_t count = timeline->schedule.count;
    const bool reduces = run->workspace->ranks->sizes[SNUG_GROUP_DATA] > 1;
    if (launch->kind != LAUNCH_KERNEL)
        return launch->kind == LAUNCH_HOLD ? SNUG_OK : run_transfer(run, launch);
    if (!run->idle && (run->profiled || (queue && timeline->runs == 0)))
        TRY(watch_kernel(run, launch, queue));
    else if (run->flight > 0 || run->idle)
        TRY(run_kernel(run, launch, queue, false));
    else
        TRY(replay_kernels(run, step, reduces ? MIN(*step + SHORT_RECORDING, count) : count, queue));
    for (; run->reduction && launch <= &timeline->launches[*step]; launch++)
        TRY(reduction_hear(run->reduction, launch->task));
    return SNUG_OK;
}

static snug_status enqueue(run *run)
{
    device *device = run->workspace->device;
    ranks *ranks = run->workspace->ranks;
    const program *program = &run->plan->program;
    const timeline *timeline = run->plan->timeline;
    void *queue = device->table->native_queue ? DEVICE_CALL(device, native_queue, SNUG_QUEUE_COMPUTE) : NULL;
    int32_t step = run->paused ? (int32_t)(timeline->pause - timeline->launches) + 1 : 0;
    memcpy(program->preamble, &run->scalars, sizeof run->scalars);
    run->fetched = run->paused ? run->fetched : 0;
    if (!run->paused)
        TRY(ranks_defer(ranks, DEVICE_CALL(device, copy, SNUG_QUEUE_COMPUTE, run_arena(run), program->preamble,
                                           program->preamble_bytes)));
    for (run->paused = false; step < timeline->schedule.count && !run->paused; step++) {
        TRY(ranks_defer(ranks, check_before(run, step)));
        if (!ranks->deferred)
            TRY(ranks_defer(ranks, start_due_fetches(run, step)));
        const launch *launch = &timeline->launches[step];
        run->paused = launch->kind == LAUNCH_PAUSE;
        if (launch->finishes)
            TRY(ranks_finish(ranks));
        if (launch->kind == LAUNCH_EXCHANGE)
            TRY(run_exchange(run, launch));
        else if (!run->paused && !ranks->deferred)
            TRY(ranks_defer(ranks, run_launch(run, &step, queue)));
    }
    return run->paused || ranks->deferred ? SNUG_OK : ranks_defer(ranks, start_due_fetches(run, step));
}

snug_status execute(run *run)
{
    device *device = run->workspace->device;
    ranks *ranks = run->workspace->ranks;
    const snug_status status = enqueue(run);
    if (status) {
        /* The first failure says the most. */
        const fault first = ranks->context->fault;
        device_synchronize(device);
        ranks->context->fault = first;
        return status;
    }
    /* Ranks may have got to different buckets, so all are started before any is waited for. */
    if (run->reduction)
        TRY(reduction_flush(run->reduction));
    TRY(ranks_defer(ranks, await_work(run)));
    if (run->paused || run->idle || ranks->deferred)
        return SNUG_OK;
    /* Libraries load their code in the first run, and the second is recorded. */
    return run->plan->timeline->runs++ < 2 ? ranks_defer(ranks, device_report_overhead(device)) : SNUG_OK;
}
