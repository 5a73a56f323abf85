/* Named tensors that outlive plans: weights, buffers, and what optimizers and scalers keep. */
#ifndef CORE_STATE_H
#define CORE_STATE_H

#include "state/device.h"
#include "state/tensor_file.h"

#include <snug/parallel.h>

/* Beside the roles of graph.h: what does not last beyond the step. A wire holds a gradient in the 16 bits in which it
 * travels. A window is the part of a weight that this rank updates, and lies in the weight's own memory. */
enum { STATE_GRADIENT_SUM = 100, STATE_SHADOW = 101, STATE_WIRE = 102, STATE_WINDOW = 103 };

/* Which elements of a state this rank holds. See part.h. */
typedef struct part {
    snug_type whole;
    uint64_t stages; /* bit k: stage k holds it; 0 for all */
    bool absent;     /* this rank's does not */
    snug_cut cut;    /* no blocks if it is not cut; else `run` elements from `start` in every `period` */
    int64_t period, start, run;
    bool sharded; /* of those, only a stretch after `skipped` */
    int64_t skipped;
} part;

/* How a weight's gradient reaches the other ranks. */
typedef struct route {
    int32_t order; /* from 1, as the backward pass makes them; 0 if it has no gradient */
    int32_t bucket;
    snug_dtype wire; /* 0 for float32 */
    bool sharded;
} route;

typedef struct state {
    snug_state_spec spec; /* with the type of this rank's part */
    int32_t index;        /* in its table */
    part part;
    route route;
    bool trains;
    bool changes; /* a buffer that training assigns */
    bool offloaded;
    bool base;            /* it keeps its first value for good, so it is not saved, and can be read again at any time */
    instance *owner;      /* of a model's state: the model or the adapter, which gives the first value */
    stored_tensor stored; /* unless this has a file */
    struct state *original;      /* the model's state, for those that last one step */
    struct state *wire, *window; /* of a gradient sum; may be NULL */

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

static inline int64_t state_elements(const state *state)
{
    return state->part.absent ? 0 : snug_type_elements(&state->spec.type);
}

static inline int64_t state_bytes(const state *state)
{
    return state_elements(state) * snug_dtype_bytes(state->spec.type.dtype);
}

static inline bool state_is_in_weights_file(const state *state)
{
    return state->spec.role == SNUG_STATE_WEIGHT || state->spec.role == SNUG_STATE_BUFFER;
}

static inline bool state_is_in_snapshot(const state *state)
{
    return (state_is_in_weights_file(state) && !state->base) || state->spec.role == SNUG_STATE_POLICY;
}

static inline bool state_lasts_one_step(const state *state)
{
    return state->spec.role >= STATE_GRADIENT_SUM;
}

static inline int64_t state_resident_bytes(const state *state, const device *device)
{
    return state->offloaded || state->spec.role == STATE_WINDOW ? 0
                                                                : align_up(state_bytes(state), device->info.alignment);
}

/* What the table's states take on the device. */
int64_t states_resident_bytes(const state_table *table, const device *device);
/* Gives zeroed room to every state that has none, but for the base. Offloaded states get theirs all at once. */
snug_status states_allocate(state_table *table, device *device, const char *offload_dir);
void states_release(state_table *table, device *device);

static inline int64_t state_chunk_elements(const device *device, const state *state)
{
    return device->bounce_bytes / LARGER(snug_dtype_bytes(state->spec.type.dtype), 1);
}

/* `count` elements from `first`: to or from host memory as they are, or to it in any dtype. */
snug_status state_transfer(device *device, const state *state, int64_t first, int64_t count, void *host, bool writing);
snug_status state_read(device *device, const state *state, int64_t first, int64_t count, void *to, snug_dtype dtype);
snug_status state_fill(device *device, const state *state, double value);
snug_status state_copy(device *device, const state *to, const state *from);

#endif
