/* How a state is divided among ranks: by pipeline stage, cut along an axis by tensor parallelism, and sharded by
 * ZeRO. Files and programs always see the whole. */
#pragma once

#include "state/residence.h"

enum { NOT_HELD = -1 };

/* The runs of elements in which a state can be sharded, or 0 if it cannot. */
int64_t state_shard_unit(const state *state, int32_t ranks);
/* Narrow a state to a rank's share: first along an axis, then to a stretch of what is left, which becomes flat. */
void state_cut(state *state, snug_cut cut, int32_t rank, int32_t ranks);
void state_shard(state *state, int32_t rank, int32_t ranks);

/* Declares what is kept for `like`. State of the shape that this rank holds of that is divided as it is, and any other
 * lies whole on its stages. What is kept for several weights lies on every stage. */
snug_status state_declare_beside(state_table *table, snug_state_spec spec, state *like, state **out_state);

/* Whether some rank lacks some of it. */
static inline bool state_is_spread(const state *state)
{
    return state->part.stages || state->part.cut.blocks || state->part.sharded;
}

/* Of the ranks that hold the same elements, whether this is the one that counts them in a norm or a file. */
bool state_is_counted(const state *state, const ranks *ranks);

/* How many elements of the whole, from `index`, lie together here, from `*out_own`; or are all NOT_HELD. */
int64_t state_next_range(const state *state, int64_t index, int64_t *out_own);

/* All ranks call these for a state that is spread. The first keeps the dtype, and needs room for whole words of four
 * bytes. For the second, `to` may be NULL. */
snug_status state_gather(ranks *ranks, device *device, const state *state, int64_t first, int64_t count, void *to);
snug_status state_read_whole(ranks *ranks, device *device, const state *state, void *to, snug_dtype dtype);
