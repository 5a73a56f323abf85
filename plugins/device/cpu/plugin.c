/* The `cpu` device. The compute queue is the calling thread, so its work is over when the call returns. */
#include "common/util.h"
#include "queue.h"
#include "team.h"

#define PIECE_BYTES (1 << 20) /* of a copy that threads share */

typedef struct cpu_device {
    team threads;
    copy_queue copies;
    int32_t event_count;
    int64_t *events; /* for each, how many transfers of the copy queue come before it */
} cpu_device;

static snug_status create(snug_host *host)
{
    cpu_device *device = host->self = host->allocate(host, sizeof *device);
    if (!device)
        return SNUG_OUT_OF_MEMORY;
    queue_init(&device->copies);
    return team_create(host, &device->threads, (int32_t)snug_attr_int(host->options, "threads"));
}

static void destroy(snug_host *host)
{
    cpu_device *device = host->self;
    if (!device)
        return;
    queue_destroy(&device->copies);
    team_destroy(&device->threads);
}

static void describe(snug_host *host, snug_device_info *out_info)
{
    const int32_t threads = ((cpu_device *)host->self)->threads.size;
    *out_info = (snug_device_info){
        .size = sizeof *out_info,
        .threads = threads,
        .host_memory = 1,
        .alignment = 64,
        .arithmetic_rate = 50e9 * threads,
        .memory_rate = 12e9 * (threads < 8 ? threads : 8),
        .offload_rate = 1e9,
        .launch_seconds = 2e-6,
    };
}

static void enter(snug_host *host)
{
    team_enter(&((cpu_device *)host->self)->threads);
}

static void leave(snug_host *host)
{
    team_leave(&((cpu_device *)host->self)->threads);
}

static void parallel_for(snug_host *host, int64_t count, snug_work_fn *task, void *argument)
{
    team_run(&((cpu_device *)host->self)->threads, count, task, argument);
}

static snug_status allocate(snug_host *host, int64_t bytes, void **out_memory)
{
    *out_memory = host->allocate(host, bytes > 0 ? bytes : 1);
    return *out_memory ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

static void release(snug_host *host, void *memory)
{
    cpu_device *device = host->self;
    queue_wait(&device->copies, device->copies.submitted);
    host->release(host, memory);
}

static void transfer_piece(void *argument, int64_t piece, int32_t thread)
{
    (void)thread;
    const transfer *whole = argument;
    const int64_t start = piece * PIECE_BYTES, left = whole->bytes - start;
    transfer_run(&(transfer){.to = (char *)whole->to + start,
                             .from = whole->from ? (const char *)whole->from + start : NULL,
                             .bytes = snug_min(left, PIECE_BYTES)});
}

static snug_status copy(snug_host *host, int32_t queue, void *to, const void *from, int64_t bytes)
{
    transfer work = {.to = to, .from = from, .bytes = bytes};
    if (queue == SNUG_QUEUE_COPY)
        queue_submit(&((cpu_device *)host->self)->copies, work);
    else
        parallel_for(host, (bytes + PIECE_BYTES - 1) / PIECE_BYTES, transfer_piece, &work);
    return SNUG_OK;
}

static snug_status zero(snug_host *host, int32_t queue, void *memory, int64_t bytes)
{
    return copy(host, queue, memory, NULL, bytes);
}

static snug_status wait_for_copies(snug_host *host, int64_t count)
{
    const int error = queue_wait(&((cpu_device *)host->self)->copies, count);
    if (!error)
        return SNUG_OK;
    if (((cpu_device *)host->self)->copies.weights_failed)
        return host->fail(host, SNUG_IO_ERROR,
                          "cannot read a frozen weight from the model's file: %s; has the file changed?",
                          strerror(error));
    return host->fail(host, SNUG_IO_ERROR, "offloading failed: %s; check the disk of memory.offload_dir",
                      strerror(error));
}

static snug_status synchronize(snug_host *host)
{
    cpu_device *device = host->self;
    const snug_status status = wait_for_copies(host, device->copies.submitted);
    queue_clear_error(&device->copies);
    return status;
}

static snug_status reserve_events(snug_host *host, int32_t count)
{
    cpu_device *device = host->self;
    if (count <= device->event_count)
        return SNUG_OK;
    int64_t *events = host->allocate(host, count * (int64_t)sizeof *events);
    if (!events)
        return SNUG_OUT_OF_MEMORY;
    if (device->events) {
        memcpy(events, device->events, (size_t)device->event_count * sizeof *events);
        host->release(host, device->events);
    }
    device->events = events;
    device->event_count = count;
    return SNUG_OK;
}

static snug_status record(snug_host *host, int32_t queue, int32_t event)
{
    cpu_device *device = host->self;
    device->events[event] = queue == SNUG_QUEUE_COPY ? device->copies.submitted : 0;
    return SNUG_OK;
}

/* The copy queue never has to wait. The compute queue hears of a failure here, so that it reads no missing data. */
static snug_status wait_for_event(snug_host *host, int32_t queue, int32_t event)
{
    return queue == SNUG_QUEUE_COPY ? SNUG_OK : wait_for_copies(host, ((cpu_device *)host->self)->events[event]);
}

static snug_status start_copy_thread(snug_host *host)
{
    const int error = queue_start(&((cpu_device *)host->self)->copies);
    return error ? host->fail(host, SNUG_FAILED, "cannot start the thread that offloads: %s", strerror(error))
                 : SNUG_OK;
}

static snug_status open_store(snug_host *host, const char *directory, int64_t bytes, snug_store **out_store)
{
    const snug_status status = start_copy_thread(host);
    return status ? status : store_open(host, directory, bytes, out_store);
}

static void close_store(snug_host *host, snug_store *store)
{
    cpu_device *device = host->self;
    queue_wait(&device->copies, device->copies.submitted);
    if (store)
        store_close(host, store);
}

static snug_status write_store(snug_host *host, snug_store *store, int64_t offset, const void *from, int64_t bytes)
{
    queue_submit(&((cpu_device *)host->self)->copies, (transfer){NULL, from, bytes, *store, .offset = offset});
    return SNUG_OK;
}

static snug_status read_store(snug_host *host, snug_store *store, int64_t offset, void *to, int64_t bytes)
{
    queue_submit(&((cpu_device *)host->self)->copies, (transfer){to, NULL, bytes, *store, .offset = offset});
    return SNUG_OK;
}

static snug_status read_file(snug_host *host, int32_t descriptor, int64_t offset, void *to, int64_t bytes)
{
    const snug_status status = start_copy_thread(host);
    if (!status)
        queue_submit(&((cpu_device *)host->self)->copies,
                     (transfer){to, NULL, bytes, {descriptor, INT64_MAX}, offset, true});
    return status;
}

static const snug_device table = {
    .size = sizeof table,
    .describe = describe,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .zero = zero,
    .synchronize = synchronize,
    .parallel_for = parallel_for,
    .reserve_events = reserve_events,
    .record_event = record,
    .wait_event = wait_for_event,
    .open_store = open_store,
    .close_store = close_store,
    .write_store = write_store,
    .read_store = read_store,
    .read_file = read_file,
};

static const snug_option options[] = {
    SNUG_OPTION("threads", INT, NULL, .min = 1, .max = 1024,
                .help = "by default, the cores that the affinity mask and the CPU quota allow"),
    {0},
};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "device",
    .name = "cpu",
    .summary = "the host's own cores and memory; offloads to files",
    .options = options,
    .table = &table,
    .create = create,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
