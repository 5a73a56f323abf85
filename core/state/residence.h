/* Where states lie, and how elements get there and back: on the device, offloaded to a store, in the file that they
 * came from, or within another state. */
#pragma once

#include "state/device.h"
#include "state/state.h"

/* Weights are fetched below the graph instead; see fetch.h. */
static inline bool state_is_offloaded(const state *state)
{
    return state->at.kind == IN_STORE && state->spec.role == SNUG_STATE_POLICY;
}

static inline bool state_borrows_memory(const state *state)
{
    return state->at.kind == IN_ORIGINAL || state->at.kind == IN_RESULT;
}

/* In a store, or in the ring of fetched weights. */
static inline int64_t state_store_bytes(const state *state)
{
    return align_up(state_bytes(state), STORE_ALIGNMENT);
}

/* With every weight on the device. */
int64_t state_resident_bytes(const state *state, const device *device);
int64_t states_resident_bytes(const state_table *table, const device *device);
/* Gives each state that `belongs` there a place in the store, which is opened unless it is open. */
snug_status states_open_store(state_table *table, device *device, const char *offload_dir,
                              bool (*belongs)(const state *), snug_store **store);
/* Gives zeroed room to every state that has none, but for the base. Offloaded states get theirs all at once. */
snug_status states_allocate(state_table *table, device *device, const char *offload_dir);
/* Moves a weight that is not of the base to the store of such weights, or back to the device. */
snug_status state_move(state_table *table, device *device, const char *offload_dir, state *weight, bool to_store);
void states_release(state_table *table, device *device);

static inline int64_t state_chunk_elements(const device *device, const state *state)
{
    return device->bounce_bytes / MAX(snug_dtype_bytes(state->spec.type.dtype), 1);
}

/* `count` elements from `first`: to or from host memory as they are, or to it in any dtype. */
snug_status state_transfer(device *device, const state *state, int64_t first, int64_t count, void *host, bool writing);
snug_status state_read(device *device, const state *state, int64_t first, int64_t count, void *to, snug_dtype dtype);
snug_status state_fill(device *device, const state *state, double value);
snug_status state_copy(device *device, const state *to, const state *from);
