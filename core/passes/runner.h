/* What it takes to run plans on staged batches. */
#pragma once

#include "data/batch.h"
#include "run/execute.h"

typedef struct runner {
    context *context;
    const config *config;
    const model *model;
    plan_set *plans;
    workspace *workspace;
    data_loader *data;
    ranks *ranks;
    int64_t seed, step; /* the steps that have been taken */
    position position;  /* of the next training batch */
} runner;

/* Stages this rank's share of `total` samples of a program's batch, from `first`. */
snug_status runner_stage(const runner *runner, const snug_batch *given, const signature *fields, const plan *plan,
                         int64_t first, int64_t total, share share, batch **out_batch);
/* Points a run at a plan, and at the samples of a staged batch from `first`. */
void runner_aim(const runner *runner, plan *plan, const batch *batch, int64_t first, run *run);
/* Also prepares and executes it. The caller has set the run's scalars. */
snug_status runner_run(const runner *runner, plan *plan, const batch *batch, int64_t first, run *run);
