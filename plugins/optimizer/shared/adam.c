#include "optimizer/shared/adam.h"

#include <math.h>

/* NaN unless the option is a pair of valid ones. */
static double beta(const snug_attr *betas, int32_t index)
{
    const double value = betas->count == 2 ? ((const double *)betas->data)[index] : NAN;
    return value >= 0 && value < 1 ? value : NAN;
}

adam_settings adam_read(const snug_host *host, const char *betas, const char *eps)
{
    const snug_attr *pair = snug_attr_get(host->options, betas);
    return (adam_settings){beta(pair, 0), beta(pair, 1), snug_attr_float(host->options, eps),
                           snug_attr_float(host->options, "weight_decay"), true};
}

snug_status adam_check(snug_host *host, const char *betas, const char *eps)
{
    const adam_settings given = adam_read(host, betas, eps);
    if (isnan(given.beta1) || isnan(given.beta2))
        return host->fail(host, SNUG_BAD_INPUT,
                          "optimizer.%s must be two numbers, each at least 0 and below 1, such as [0.9, 0.999]", betas);
    if (given.eps < FLT_MIN)
        return host->fail(host, SNUG_BAD_INPUT,
                          "optimizer.%s is 0 in float32, so a gradient of 0 would give a weight that is not finite; "
                          "use 1e-30 or more",
                          eps);
    return SNUG_OK;
}

snug_status adam_check_options(snug_host *host)
{
    return adam_check(host, "betas", "eps");
}

void adam_emit(snug_graph *graph, const snug_update *update, snug_value lr, adam_settings by)
{
    const snug_value m = update->slot(update, "exp_avg", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value v = update->slot(update, "exp_avg_sq", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value step = update->slot(update, "step", SNUG_SLOT_SCALAR);
    const snug_value next =
        graph->add(graph, "adam_update",
                   SNUG_VALUES(update->weight, update->gradient, lr, update->gradient_scale, update->apply, m, v, step),
                   SNUG_ATTRS(ADAM_ATTRIBUTES(by), SNUG_FLAG("decoupled", by.decoupled)));
    assign_outputs(graph, SNUG_VALUES(update->weight, m, v, step), next);
}
