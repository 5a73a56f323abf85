/* Learning-rate schedules. */
#ifndef CORE_RATE_H
#define CORE_RATE_H

#include "manifest/options.h"

typedef struct rate_schedule {
    const char *name;
    snug_attrs options;
    bool needs_length;
} rate_schedule;

#define RATE_SCHEDULES "constant|warmup|step|linear|cosine"

const snug_option *rate_schedule_keys(const char *name);
snug_status rate_schedule_read(const manifest *manifest, pool *pool, rate_schedule *out);
/* The rate after `updates` updates of a run of `run_steps` steps. */
double scheduled_rate(const rate_schedule *schedule, double rate, int64_t updates, int64_t run_steps);

#endif
