#include "schedule/shared/curve.h"

#include <snug/util.h>

bool warms_up(snug_host *host, const snug_progress *progress, double *rate, int64_t *out_since)
{
    const int64_t warmup = snug_attr_int(host->options, "warmup_steps");
    *out_since = progress->updates - warmup;
    if (*out_since < 0)
        *rate = *rate * (double)progress->updates / (double)warmup;
    return *out_since < 0;
}

int64_t total_steps(snug_host *host, const snug_progress *progress)
{
    const int64_t given = snug_attr_int(host->options, "total_steps");
    return given ? given : progress->total_steps;
}

snug_status check_length(snug_host *host, const snug_progress *progress)
{
    if (total_steps(host, progress))
        return SNUG_OK;
    return host->fail(host, SNUG_BAD_INPUT, "the length of the run is not known; give total_steps or train.steps");
}

double half_cosine(double done)
{
    return (1 + cos(M_PI * done)) / 2;
}

double constant_rate(snug_host *host, const snug_progress *progress, double lr)
{
    warms_up(host, progress, &lr, &(int64_t){0});
    return lr;
}

double decayed_rate(snug_host *host, const snug_progress *progress, double lr, bool cosine)
{
    int64_t since;
    if (warms_up(host, progress, &lr, &since))
        return lr;
    const int64_t length = total_steps(host, progress) - (progress->updates - since);
    const double done = fmin(1, (double)since / (double)snug_max(length, 1));
    const double least = snug_attr_float(host->options, "eta_min");
    return least + (lr - least) * (cosine ? half_cosine(done) : 1 - done);
}
