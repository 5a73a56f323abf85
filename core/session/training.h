/* What backward.c and update.c share while they add the second half of a step's graph. */
#ifndef CORE_TRAINING_H
#define CORE_TRAINING_H

#include "compile/step_graph.h"

static const snug_type float_scalar = {.dtype = SNUG_F32};

typedef struct training {
    step_graph *step;
    graph *graph;
    config *config;
    const ranks *ranks;
    snug_value scale;
    int32_t count; /* of the weights that have a gradient */
    snug_value *weights, *gradients;
    state **updated; /* the weight, or this rank's window on it */
} training;

/* backward.c */
snug_status make_room(training *training, int32_t count);
snug_status read_scale(training *training);
/* What reads a gradient runs as soon as that is made, while it is in the cache, so that it can be freed early. */
void follow(const training *training, int32_t weight, int32_t phase);
/* Declares the state "KIND/NAME" for one of the model's, of which this rank holds the same part as of `like`. */
snug_status declare_like(const training *training, int32_t role, const char *kind, state *original, const state *like,
                         state **out_state);

/* update.c */
snug_status take_sums(training *training);
snug_status add_update(training *training);

#endif
