/* Gradient accumulation, data parallelism and the 1F1B pipeline schedule: count the valid targets, add each
 * micro-batch's gradients to the sums, reduce, and update. A round is one micro-batch. */
#pragma once

#include "passes/runner.h"

/* A training step under way. */
typedef struct step {
    const runner *runner;
    batch *batch;
    run run; /* the one that updates */
    field_need needs[MAX_FIELDS];
    double loss_sum, count, finite, scale;
    double lr; /* of the last parameter group */
} step;

/* For samples of this rank's share. */
snug_random_key step_random_key(const step *step, int64_t first, int64_t samples);
snug_status run_micro_batches(step *step, int64_t micro);
