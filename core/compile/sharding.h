/* Weights that are divided among ranks: their exchanges and their updates. An optimizer updates a ZeRO shard or a
 * tensor-parallel cut as it is, if that splits none of its blocks. Else it gets the whole weight. */
#pragma once

#include "compile/training.h"

typedef struct weight_update {
    snug_update public; /* first, so that its services can find the rest */
    const training *training;
    state *weight, *updated;
} weight_update;

/* Takes the gradients from the sums of a split batch, and commits its shadows. */
snug_status take_sums(training *training);
instance *optimizer_of(const training *training, const state *held);
/* The run of elements that the weight's optimizer updates together. 0 if it needs them all, or the cut splits a run. */
int64_t optimizer_block(const training *training, const state *weight);
/* Whether this rank holds a weight whole, but updates only its shard, as under ZeRO 1 and 2. */
bool updates_shard(const training *training, const state *weight);
/* From this rank's part of a tensor that is divided as `updated` is to the whole, and back. */
snug_value gather_part(const snug_update *public, snug_value x);
snug_value take_part(const snug_update *public, snug_value x);
/* ZeRO 3: makes all that reads a sharded weight read one that is gathered, one reader ahead, once in each pass. */
snug_status gather_shards(graph *graph);
/* ZeRO 2 and 3: reduce-scatters each gradient as soon as it is made, and adds this rank's share to its sum. `sums` is
 * by weight, and NULL for those that are not sharded. */
snug_status scatter_gradients(const training *training, state *const *sums);
