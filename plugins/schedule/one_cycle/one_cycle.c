/* PyTorch's OneCycleLR with cycle_momentum=False. `lr` is its max_lr. */
#include "schedule/shared/curve.h"

static const snug_option options[] = {
    TOTAL_OPTION,
    SNUG_OPTION("pct_start", FLOAT, "0.3", .help = "the share of the steps in which the rate rises", .min = 0,
                .max = 1),
    SNUG_OPTION("anneal_strategy", STRING, "\"cos\"", .help = "the shape of each phase", .choices = "cos|linear"),
    SNUG_OPTION("div_factor", FLOAT, "25", .help = "lr over the first rate", .min = 1e-30, .max = INFINITY),
    SNUG_OPTION("final_div_factor", FLOAT, "10000", .help = "the first rate over the last", .min = 1e-30,
                .max = INFINITY),
    SNUG_OPTION("three_phase", BOOL, "false",
                .help = "fall to the first rate as fast as it rose, and then to the last"),
    {0},
};

static double rate(snug_host *host, const snug_progress *progress, double lr)
{
    const snug_attrs given = host->options;
    const double total = (double)total_steps(host, progress), rise = snug_attr_float(given, "pct_start") * total - 1;
    const double first = lr / snug_attr_float(given, "div_factor"), now = fmin((double)progress->updates, total - 1);
    const bool three = snug_attr_int(given, "three_phase");
    const double steps[] = {0, rise, three ? 2 * rise : rise, total - 1};
    const double rates[] = {first, lr, three ? first : lr, first / snug_attr_float(given, "final_div_factor")};
    int32_t phase = 0;
    while (phase < 2 && now > steps[phase + 1])
        phase++;
    const double length = steps[phase + 1] - steps[phase], done = length > 0 ? (now - steps[phase]) / length : 1;
    const double left = strcmp(snug_attr_string(given, "anneal_strategy"), "cos") == 0 ? half_cosine(done) : 1 - done;
    return rates[phase + 1] + (rates[phase] - rates[phase + 1]) * left;
}

SCHEDULE_PLUGIN("one_cycle", "raises the rate to lr, and then anneals it far below its start", .rate = rate,
                .check = check_length)
