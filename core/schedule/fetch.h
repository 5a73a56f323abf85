/* Weight streaming. Weights that do not fit stay off the device, and are fetched ahead of each kernel that reads them:
 * from their own file if they are of the base and the device can read that, else from a store. They pass through a ring
 * buffer in the workspace, so neither the choice of kernels nor a checkpoint strategy knows of it. One that is updated
 * there is written back. A kernel that can do with pieces of a weight reads those itself. */
#pragma once

#include "compile/program.h"

typedef struct fetching {
    bool reads_files, has_store;
    bool trained;   /* also weights that are not of the base */
    int64_t widest; /* the largest that a task needs whole; those above it are the first to go */
    /* Of the rest: this many sixty-fourths of those up to `largest` bytes, spread evenly over the layers. */
    int32_t share;
    int64_t largest;
    int64_t bytes, ring_bytes; /* of those weights, and of the ring */
} fetching;

/* Given the first four fields, fetches as few as save `excess` bytes and then `room` more. If none do, it fetches all
 * that it can, and the ring gets at most `ring_share` of what that leaves. */
fetching fetching_choose(fetching all, const model *model, const device *device, int64_t excess, int64_t room,
                         double ring_share);
bool is_fetched(const fetching *fetching, const state *state);
bool lies_in_file(const fetching *fetching, const state *state);

/* The state behind one of a task's tensors, if the task needs it whole; else NULL. */
const state *whole_state(const task *task, int32_t tensor);
/* The first of the task's tensors that needs the same state whole. */
int32_t first_alias(const task *task, int32_t tensor);
/* The room that all of a task's fetched weights take. */
int64_t ring_room_for_task(const fetching *fetching, const task *task);
/* Moves the weights to where `fetching` says, and gives the base its values. */
snug_status fetching_place(const fetching *fetching, model *model, device *device, const char *offload_dir);
