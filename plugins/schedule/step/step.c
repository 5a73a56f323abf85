#include "schedule/shared/curve.h"

static const snug_option options[] = {
    WARMUP_OPTION,
    SNUG_OPTION("step_size", INT, NULL, .help = "updates between two decays", .flags = SNUG_OPTION_REQUIRED, .min = 1,
                .max = INFINITY),
    SNUG_OPTION("gamma", FLOAT, "0.1", .help = "the factor of a decay", .min = 0, .max = INFINITY),
    {0},
};

static double rate(snug_host *host, const snug_progress *progress, double lr)
{
    int64_t since;
    if (warms_up(host, progress, &lr, &since))
        return lr;
    const double decays = floor((double)since / (double)snug_attr_int(host->options, "step_size"));
    return lr * pow(snug_attr_float(host->options, "gamma"), decays);
}

SCHEDULE_PLUGIN("step", "multiplies the rate at fixed intervals", .rate = rate)
