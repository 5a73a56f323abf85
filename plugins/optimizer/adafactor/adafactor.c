/* Adafactor (Shazeer and Stern 2018), as torch.optim.Adafactor. */
#include "optimizer/shared/assign.h"

#include <float.h>

static snug_status check_options(snug_host *host)
{
    const snug_attr *eps = snug_attr_get(host->options, "eps");
    if (eps->count != 2)
        return host->fail(host, SNUG_BAD_INPUT, "optimizer.eps must be two numbers, such as [1e-7, 0.001]");
    return SNUG_OK;
}

/* Every rank works out a matrix's whole update, but need not hold the whole weight or its gradient until then. */
static int64_t block_of(snug_host *host, const char *name, const snug_type *whole)
{
    (void)host, (void)name;
    return whole->rank >= 2;
}

/* Of the weight's shape, but for one axis, counted from the end. */
static snug_value factor(const snug_update *update, const char *name, int32_t reduced)
{
    snug_type type = *update->whole;
    type.shape[type.rank - reduced] = 1;
    return update->typed_slot(update, name, &type, 0);
}

static void update_weight(snug_host *host, snug_graph *graph, const snug_update *update)
{
    const snug_attrs options = host->options;
    double eps[2] = {0};
    const snug_attr *pair = snug_attr_get(options, "eps");
    for (int32_t i = 0; i < pair->count && i < 2; i++)
        eps[i] = ((const double *)pair->data)[i];
    const bool factored = update->whole->rank >= 2;
    /* Not "step": a swap from or to Adam would take that for the age of moments that have only just begun. */
    const snug_value step = update->slot(update, "variance_steps", SNUG_SLOT_SCALAR);
    const snug_value variance =
        factored ? factor(update, "row_var", 1) : update->slot(update, "variance", SNUG_SLOT_LIKE_WEIGHT);
    const snug_value columns = factored ? factor(update, "col_var", 2) : SNUG_NO_VALUE;
    /* One after the other, as all ranks must gather in one order. */
    const snug_value weight = update->gather(update, update->weight);
    const snug_value gradient = update->gather(update, update->gradient);
    const snug_value next = graph->add(
        graph, "adafactor_update",
        SNUG_VALUES(weight, gradient, update->lr, update->gradient_scale, update->apply, step, variance, columns),
        SNUG_ATTRS(*snug_attr_get(options, "beta2_decay"), SNUG_FLOAT("eps1", eps[0]), SNUG_FLOAT("eps2", eps[1]),
                   *snug_attr_get(options, "d"), *snug_attr_get(options, "weight_decay")));
    if (!next)
        return;
    graph->assign(graph, update->weight, update->own_part(update, next));
    assign_outputs(graph, SNUG_VALUES(step, variance, columns), next + 1);
}

static const snug_option options[] = {
    SNUG_OPTION("lr", FLOAT, "0.01", .help = "the largest step, as a share of the weight's size", .max = FLT_MAX),
    SNUG_OPTION("beta2_decay", FLOAT, "-0.8", .help = "step t has a share of t to this power in the variance",
                .min = -FLT_MAX),
    SNUG_OPTION("eps", FLOATS, "[1.1920928955078125e-7, 0.001]",
                .help = "the least root of a variance, and the least size that a weight is taken to have", .max = 1e18),
    SNUG_OPTION("d", FLOAT, "1", .help = "clips the root mean square of an update", .min = 1, .max = FLT_MAX),
    SNUG_OPTION("weight_decay", FLOAT, "0", .help = "pulls weights towards 0", .max = FLT_MAX),
    {0}};

static const snug_optimizer optimizer = {.size = sizeof optimizer,
                                         .flags = SNUG_OPTIMIZER_GUARDED | SNUG_OPTIMIZER_FINITE,
                                         .update = update_weight,
                                         .block = block_of};

static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "optimizer",
                                 .name = "adafactor",
                                 .summary = "Adafactor, which keeps a number for each row and column of a matrix",
                                 .options = options,
                                 .table = &optimizer,
                                 .create = check_options};

SNUG_PLUGIN(&entry)
