#include "schedule/shared/curve.h"

static const snug_option options[] = {WARMUP_OPTION, TOTAL_OPTION, ETA_MIN_OPTION, {0}};

static double rate(snug_host *host, const snug_progress *progress, double lr)
{
    return decayed_rate(host, progress, lr, true);
}

SCHEDULE_PLUGIN("cosine", "cosine annealing", .rate = rate, .check = check_length)
