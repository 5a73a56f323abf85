/* One run of a plan: the addresses of its tensors, the launches of its kernels, and its results. */
#pragma once

#include "run/workspace.h"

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
    bool idle;                   /* it has no samples, and runs only the kernels that keep its shards */
    struct reduction *reduction; /* if not NULL, it hears of each gradient sum that is written */
} run;

static inline char *run_arena(const run *run)
{
    const workspace *shared = run->workspace;
    if (run->plan->program.reads_results)
        return shared->memory;
    return shared->memory + shared->size.flights * shared->size.inbox_bytes + run->flight * shared->size.flight_bytes;
}

/* Of what does not lie in the arena, or else lies at that offset, as a launch has it. */
char *location_address(const run *run, location location, int64_t arena_offset);
/* Of a launch's inputs and then its outputs. NULL for an input that is left out. */
void *tensor_address(const run *run, const launch *launch, int32_t tensor);
/* In the arena or the ring. */
char *address_at(const run *run, int64_t offset);
snug_status run_kernel(const run *run, const launch *launch, void *queue, bool followed);
/* On the device, until the next run. */
const char *result_address(const run *run, const result *result);
/* Elements of a result, converted to `dtype`. */
snug_status result_read(const run *run, const result *result, int64_t first, int64_t count, void *to, snug_dtype dtype);
/* Adds a scalar result to `*sum`, or makes that NaN if there is no such result. */
snug_status add_scalar_result(const run *run, const char *name, double *sum);
