/* Kind "device": memory, in-order queues and a cost model.
 *
 * Work on a queue may finish after the call that enqueued it. Its failure sticks until `synchronize` reports it. */
#ifndef SNUG_DEVICE_H
#define SNUG_DEVICE_H

#include "plugin.h"

/* The default device, whose kernels also run what another device's cannot. */
#define SNUG_HOST_DEVICE "cpu"

enum { SNUG_QUEUE_COMPUTE = 0, SNUG_QUEUE_COPY = 1 };

typedef struct snug_device_info {
    uint32_t size;
    int32_t threads;
    int32_t host_memory; /* 1 if the host can read and write the device's memory directly */
    int64_t alignment;   /* of allocations and workspaces; a power of two */
    /* Operations, bytes of memory traffic and bytes to or from a store, each a second; and the time of an empty launch.
     * They are nominal, never timings, so that plans repeat. */
    double arithmetic_rate, memory_rate, offload_rate;
    double launch_seconds;
    const char *model;       /* optional: the hardware's name, for messages */
    uint64_t refused_dtypes; /* bit k: it cannot compute in the snug_dtype k */
    int32_t offloads;        /* 1 to offload even without memory.offload_dir */
    int32_t records;         /* 1 if launches are to be recorded and replayed */
} snug_device_info;

/* Room for offloaded tensors outside the device's memory. */
typedef struct snug_store snug_store;
/* Work of the compute queue that can be enqueued again as one piece. */
typedef struct snug_recording snug_recording;

typedef struct snug_device {
    uint32_t size;
    /* [load] */
    void (*describe)(snug_host *host, snug_device_info *out_info);
    /* [step] Optional. They bracket every call of the runtime, on the caller's thread: `enter` sets what kernels
     * need of that thread, such as its OpenMP thread count, and `leave` restores it. */
    void (*enter)(snug_host *host);
    void (*leave)(snug_host *host);
    /* [plan] Zeroed memory. Releasing it returns it to the system. */
    snug_status (*allocate)(snug_host *host, int64_t bytes, void **out_memory);
    void (*release)(snug_host *host, void *memory);

    /* [step] Either side may be host memory, which must stay valid until `synchronize`. */
    snug_status (*copy)(snug_host *host, int32_t queue, void *to, const void *from, int64_t bytes);
    snug_status (*zero)(snug_host *host, int32_t queue, void *memory, int64_t bytes);
    /* [step] Waits until every queue is empty. */
    snug_status (*synchronize)(snug_host *host);
    /* [step] Optional. What kernels get as snug_launch.queue. */
    void *(*native_queue)(snug_host *host, int32_t queue);
    /* [step] Optional. See snug_host.parallel_for. */
    void (*parallel_for)(snug_host *host, int64_t count, snug_work_fn *work, void *argument);

    /* The next seven are optional as a whole; without them nothing is offloaded. */

    /* [plan] Makes events 0 to count - 1 usable. */
    snug_status (*reserve_events)(snug_host *host, int32_t count);
    /* [step] A wait holds later work on its queue until the work before the event's last record is done. */
    snug_status (*record_event)(snug_host *host, int32_t queue, int32_t event);
    snug_status (*wait_event)(snug_host *host, int32_t queue, int32_t event);
    /* [plan] A zeroed store with all its space reserved, which does not outlive the process. `directory` is the
     * manifest's memory.offload_dir. */
    snug_status (*open_store)(snug_host *host, const char *directory, int64_t bytes, snug_store **out_store);
    void (*close_store)(snug_host *host, snug_store *store);
    /* [step] On the copy queue. The memory is the device's or the host's. */
    snug_status (*write_store)(snug_host *host, snug_store *store, int64_t offset, const void *from, int64_t bytes);
    snug_status (*read_store)(snug_host *host, snug_store *store, int64_t offset, void *to, int64_t bytes);

    /* The next three are optional as a whole: host memory in which batches are staged. */

    /* [plan] Zeroed, and aligned to 64 bytes. */
    snug_status (*allocate_staging)(snug_host *host, int64_t bytes, void **out_memory);
    void (*release_staging)(snug_host *host, void *memory);
    /* [step] Copies from there to the device beside the queues, and waits. It runs on the thread that reads ahead,
     * during any other slot, and must not call the host. If it returns false, `copy` is used instead. */
    bool (*upload)(snug_host *host, void *to, const void *from, int64_t bytes);

    /* The next four are optional as a whole: launches are recorded once and then replayed. */

    /* [step] Between the two, what kernels enqueue on the compute queue is recorded and does not run. If either
     * fails, nothing is left of it, and the launches are made one by one. */
    snug_status (*begin_recording)(snug_host *host);
    snug_status (*end_recording)(snug_host *host, snug_recording **out_recording);
    snug_status (*replay)(snug_host *host, snug_recording *recording);
    void (*release_recording)(snug_host *host, snug_recording *recording);

    /* [step] Optional. Measures what is in use beside this instance's allocations, such as a driver's own memory. */
    snug_status (*measure)(snug_host *host, int64_t *out_overhead_bytes, int64_t *out_free_bytes);
    const char *comm; /* optional: the comm plugin to use when the manifest names none */

    /* [step] Optional, beside the events. On the copy queue, reads from a file that stays open until `synchronize`.
     * Without it, frozen weights that do not fit are fetched from a store. */
    snug_status (*read_file)(snug_host *host, int32_t descriptor, int64_t offset, void *to, int64_t bytes);

    /* Optional, ends with NULL, and takes the place of every slot. The entry then stands for the first of these
     * devices that every rank can create, which gets those of the options that it has. */
    const char *const *candidates;
} snug_device;

#endif
