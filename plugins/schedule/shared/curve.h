/* What the schedules share: linear warmup, and the length of the run. */
#ifndef SCHEDULE_CURVE_H
#define SCHEDULE_CURVE_H

#include <math.h>
#include <snug/schedule.h>

#define WARMUP_OPTION \
    SNUG_OPTION("warmup_steps", INT, "0", .help = "updates over which the rate rises from 0", .min = 0, .max = INFINITY)
#define TOTAL_OPTION \
    SNUG_OPTION("total_steps", INT, NULL, .help = "by default, the length of the run", .min = 1, .max = INFINITY)
#define ETA_MIN_OPTION SNUG_OPTION("eta_min", FLOAT, "0", .help = "the last rate", .min = 0, .max = INFINITY)

/* Returns whether the warmup is still going on, and if so scales the rate. Else `*out_since` counts from its end. */
bool warms_up(snug_host *host, const snug_progress *progress, double *rate, int64_t *out_since);
int64_t total_steps(snug_host *host, const snug_progress *progress);
snug_status check_length(snug_host *host, const snug_progress *progress);
/* From 1 to 0 as `done` goes from 0 to 1. */
double half_cosine(double done);

double constant_rate(snug_host *host, const snug_progress *progress, double lr);
/* After the warmup, from `lr` to eta_min at total_steps. */
double decayed_rate(snug_host *host, const snug_progress *progress, double lr, bool cosine);

/* The rest are slots of the table. */
#define SCHEDULE_PLUGIN(name_, summary_, ...)                               \
    static const snug_schedule table = {.size = sizeof table, __VA_ARGS__}; \
    static const snug_entry entry = {.size = sizeof entry,                  \
                                     .kind = "schedule",                    \
                                     .name = (name_),                       \
                                     .summary = (summary_),                 \
                                     .options = options,                    \
                                     .table = &table};                      \
    SNUG_PLUGIN(&entry)

#endif
