#include "schedule/timeline.h"

#include "schedule/hazards.h"

typedef struct builder {
    const program *program;
    timeline *timeline;
    const fetching *fetching;
    int32_t copies_made, fetched;
    int64_t *offset_of, *store_offset_of; /* for each buffer; the second is plus 1 */
    const launch **transfers;             /* those from `awaited` on may be in flight */
    int32_t transfer_count, awaited;
    const launch *flying, *landed;  /* the exchanges in the background lie from the first up to the second */
    double compute_free, copy_free; /* when each queue is next idle, by the cost model */
} builder;

static void make_copy(builder *builder)
{
    const trace *trace = &builder->timeline->trace;
    const copy *made = &trace->copies.items[builder->copies_made++];
    builder->offset_of[made->buffer] = builder->program->preamble_bytes + trace->intervals.items[made->interval].offset;
}

static bool overlap(int64_t offset, int64_t bytes, int64_t other_offset, int64_t other_bytes)
{
    return offset < other_offset + other_bytes && other_offset < offset + bytes;
}

static void wait_for_exchanges(builder *builder, launch *next, int64_t offset, int64_t bytes)
{
    for (const launch *exchange = builder->flying; exchange < builder->landed && bytes > 0; exchange++) {
        for (int32_t i = 0; i < 2; i++) {
            const storage *storage = exchange->task->locations[i].storage;
            if (storage->home == IN_ARENA && overlap(offset, bytes, exchange->offsets[i], storage->bytes)) {
                next->finishes = true;
                builder->flying = builder->landed;
            }
        }
    }
}

/* A comm can only wait for all exchanges, so each run of them first waits for the run before. */
static void add_exchange(builder *builder, launch *exchange)
{
    exchange->finishes |=
        builder->flying < builder->landed && (builder->landed != exchange || !task_is_background(exchange->task));
    builder->flying = exchange->finishes || builder->landed != exchange ? exchange : builder->flying;
    builder->landed = exchange + task_is_background(exchange->task);
}

/* A kernel waits for a transfer only when it needs that memory. The copy queue is in order, so one wait is enough. */
static void wait_for_transfers(builder *builder, launch *kernel, int64_t offset, int64_t bytes, bool writes)
{
    wait_for_exchanges(builder, kernel, offset, bytes);
    for (int32_t i = builder->transfer_count - 1; i >= builder->awaited && bytes > 0; i--) {
        const launch *transfer = builder->transfers[i];
        if ((writes || transfer->kind == LAUNCH_READ) && overlap(offset, bytes, transfer->offset, transfer->bytes)) {
            kernel->wait = transfer->event + 1;
            builder->awaited = i + 1;
            builder->compute_free = fmax(builder->compute_free, transfer->start + transfer->seconds);
        }
    }
}

/* A product reads all of its weight, and a lookup as much as it gives. Neither overlaps with that. */
static void add_pieces(builder *builder, launch *launch, int32_t input)
{
    const task *task = launch->task;
    const int64_t bytes = snug_type_bytes(&task->tensors[task->heavy ? input : task->input_count].type);
    launch->bytes += bytes;
    builder->timeline->read_bytes += bytes;
    const double seconds = (double)bytes / builder->program->device->info.offload_rate;
    builder->copy_free = builder->compute_free = fmax(builder->compute_free, builder->copy_free) + seconds;
}

static void add_kernel(builder *builder, launch *launch, int32_t step)
{
    const task *task = launch->task;
    const snug_interval *workspace = &builder->timeline->trace.intervals.items[step];
    for (int32_t i = 0; i < task->input_count + task->output_count; i++) {
        const storage *storage = task->locations[i].storage;
        if (launch->offsets[i] >= RING_START)
            wait_for_transfers(builder, launch, launch->offsets[i], storage->bytes, false);
        else if (storage && is_fetched(builder->fetching, storage->state))
            add_pieces(builder, launch, i);
        if (storage && i >= task->input_count && is_buffer(storage))
            make_copy(builder);
        if (!storage || storage->home != IN_ARENA)
            continue;
        launch->offsets[i] = builder->offset_of[storage->index];
        wait_for_transfers(builder, launch, launch->offsets[i], storage->bytes, i >= task->input_count);
    }
    if (task_is_ordered(task)) {
        make_copy(builder);
        add_exchange(builder, launch);
        launch->kind = task->kind == TASK_PAUSE ? LAUNCH_PAUSE : LAUNCH_EXCHANGE;
        builder->timeline->pause = task->kind == TASK_PAUSE ? launch : builder->timeline->pause;
    }
    launch->offset = builder->program->preamble_bytes + workspace->offset;
    wait_for_transfers(builder, launch, launch->offset, workspace->bytes, true);
    launch->start = builder->compute_free;
    launch->seconds = builder->program->problem.tasks[task->index].seconds;
    builder->compute_free += launch->seconds;
    builder->timeline->busy_seconds += launch->seconds;
}

