/* Every value stays float32, and kernels are allowed to round the operands of products. They decide where it pays. */
#include "precision/shared/autocast.h"

static void choose(snug_host *host, snug_graph *graph, const snug_node *node, snug_dtype *dtypes)
{
    for (int32_t i = 0; i < node->inputs.count; i++)
        if (snug_dtype_is_float(dtypes[i]))
            dtypes[i] = snug_type_of(graph, node->inputs.items[i])->dtype;
    if (node->op->precision == SNUG_PRECISION_LOW && !autocast_keeps(host, node))
        autocast_allow_int16(graph, node);
}

static const char *const candidates[] = {"int16", NULL};
static const snug_precision precision = {sizeof precision, NULL, choose, autocast_inspect, candidates};

static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "precision",
                                 .name = "int16",
                                 .summary = "Products in block-scaled 16-bit integers, and all else in float32",
                                 .options = autocast_options,
                                 .table = &precision};

SNUG_PLUGIN(&entry)
