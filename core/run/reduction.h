/* The bucketed all-reduce of DDP, and ZeRO's reduce-scatter and all-gather. All of it is in place, in state. */
#pragma once

#include "schedule/plan_set.h"

typedef struct reduction {
    ranks *ranks;
    int32_t count, started;
    state **sums; /* those that this rank holds, in the order in which they travel */
    snug_exchange *exchanges;
} reduction;

/* Once the update is compiled and the state has memory: zeroes the sums and fills the shadows. */
snug_status reduction_begin(plan_set *set);
/* Starts each bucket whose sums are all written, once those before it have started. */
snug_status reduction_hear(reduction *reduction, const task *task);
snug_status reduction_flush(reduction *reduction);
/* Adds up the gradients of weights that several stages hold. */
snug_status reduction_join_tied(reduction *reduction, const state_table *model_states);
/* Gives every rank the parts of the weights that the others have updated. */
snug_status reduction_gather_weights(reduction *reduction);