static void enqueue_transfer(builder *builder, launch *launch)
{
    timeline *timeline = builder->timeline;
    launch->event = timeline->events;
    timeline->events += 2;
    launch->start = fmax(builder->compute_free, builder->copy_free);
    launch->seconds = (double)launch->bytes / builder->program->device->info.offload_rate;
    builder->copy_free = launch->start + launch->seconds;
    builder->transfers[builder->transfer_count++] = launch;
    *(launch->kind == LAUNCH_WRITE ? &timeline->written_bytes : &timeline->read_bytes) += launch->bytes;
}

static void enqueue_due_fetches(builder *builder, int32_t step)
{
    const timeline *timeline = builder->timeline;
    while (builder->fetched < timeline->fetches.count && timeline->fetches.items[builder->fetched].due <= step)
        enqueue_transfer(builder, &timeline->fetches.items[builder->fetched++]);
}

static void add_transfer(builder *builder, launch *launch, snug_action action)
{
    const task *task = launch->task;
    timeline *timeline = builder->timeline;
    const bool writes = task ? task->kind == TASK_PUT : action.kind == SNUG_ACTION_STORE;
    const int32_t buffer = task ? task->locations[!writes].storage->index : action.index;
    if (writes && !task && builder->store_offset_of[buffer]) {
        launch->kind = LAUNCH_HOLD;
        launch->start = builder->compute_free;
        return;
    }
    if (!writes)
        make_copy(builder);
    launch->kind = writes ? LAUNCH_WRITE : LAUNCH_READ;
    launch->offset = builder->offset_of[buffer];
    launch->state = task ? state_at(task, writes) : NULL;
    launch->bytes = task ? task->bytes_moved : builder->program->problem.buffers[buffer].bytes;
    if (!task && !builder->store_offset_of[buffer]) {
        builder->store_offset_of[buffer] = timeline->store_bytes + 1;
        timeline->store_bytes += align_up(launch->bytes, STORE_ALIGNMENT);
    }
    launch->store_offset = builder->store_offset_of[buffer] - 1;
    wait_for_exchanges(builder, launch, launch->offset, launch->bytes);
    enqueue_transfer(builder, launch);
}

/* Of the fetches, those from `oldest` on are in the ring, and the next goes to `head`. */
typedef struct ring {
    int32_t oldest, earliest_step;
    int64_t head;
} ring;

/* A fetch is due as soon as the weights that it overwrites have been read. Those are always the oldest. */
static snug_status push_fetch(timeline *timeline, ring *ring, const state *state)
{
    const launch *fetches = timeline->fetches.items;
    launch added = {LAUNCH_READ, .offset = RING_START + ring->head, .state = state, .bytes = state_bytes(state)};
    ring->head += state_store_bytes(state);
    for (int32_t i = ring->oldest; i < timeline->fetches.count; i++)
        if (overlap(added.offset, state_store_bytes(state), fetches[i].offset, fetches[i].bytes))
            for (; ring->oldest <= i; ring->oldest++)
                ring->earliest_step = MAX(ring->earliest_step, fetches[ring->oldest].last_read + 1);
    added.due = ring->earliest_step;
    added.event = timeline->fetches.count;
    return LIST_PUSH(&timeline->pool, timeline->fetches, added);
}

/* Several weights of one task are fetched side by side, so that none overwrites another. */
static snug_status add_fetches(timeline *timeline, ring *ring, const fetching *fetching, int32_t step)
{
    launch *reader = &timeline->launches[step];
    const task *task = reader->task;
    NEED(reader->offsets = POOL_ARRAY(&timeline->pool, int64_t, task->input_count + task->output_count));
    const int64_t needed = ring_room_for_task(fetching, task);
    for (int32_t i = 0, pushed = 0; i < task->input_count + task->output_count; i++) {
        const state *state = whole_state(task, i);
        if (!is_fetched(fetching, state))
            continue;
        if (first_alias(task, i) < i) {
            reader->offsets[i] = reader->offsets[first_alias(task, i)];
            continue;
        }
        int32_t found = needed == state_store_bytes(state) ? ring->oldest : timeline->fetches.count;
        while (found < timeline->fetches.count && timeline->fetches.items[found].state != state)
            found++;
        if (found == timeline->fetches.count) {
            ring->head = pushed++ == 0 && ring->head + needed > fetching->ring_bytes ? 0 : ring->head;
            TRY(push_fetch(timeline, ring, state));
        }
        timeline->fetches.items[found].last_read = step;
        reader->offsets[i] = timeline->fetches.items[found].offset;
    }
    /* Other micro-batches use the ring during a pause. */
    if (task->kind == TASK_PAUSE)
        *ring = (struct ring){timeline->fetches.count, step + 1, 0};
    return SNUG_OK;
}

