/* Weight streaming. Weights of the base that do not fit stay off the device, and are fetched ahead of each kernel that
 * reads them: from their own file if the device can read that, else from a store. They pass through a ring buffer in
 * the workspace, so neither the choice of kernels nor a checkpoint strategy knows of it. */
#pragma once

#include "compile/program.h"

typedef struct fetching {
    bool reads_files, has_store;
    /* Which weights: this many sixty-fourths of those up to `largest` bytes, spread evenly over the layers. */
    int32_t share;
    int64_t largest;
    int64_t bytes, ring_bytes; /* of those weights, and of the ring */
    double rate;               /* the device's, in bytes a second */
} fetching;

/* Fetches as few as save `excess` bytes, or else all that can be. */
fetching fetching_choose(const model *model, const device *device, const char *offload_dir, int64_t excess);

static inline int64_t ring_room(const state *state)
{
    return state ? align_up(state_bytes(state), STORE_ALIGNMENT) : 0;
}

/* NULL if that input is not fetched. The second gives the room that all of a task's take. */
const state *fetched_input(const fetching *fetching, const task *task, int32_t input);
int64_t ring_room_for_inputs(const fetching *fetching, const task *task);
/* Moves the base to where `fetching` says, and gives it its values. */
snug_status fetching_place(const fetching *fetching, model *model, device *device, const char *offload_dir);
