#include "optimizer/shared/assign.h"

#include <float.h>

static snug_status check_options(snug_host *host)
{
    if (snug_attr_int(host->options, "nesterov") &&
        (snug_attr_float(host->options, "momentum") == 0 || snug_attr_float(host->options, "dampening") != 0))
        return host->fail(host, SNUG_BAD_INPUT, "optimizer.nesterov needs a momentum above 0 and a dampening of 0");
    return SNUG_OK;
}

static void update_weight(snug_host *host, snug_graph *graph, const snug_update *update)
{
    const snug_attrs options = host->options;
    snug_value states[3] = {update->weight};
    if (snug_attr_float(options, "momentum") != 0) {
        states[1] = update->slot(update, "momentum_buffer", SNUG_SLOT_LIKE_WEIGHT);
        /* Not "step": a swap to Adam would take that for the age of moments that it has only just begun. */
        states[2] = update->slot(update, "momentum_steps", SNUG_SLOT_SCALAR);
    }
    const snug_value next =
        graph->add(graph, "sgd_update",
                   SNUG_VALUES(update->weight, update->gradient, update->lr, update->gradient_scale, update->apply,
                               states[1], states[2]),
                   SNUG_ATTRS(*snug_attr_get(options, "momentum"), *snug_attr_get(options, "dampening"),
                              *snug_attr_get(options, "weight_decay"), *snug_attr_get(options, "nesterov")));
    assign_outputs(graph, (snug_values){states, 3}, next);
}

static const snug_option options[] = {
    SNUG_OPTION("lr", FLOAT, "0.001", .help = "the learning rate", .max = FLT_MAX),
    SNUG_OPTION("momentum", FLOAT, "0", .help = "how much of the last direction is kept", .max = FLT_MAX),
    SNUG_OPTION("dampening", FLOAT, "0", .help = "the share of the gradient that momentum leaves out"),
    SNUG_OPTION("weight_decay", FLOAT, "0", .help = "pulls weights towards 0", .max = FLT_MAX),
    SNUG_OPTION("nesterov", BOOL, "false", .help = "use Nesterov's momentum"),
    {0}};

static const snug_optimizer optimizer = {sizeof(snug_optimizer),
                                         SNUG_OPTIMIZER_ELEMENTWISE | SNUG_OPTIMIZER_GUARDED | SNUG_OPTIMIZER_FINITE,
                                         .update = update_weight};

static const snug_entry entry = {.size = sizeof(snug_entry),
                                 .kind = "optimizer",
                                 .name = "sgd",
                                 .summary = "Stochastic gradient descent, with momentum if asked",
                                 .options = options,
                                 .table = &optimizer,
                                 .create = check_options};

SNUG_PLUGIN(&entry)
