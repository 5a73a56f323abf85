/* PyTorch's ReduceLROnPlateau, on the evaluation loss. */
#include "schedule/shared/curve.h"

/* PRODUCT is that of the factors so far, so that a new factor leaves the past reductions alone. */
enum { HAS_BEST, BEST, BAD_EVALUATIONS, COOLDOWN_LEFT, HAS_REDUCED, NEXT_UPDATE, PRODUCT };

static const snug_option options[] = {
    WARMUP_OPTION,
    SNUG_OPTION("factor", FLOAT, "0.1", .help = "multiplies the rate at a plateau", .min = 0, .max = 1),
    SNUG_OPTION("patience", INT, "10", .help = "evaluations with no gain that are let pass", .min = 0, .max = INFINITY),
    SNUG_OPTION("threshold", FLOAT, "0.0001", .help = "the least gain that counts", .min = 0, .max = INFINITY),
    SNUG_OPTION("threshold_mode", STRING, "\"rel\"", .help = "whether that is a share of the best loss",
                .choices = "rel|abs"),
    SNUG_OPTION("cooldown", INT, "0", .help = "evaluations after a reduction that do not count", .min = 0,
                .max = INFINITY),
    SNUG_OPTION("min_lr", FLOAT, "0", .help = "the rate that it never reduces below", .min = 0, .max = INFINITY),
    {0},
};

static snug_status check(snug_host *host, const snug_progress *progress)
{
    return progress->evaluates ? SNUG_OK : host->fail(host, SNUG_BAD_INPUT, "it needs data.eval or data.holdout");
}

static double product(const double *numbers)
{
    return numbers[HAS_REDUCED] != 0 ? numbers[PRODUCT] : 1;
}

static void observe(snug_host *host, const snug_progress *progress, double loss)
{
    double *numbers = progress->numbers;
    if ((double)progress->updates < numbers[NEXT_UPDATE]) /* the same weights again */
        return;
    numbers[NEXT_UPDATE] = (double)progress->updates + 1;
    const double threshold = snug_attr_float(host->options, "threshold");
    const bool relative = strcmp(snug_attr_string(host->options, "threshold_mode"), "rel") == 0;
    const double goal = relative ? numbers[BEST] * (1 - threshold) : numbers[BEST] - threshold;
    const bool gain = isfinite(loss) && (numbers[HAS_BEST] == 0 || loss < goal);
    if (gain) {
        numbers[HAS_BEST] = 1;
        numbers[BEST] = loss;
    }
    numbers[BAD_EVALUATIONS] = gain || numbers[COOLDOWN_LEFT] > 0 ? 0 : numbers[BAD_EVALUATIONS] + 1;
    numbers[COOLDOWN_LEFT] = fmax(numbers[COOLDOWN_LEFT] - 1, 0);
    if (numbers[BAD_EVALUATIONS] > (double)snug_attr_int(host->options, "patience")) {
        numbers[PRODUCT] = product(numbers) * snug_attr_float(host->options, "factor");
        numbers[HAS_REDUCED] = 1;
        numbers[COOLDOWN_LEFT] = (double)snug_attr_int(host->options, "cooldown");
        numbers[BAD_EVALUATIONS] = 0;
    }
}

static double rate(snug_host *host, const snug_progress *progress, double lr)
{
    const double reduced = lr * product(progress->numbers);
    return constant_rate(host, progress, fmax(reduced, fmin(lr, snug_attr_float(host->options, "min_lr"))));
}

SCHEDULE_PLUGIN("reduce_on_plateau", "lowers the rate when the evaluation loss stops falling", .rate = rate,
                .check = check, .observe = observe)
