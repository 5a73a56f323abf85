#include "optimizer/shared/adam.h"

snug_status adam_check_options(snug_host *host)
{
    const snug_attr *list = snug_attr_get(host->options, "betas");
    const double *betas = list->data;
    if (list->count != 2 || !(betas[0] >= 0 && betas[0] < 1 && betas[1] >= 0 && betas[1] < 1))
        return host->fail(host, SNUG_BAD_INPUT,
                          "optimizer.betas must be two numbers, each at least 0 and below 1, such as [0.9, 0.999]");
    return SNUG_OK;
}

void adam_emit(snug_host *host, snug_graph *graph, const snug_update *update, bool decoupled)
{
    const double *betas = snug_attr_get(host->options, "betas")->data;
    const snug_value m = update->slot(update, "exp_avg", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value v = update->slot(update, "exp_avg_sq", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value step = update->slot(update, "step", SNUG_SLOT_SCALAR);
    const snug_value next = graph->add(
        graph, "adam_update",
        SNUG_VALUES(update->weight, update->gradient, update->lr, update->gradient_scale, update->apply, m, v, step),
        SNUG_ATTRS(SNUG_FLOAT("beta1", betas[0]), SNUG_FLOAT("beta2", betas[1]), *snug_attr_get(host->options, "eps"),
                   *snug_attr_get(host->options, "weight_decay"), SNUG_FLAG("decoupled", decoupled)));
    const snug_value states[] = {update->weight, m, v, step};
    for (int32_t i = 0; i < 4 && next; i++)
        graph->assign(graph, states[i], next + i);
}
