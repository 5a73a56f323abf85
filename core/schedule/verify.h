/* Checks what a checkpoint strategy gives against the rules of snug/checkpoint.h, and does the liveness analysis. */
#pragma once

#include "plugin/instance.h"

#include <snug/checkpoint.h>

typedef struct schedule {
    snug_action *actions;
    int32_t count;
} schedule;

/* What one run or load made of a buffer. */
typedef struct copy {
    int32_t buffer;
    int32_t first, last;
    int32_t interval; /* which it shares with the copy that it was written over */
} copy;

typedef struct trace {
    LIST(copy) copies;             /* in the order in which they are made */
    LIST(snug_interval) intervals; /* first the workspace of each step, then those of the copies */
    int64_t live_bytes;            /* at the peak */
    int64_t activation_bytes;      /* the most that results of the forward phase hold at once */
    int32_t recomputed;            /* runs beyond each task's first */
} trace;

snug_status verify_schedule(pool *pool, const snug_problem *problem, schedule schedule, trace *out);
/* Gives a schedule that has passed the verifier, in `pool`. With no strategy it is the listed order. */
snug_status ask_strategy(pool *pool, instance *strategy, const snug_problem *problem, schedule *out);
/* Sets the offset of each of the trace's intervals, and checks them. */
snug_status ask_placement(instance *placer, const trace *trace, int32_t steps, int64_t alignment, int64_t *out_bytes);