/* A weight is written back before anything is fetched over it. Until they are enqueued, `event` orders fetches. */
static int by_due(const void *left, const void *right)
{
    const launch *a = left, *b = right;
    return a->due != b->due ? a->due - b->due : a->event - b->event;
}

static snug_status plan_fetches(const program *program, timeline *timeline, const fetching *fetching)
{
    ring ring = {0};
    for (int32_t step = 0; step < timeline->schedule.count; step++) {
        timeline->launches[step].task = task_of(program, timeline->schedule.actions[step]);
        timeline->launches[step].wait = NO_EVENT;
        if (timeline->launches[step].task)
            TRY(add_fetches(timeline, &ring, fetching, step));
    }
    for (int32_t step = 0; step < timeline->schedule.count; step++) {
        const launch *writer = &timeline->launches[step];
        for (int32_t i = 0; writer->task && i < writer->task->output_count; i++) {
            const int64_t offset = writer->offsets[writer->task->input_count + i];
            const state *state = state_at(writer->task, writer->task->input_count + i);
            if (offset >= RING_START)
                TRY(LIST_PUSH(&timeline->pool, timeline->fetches,
                              (launch){LAUNCH_WRITE, .offset = offset, .event = -1 - i, .state = state,
                                       .bytes = state_bytes(state), .due = step + 1}));
        }
    }
    if (timeline->fetches.count)
        qsort(timeline->fetches.items, (size_t)timeline->fetches.count, sizeof(launch), by_due);
    return SNUG_OK;
}

static snug_status add_launches(const program *program, timeline *timeline, const fetching *fetching)
{
    pool *pool = &timeline->pool;
    const int32_t count = timeline->commit = timeline->schedule.count, buffers = program->problem.buffer_count;
    NEED(timeline->launches = POOL_ARRAY(pool, launch, count));
    TRY(plan_fetches(program, timeline, fetching));
    builder builder = {program, timeline, fetching, .offset_of = POOL_ARRAY(pool, int64_t, buffers)};
    builder.store_offset_of = POOL_ARRAY(pool, int64_t, buffers);
    builder.transfers = POOL_ARRAY(pool, const launch *, count + timeline->fetches.count);
    timeline->result_offsets = POOL_ARRAY(pool, int64_t, program->results.count);
    NEED(builder.offset_of && builder.store_offset_of && builder.transfers && timeline->result_offsets);
    for (int32_t step = 0; step < count; step++) {
        launch *next = &timeline->launches[step];
        enqueue_due_fetches(&builder, step);
        if (next->task && (next->task->kind == TASK_KERNEL || task_is_ordered(next->task)))
            add_kernel(&builder, next, step);
        else
            add_transfer(&builder, next, timeline->schedule.actions[step]);
        if (commits(next->task))
            timeline->commit = MIN(timeline->commit, step);
    }
    enqueue_due_fetches(&builder, count);
    for (int32_t i = 0; i < program->results.count; i++)
        if (program->results.items[i].location.storage->home == IN_ARENA)
            timeline->result_offsets[i] = builder.offset_of[program->results.items[i].location.storage->index];
    timeline->seconds = fmax(builder.compute_free, builder.copy_free);
    return SNUG_OK;
}

static snug_status build(const program *program, instance *strategy, int64_t budget, const fetching *fetching,
                         timeline *timeline)
{
    const snug_device_info *device = &program->device->info;
    snug_problem problem = program->problem;
    problem.budget = budget;
    if (device_may_offload(program->device, program->config->settings.offload_dir))
        problem.offload_rate = device->offload_rate;
    TRY(ask_strategy(&timeline->pool, strategy, &problem, &timeline->schedule));
    TRY(resolve_hazards(program, timeline->schedule));
    TRY(verify_schedule(&timeline->pool, &problem, timeline->schedule, &timeline->trace));
    TRY(ask_placement(program->config->placer, &timeline->trace, timeline->schedule.count, device->alignment,
                      &timeline->arena_bytes));
    timeline->arena_bytes += program->preamble_bytes;
    return add_launches(program, timeline, fetching);
}

snug_status timeline_create(const program *program, instance *strategy, int64_t budget, const fetching *fetching,
                            timeline **out_timeline)
{
    timeline_destroy(out_timeline);
    NEED(*out_timeline = pool_create_owner(program->pool->context, sizeof(timeline)));
    const snug_status status = build(program, strategy, budget, fetching, *out_timeline);
    if (status)
        timeline_destroy(out_timeline);
    return status;
}

void timeline_destroy(timeline **owner)
{
    timeline *timeline = *owner;
    *owner = NULL;
    if (!timeline)
        return;
    for (int32_t step = 0; timeline->recorder && step < timeline->schedule.count; step++)
        if (timeline->launches[step].recording)
            DEVICE_CALL(timeline->recorder, release_recording, timeline->launches[step].recording);
    pool_release(&timeline->pool);
}
