/* Named tensors that outlive plans: weights, buffers, and what optimizers and scalers keep. */
#ifndef CORE_STATE_H
#define CORE_STATE_H

#include "device.h"

#include <snug/graph.h>

/* Beside the roles of graph.h: what lasts from one micro-batch to the next, but not beyond the step. */
enum { STATE_GRADIENT_SUM = 100, STATE_SHADOW = 101 };

typedef struct state {
    snug_state_spec spec;
    bool trains;
    bool offloaded;
    struct state *original; /* the model's state that a gradient sum or a shadow stands for */

    bool ready;   /* it has memory, or a place in the store, and a value */
    char *memory; /* on the device */
    snug_store *store;
    int64_t store_offset;

    int32_t mark; /* for one pass at a time */
} state;

typedef struct state_table {
    pool *pool;
    LIST(state *) all;
    name_map by_name;
    snug_store *store;
} state_table;

/* Finds the state, or adds it with no memory. */
snug_status state_declare(state_table *table, const snug_state_spec *spec, state **out_state);

static inline int64_t state_bytes(const state *state)
{
    return snug_type_bytes(&state->spec.type);
}

static inline bool state_is_in_weights_file(const state *state)
{
    return state->spec.role == SNUG_STATE_WEIGHT || state->spec.role == SNUG_STATE_BUFFER;
}

static inline bool state_lasts_one_step(const state *state)
{
    return state->spec.role >= STATE_GRADIENT_SUM;
}

/* What the table's states take on the device. */
int64_t states_resident_bytes(const state_table *table, const device *device);
/* Gives zeroed room to every state that has none. Offloaded states get theirs all at once. */
snug_status states_allocate(state_table *table, device *device, const char *offload_dir);
void states_release(state_table *table, device *device);

/* Large states pass through the host in chunks, so that nothing is held twice. */
enum { CHUNK_ELEMENTS = 8 << 10 };

/* `count` elements from `first`, to or from host memory of any dtype. */
snug_status state_read(device *device, const state *state, int64_t first, int64_t count, void *to, snug_dtype dtype);
snug_status state_write(device *device, const state *state, int64_t first, int64_t count, const void *from,
                        snug_dtype dtype);
snug_status state_fill(device *device, const state *state, double value);
snug_status state_copy(device *device, const state *to, const state *from);

#endif
