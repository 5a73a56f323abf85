/* Every value stays float32, and kernels are allowed to round the operands of products. They decide where it pays. */
#include "precision/shared/autocast.h"

/* Whether the value is made from the data with no layer or norm between. Such features may come in
 * any units, as an income beside a flag does, and one scale for all would lose the small ones. */
static bool has_raw_features(snug_graph *graph, snug_value value)
{
    snug_value queue[SEARCHED_VALUES] = {value};
    for (int32_t next = 0, count = 1; next < count; next++) {
        const snug_value_info *info = graph->value(graph, queue[next]);
        if (info->kind == SNUG_VALUE_INPUT)
            return true;
        const snug_node *producer = info->producer;
        if (!producer || producer->op->precision == SNUG_PRECISION_LOW || strstr(producer->op->name, "_norm"))
            continue;
        for (int32_t i = 0; i < producer->inputs.count && count < SEARCHED_VALUES; i++)
            if (snug_dtype_is_float(snug_type_of(graph, producer->inputs.items[i])->dtype))
                queue[count++] = producer->inputs.items[i];
    }
    return false;
}

static void choose(snug_host *host, snug_graph *graph, const snug_node *node, snug_dtype *dtypes)
{
    for (int32_t i = 0; i < node->inputs.count; i++)
        if (snug_dtype_is_float(dtypes[i]))
            dtypes[i] = snug_type_of(graph, node->inputs.items[i])->dtype;
    if (node->op->precision != SNUG_PRECISION_LOW || autocast_keeps(host, node))
        return;
    if (!snug_node_is(node, "matmul") ||
        !(has_raw_features(graph, node->inputs.items[0]) || has_raw_features(graph, node->inputs.items[1])))
        graph->allows |= SNUG_ALLOWS_INT16;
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
