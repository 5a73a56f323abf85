#include "plugin/rate.h"

#include "base/text.h"

#include <math.h>

#define PLACE "optimizer.schedule"
#define WARMUP SNUG_OPTION("warmup_steps", INT, "0", .min = 0, .max = INFINITY)

static const snug_option name_key = SNUG_OPTION("use", STRING, NULL, .choices = RATE_SCHEDULES);
static const snug_option constant_keys[] = {WARMUP, {0}};
static const snug_option step_keys[] = {
    WARMUP,
    SNUG_OPTION("step_size", INT, NULL, .help = "updates between two decays", .flags = SNUG_OPTION_REQUIRED, .min = 1,
                .max = INFINITY),
    SNUG_OPTION("gamma", FLOAT, "0.1", .min = 0, .max = INFINITY),
    {0},
};
static const snug_option decay_keys[] = {
    WARMUP,
    SNUG_OPTION("total_steps", INT, NULL, .min = 1, .max = INFINITY),
    SNUG_OPTION("eta_min", FLOAT, "0", .min = 0, .max = INFINITY),
    {0},
};

const snug_option *rate_schedule_keys(const char *name)
{
    return is_one_of(name, "linear|cosine") ? decay_keys : is_one_of(name, "step") ? step_keys : constant_keys;
}

snug_status rate_schedule_read(const manifest *manifest, pool *pool, rate_schedule *out)
{
    const json_t *slot = manifest_get(manifest, PLACE);
    const json_t *name = name_in_slot(slot);
    if (name && !json_is_string(name))
        return MANIFEST_FAIL(manifest, PLACE, "expected a name, or {\"use\": name, ...}");
    NEED(out->name = pool_string(pool, name ? json_string_value(name) : "constant"));
    TRY(manifest_annotate(manifest, option_check(pool->context, &name_key, &SNUG_STRING("use", out->name)), PLACE));
    const snug_option *keys = rate_schedule_keys(out->name);
    TRY(options_read(manifest, pool, PLACE, json_is_object(slot) ? slot : NULL, keys, "use", &out->options));
    out->needs_length = keys == decay_keys && !snug_attr_int(out->options, "total_steps");
    return SNUG_OK;
}

double scheduled_rate(const rate_schedule *schedule, double rate, int64_t updates, int64_t run_steps)
{
    const snug_attrs options = schedule->options;
    const int64_t warmup = snug_attr_int(options, "warmup_steps");
    if (updates < warmup)
        return rate * (double)updates / (double)warmup;
    if (is_one_of(schedule->name, "step")) {
        const double decays = floor((double)(updates - warmup) / (double)snug_attr_int(options, "step_size"));
        return rate * pow(snug_attr_float(options, "gamma"), decays);
    }
    if (!is_one_of(schedule->name, "linear|cosine"))
        return rate;
    const int64_t total = schedule->needs_length ? run_steps : snug_attr_int(options, "total_steps");
    const double done = fmin(1, (double)(updates - warmup) / (double)MAX(total - warmup, 1));
    const double least = snug_attr_float(options, "eta_min");
    return least + (rate - least) * (is_one_of(schedule->name, "linear") ? 1 - done : (1 + cos(M_PI * done)) / 2);
}
