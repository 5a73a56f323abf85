/* State: named tensors that outlive plans, such as weights, buffers, and what optimizers and scalers keep. This file
 * says what a state is, residence.h where it lies, and partition.h how it is divided among ranks.
 *
 * base     frozen state that keeps its first value for good, and so can be read again from its source at any time
 * blocks   a weight of the base as a quantizer rounds it: a state of the base too, which is held in the weight's place
 * owner    the model, the adapter or the quantizer, whichever gives a state its first value */
#pragma once

#include "state/tensor_file.h"

#include <snug/parallel.h>

/* All but the first are made from one of the model's states, their `original`, and last for one step. */
typedef enum purpose {
    STATE_LASTING,
    STATE_GRADIENT_SUM, /* for gradient accumulation and all-reduce */
    STATE_SHADOW,       /* a buffer's next value, until the update commits it */
    STATE_COMM_BUFFER,  /* a gradient in the 16 bits in which it is sent */
    STATE_SHARD         /* under ZeRO 1 and 2, the part of a weight that this rank updates */
} purpose;

typedef struct residence {
    /* A sum over one micro-batch may be left as a result in the arena, so that it takes no room until it is made. */
    enum { ON_DEVICE, IN_STORE, IN_FILE, IN_ORIGINAL, IN_RESULT } kind;
    bool ready; /* it has room and a value */
    char *memory;
    snug_store *store;
    int64_t store_offset;
} residence;

/* Which elements of a state this rank holds. */
typedef struct partition {
    snug_type whole;
    uint64_t stages; /* bit k: pipeline stage k holds it; 0 for all */
    bool absent;     /* this rank's does not */
    snug_cut cut;    /* by tensor parallelism, if it has blocks: `run` elements from `start` in every `period` */
    int64_t period, start, run, cut_unit;
    bool sharded; /* of those, only a range after `skipped`. Each unit is the elements that are dealt out together */
    int64_t skipped, shard_unit;
    snug_type unsharded;
} partition;

/* How a weight's gradient reaches the other ranks. */
typedef struct route {
    int32_t order; /* from 1, as the backward pass makes them; 0 if it has no gradient */
    int32_t bucket;
    snug_dtype comm_dtype; /* 0 for float32 */
    int32_t sharded;       /* 0 or a SNUG_SHARD_* */
} route;

typedef struct state {
    snug_state_spec spec; /* first, so that plugins can be shown a list of states; with the type of this rank's part */
    int32_t id;           /* for a pass's own arrays: even for the model's states, odd for the policies' */
    purpose purpose;
    bool base;
    bool changes; /* a buffer that training assigns */
    bool saved;   /* in snapshots */
    bool written; /* a gradient sum, by this step's last micro-batch */
    instance *owner;
    stored_tensor stored; /* gives the first value in the owner's place, if it has a file */
    struct state *original;
    struct state *blocks;              /* whose `original` it is, if it is rounded; it is then absent on every rank */
    struct state *comm_buffer, *shard; /* of a gradient sum; may be NULL */

    residence at;
    partition part;
    route route;
} state;

typedef struct state_table {
    pool *pool;
    LIST(state *) all;
    name_map by_name;
    snug_store *store;
    snug_store *weight_store; /* has a place for each weight that is not of the base */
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

/* This rank's part, as the model reads it. */
static inline const snug_type *state_unsharded(const state *state)
{
    return state->part.sharded ? &state->part.unsharded : &state->spec.type;
}

/* A weight that trains, or would but for `freeze`. */
static inline bool state_is_own_weight(const state *state)
{
    return state->spec.role == SNUG_STATE_WEIGHT && !state->base;
}

static inline bool state_trains(const state *state, const snug_attr *freeze)
{
    return state_is_own_weight(state) && !snug_patterns_select(freeze, state->spec.name);
}

static inline bool state_is_in_weights_file(const state *state)
{
    return state->spec.role == SNUG_STATE_WEIGHT || state->spec.role == SNUG_STATE_BUFFER;
}
