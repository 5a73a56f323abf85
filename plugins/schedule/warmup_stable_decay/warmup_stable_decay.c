#include "schedule/shared/curve.h"

static const snug_option options[] = {
    WARMUP_OPTION,
    TOTAL_OPTION,
    SNUG_OPTION("decay_steps", INT, NULL, .help = "the last updates, in which it falls; by default a tenth", .min = 1,
                .max = INFINITY),
    SNUG_OPTION("decay_type", STRING, "\"cosine\"", .help = "the shape of the fall", .choices = "cosine|linear|1-sqrt"),
    ETA_MIN_OPTION,
    {0},
};

static int64_t decay_steps(snug_host *host, const snug_progress *progress)
{
    const int64_t given = snug_attr_int(host->options, "decay_steps");
    return given ? given : (total_steps(host, progress) + 9) / 10;
}

static snug_status check(snug_host *host, const snug_progress *progress)
{
    const long long total = total_steps(host, progress);
    if (total && snug_attr_int(host->options, "warmup_steps") > total - decay_steps(host, progress))
        return host->fail(host, SNUG_BAD_INPUT, "warmup_steps and decay_steps together are more than all %lld steps",
                          total);
    return check_length(host, progress);
}

static double rate(snug_host *host, const snug_progress *progress, double lr)
{
    const int64_t length = decay_steps(host, progress), start = total_steps(host, progress) - length;
    if (progress->updates < start)
        return constant_rate(host, progress, lr);
    const char *shape = snug_attr_string(host->options, "decay_type");
    const double done = fmin(1, (double)(progress->updates - start) / (double)length);
    const double left =
        strcmp(shape, "cosine") == 0 ? half_cosine(done) : 1 - (strcmp(shape, "linear") == 0 ? done : sqrt(done));
    const double least = snug_attr_float(host->options, "eta_min");
    return least + (lr - least) * left;
}

SCHEDULE_PLUGIN("warmup_stable_decay", "keeps the rate between a warmup and a last decay (WSD)", .rate = rate,
                .check = check)
