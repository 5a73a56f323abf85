/* Replays a plan. Nothing here allocates or decides. */
#ifndef CORE_EXECUTE_H
#define CORE_EXECUTE_H

#include "schedule/plan.h"

/* What all plans share. It holds nothing between steps. */
typedef struct workspace {
    device *device;
    ranks *ranks;
    char *memory; /* each flight's inbox, and then the arena, of which each flight has an equal part */
    char *ring;   /* for fetched weights; it follows those */
    int64_t arena_bytes, inbox_bytes, flight_bytes, ring_bytes;
    int32_t flights;
    snug_store *store;   /* for offloaded activations */
    int64_t store_bytes; /* for each flight */
    int32_t events;
    snug_exchange *relayed; /* room for what two runs send and receive */
    int32_t relayed_capacity;
} workspace;

typedef struct run {
    workspace *workspace;
    plan *plan;
    step_scalars scalars;
    char *fields[MAX_FIELDS]; /* on the device */
    bool profiled;            /* each kernel is waited for, timed and reported */
    bool committed;           /* set once lasting state has begun to change */

    int32_t flight;
    int32_t fetched;             /* how many of the plan's fetches have started */
    bool paused;                 /* the next execute goes on from the pause */
    bool idle;                   /* it only takes part in the exchanges, with zeros */
    struct reduction *reduction; /* if not NULL, it hears of each gradient sum that is written */
} run;

static inline char *run_arena(const run *run)
{
    const workspace *shared = run->workspace;
    return shared->memory + shared->flights * shared->inbox_bytes + run->flight * shared->flight_bytes;
}

/* Sizes the workspace for the set's plans. It is freed before it is allocated again, so never held twice. */
snug_status workspace_fit(workspace *workspace, const plan_set *set);
void workspace_release(workspace *workspace);
snug_status plan_prepare(plan *plan);

/* To the end or to the pause. Among several ranks, a failure is deferred and makes the rest of the run idle. */
snug_status execute(run *run);
/* Of what does not lie in the arena, or else lies at that offset, as a launch has it. */
char *location_address(const run *run, location location, int64_t arena_offset);
/* Of a launch's inputs and then its outputs. NULL for an input that is left out. */
void *tensor_address(const run *run, const launch *launch, int32_t tensor);
snug_status run_kernel(const run *run, const launch *launch, void *queue, bool followed);
/* On the device, until the next run. */
const char *result_address(const run *run, const result *result);
/* Elements of a result, converted to `dtype`. */
snug_status result_read(const run *run, const result *result, int64_t first, int64_t count, void *to, snug_dtype dtype);

#endif
