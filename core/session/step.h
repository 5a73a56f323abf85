/* A step under way. */
#ifndef CORE_STEP_H
#define CORE_STEP_H

#include "session/runtime.h"

typedef struct step {
    session *session;
    batch *batch;
    run run; /* the one that updates */
    field_need needs[MAX_FIELDS];
    double loss_sum, count, finite, scale;
} step;

/* For samples of this rank's share. */
snug_random_key step_random_key(const step *step, int64_t first, int64_t samples);
/* micro_batches.c */
snug_status run_micro_batches(step *step, int64_t micro);

#endif
