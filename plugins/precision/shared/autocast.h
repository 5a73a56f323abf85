/* Mixed precision, driven by each operator's precision class. The policies differ only in their 16-bit type. */
#ifndef PRECISION_SHARED_AUTOCAST_H
#define PRECISION_SHARED_AUTOCAST_H

#include <snug/precision.h>

extern const snug_option autocast_options[];

void autocast_inspect(snug_host *host, snug_graph *graph);
/* Whether the options keep the node in float32. */
bool autocast_keeps(const snug_host *host, const snug_node *node);
/* Lets the kernel of a product round its operands, unless one scale would not suit them. */
void autocast_allow_int16(snug_graph *graph, const snug_node *node);
void autocast_choose(snug_host *host, snug_graph *graph, const snug_node *node, snug_dtype low, snug_dtype *dtypes);

#define AUTOCAST_PLUGIN(name_, summary_, low_, scaler_)                                                             \
    static void choose(snug_host *host, snug_graph *graph, const snug_node *node, snug_dtype *dtypes)               \
    {                                                                                                               \
        autocast_choose(host, graph, node, low_, dtypes);                                                           \
    }                                                                                                               \
    static const snug_precision precision = {sizeof(snug_precision), scaler_, choose, .inspect = autocast_inspect}; \
    static const snug_entry entry = {.size = sizeof(snug_entry),                                                    \
                                     .kind = "precision",                                                           \
                                     .name = (name_),                                                               \
                                     .summary = (summary_),                                                         \
                                     .options = autocast_options,                                                   \
                                     .table = &precision};                                                          \
    SNUG_PLUGIN(&entry)

#endif
