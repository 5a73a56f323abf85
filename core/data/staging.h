/* Prefetching: up to two slots, and the thread that fills one while a step reads the other. */
#pragma once

#include "base/worker.h"
#include "data/sampler.h"
#include "schedule/plan_set.h"

typedef struct staging {
    context *context;
    device *device;
    staging_need size;
    slot slots[2];

    worker reader;
    read_job job;
    snug_status job_status;
    fault job_fault;
} staging;

snug_status staging_fit(staging *staging, staging_need size);
void staging_release(staging *staging);
snug_status slot_upload(device *device, const slot *slot);
/* Until nothing is being read ahead. */
void staging_wait(staging *staging);
/* A slot that nothing else is using, preferably not the one with the training batch at `next`. */
slot *staging_take(staging *staging, position next);
/* The job's batch, which may have been read ahead; then starts to read the one after it. */
snug_status staging_next_training(staging *staging, read_job job, batch **out_batch);
