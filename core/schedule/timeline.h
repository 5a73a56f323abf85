/* A program under one schedule: the flat list of launches over the arena, which the executor replays. */
#pragma once

#include "schedule/fetch.h"
#include "schedule/verify.h"

typedef enum launch_kind {
    LAUNCH_KERNEL,
    LAUNCH_WRITE, /* from the arena to a store, on the copy queue */
    LAUNCH_READ,
    LAUNCH_HOLD, /* nothing to do: a repeated store, which only makes its buffer last until here */
    LAUNCH_EXCHANGE,
    LAUNCH_PAUSE
} launch_kind;

enum { NO_EVENT = -1 };
#define RING_START (INT64_C(1) << 61) /* offsets from here on lie in the ring of fetched weights */

typedef struct launch {
    launch_kind kind;
    task *task;            /* NULL for an offloaded activation */
    int64_t *offsets;      /* in the arena or the ring, of a kernel's tensors that lie there */
    int64_t offset;        /* in the arena, of a kernel's workspace or of what is transferred */
    int32_t wait;          /* the transfer that a kernel must wait for, or NO_EVENT */
    bool finishes;         /* it must wait for the exchanges in the background */
    double start, seconds; /* by the cost model */

    int32_t event;               /* a transfer uses this one and the next */
    const state *state;          /* whose store it is, or NULL for that of activations */
    int64_t store_offset, bytes; /* the latter also of the pieces that a kernel reads */
    int32_t due, last_read;      /* of a fetch: the launch that it starts before, and the last that reads it */

    /* Of the kernels that start here; see run/launch.h. */
    snug_recording *recording;
    uint64_t recorded_addresses;
    bool unrecordable;
} launch;

typedef struct timeline {
    pool pool;
    schedule schedule;
    trace trace;
    launch *launches;     /* one for each action */
    LIST(launch) fetches; /* and the write-backs of weights that are updated in the ring */
    int32_t commit;       /* the first launch that changes lasting state; from there a step must run to its end */
    const launch *pause;  /* may be NULL */
    int32_t events;
    int64_t *result_offsets;
    int64_t arena_bytes, store_bytes;
    int64_t read_bytes, written_bytes; /* of files and stores, in one run */
    double seconds, busy_seconds;      /* the latter with no waits for transfers */
    int64_t runs;                      /* that ended well */
    device *recorder;                  /* NULL until there is a recording */
} timeline;

/* Replaces `*out_timeline`. With no strategy, tasks run in their listed order; a strategy may miss `budget`. */
snug_status timeline_create(const program *program, instance *strategy, int64_t budget, const fetching *fetching,
                            timeline **out_timeline);
void timeline_destroy(timeline **owner);
