#include "optimizer/shared/adam.h"

#include <math.h>

/* NaN unless `betas` is a pair of valid ones. */
static double beta(const snug_host *host, int32_t index)
{
    const snug_attr *list = snug_attr_get(host->options, "betas");
    const double value = list->count == 2 ? ((const double *)list->data)[index] : NAN;
    return value >= 0 && value < 1 ? value : NAN;
}

snug_status adam_check_options(snug_host *host)
{
    if (isnan(beta(host, 0)) || isnan(beta(host, 1)))
        return host->fail(host, SNUG_BAD_INPUT,
                          "optimizer.betas must be two numbers, each at least 0 and below 1, such as [0.9, 0.999]");
    if (snug_attr_float(host->options, "eps") < FLT_MIN)
        return host->fail(host, SNUG_BAD_INPUT,
                          "optimizer.eps is 0 in float32, so a gradient of 0 would give a weight that is not finite; "
                          "use 1e-30 or more");
    return SNUG_OK;
}

void adam_emit(snug_host *host, snug_graph *graph, const snug_update *update, bool decoupled)
{
    const snug_value m = update->slot(update, "exp_avg", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value v = update->slot(update, "exp_avg_sq", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value step = update->slot(update, "step", SNUG_SLOT_SCALAR);
    const snug_value next = graph->add(
        graph, "adam_update",
        SNUG_VALUES(update->weight, update->gradient, update->lr, update->gradient_scale, update->apply, m, v, step),
        SNUG_ATTRS(SNUG_FLOAT("beta1", beta(host, 0)), SNUG_FLOAT("beta2", beta(host, 1)),
                   *snug_attr_get(host->options, "eps"), *snug_attr_get(host->options, "weight_decay"),
                   SNUG_FLAG("decoupled", decoupled)));
    const snug_value states[] = {update->weight, m, v, step};
    for (int32_t i = 0; i < 4 && next; i++)
        graph->assign(graph, states[i], next + i);
}
