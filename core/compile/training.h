/* What the backward pass and the update share: the weights, their gradients and the loss scale of AMP. */
#pragma once

#include "compile/step_graph.h"

typedef struct training {
    step_graph *step;
    graph *graph;
    config *config;
    const ranks *ranks;
    snug_value scale;
    int32_t count; /* of the weights that have a gradient */
    snug_value *weights, *gradients;
    state **updated; /* the weight, or this rank's shard of it */
} training;

snug_status make_room(training *training, int32_t count);
snug_status read_scale(training *training);
/* What reads a gradient runs as soon as that is made, while it is in the cache, so that it can be freed early. */
void follow(const training *training, int32_t weight, int32_t phase);
/* Declares the state "KIND/NAME" beside another, as state_declare_beside does. */
snug_status declare_like(const training *training, purpose purpose, const char *kind, state *like,
                         const snug_type *type, state **out_state);
/* Puts a state of the policies in the store, if the levers go as far as `level`. An open store takes no more. */
void offload_from(const training *training, int32_t level, state *state);
/* The weight's parameter group. */
int32_t group_of(const training *training, const state *weight);
/* Adds `all_gather` or `share`, which deal out axis 0 within a group of ranks. */
snug_value emit_dealt(graph *graph, const char *op, snug_value x, int32_t group, int64_t length, int64_t unit);
