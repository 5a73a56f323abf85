/* Kind "schedule": the learning rate of each step. */
#ifndef SNUG_SCHEDULE_H
#define SNUG_SCHEDULE_H

#include "plugin.h"

enum { SNUG_SCHEDULE_NUMBERS = 8 };

typedef struct snug_progress {
    uint32_t size;
    int32_t evaluates;   /* 1 if the manifest has data to evaluate on */
    int64_t updates;     /* so far; a skipped step makes none */
    int64_t total_steps; /* of the run, or 0 if that is not known */
    /* SNUG_SCHEDULE_NUMBERS that start as zeros, and that only `observe` may change, to finite ones. Snapshots hold
     * them, and a swap keeps them unless it names another schedule. Keep no other state. */
    double *numbers;
} snug_progress;

typedef struct snug_schedule {
    uint32_t size;
    /* [step] What takes the place of a parameter group's `lr` in the next step: finite, and not negative. */
    double (*rate)(snug_host *host, const snug_progress *progress, double lr);
    /* [load] Optional. Refuses a run that lacks what the schedule needs. */
    snug_status (*check)(snug_host *host, const snug_progress *progress);
    /* [step] Optional. Hears the loss of each evaluation on the manifest's data, but for one that only ends a run. */
    void (*observe)(snug_host *host, const snug_progress *progress, double loss);
} snug_schedule;

#endif
