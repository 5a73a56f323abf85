/* Kind "precision": picks the input types of each forward node. The host adds the casts, the operator's shape
 * rule gives the output types, and each gradient has the type of its value. Weights that train stay float32. */
#ifndef SNUG_PRECISION_H
#define SNUG_PRECISION_H

#include "operator.h"

typedef struct snug_precision {
    uint32_t size;
    const char *scaler; /* optional: the scaler to use when the manifest names none */
    /* [plan] Optional. `dtypes` holds the type that each input has by now (0 if it is left out); change the
     * floating-point ones to those that the node should get. The node takes what this leaves in graph->allows. Errors
     * go through graph->fail. */
    void (*choose)(snug_host *host, snug_graph *graph, const snug_node *node, snug_dtype *dtypes);
    /* [plan] Optional. Sees the whole forward graph first, to check its options against it. */
    void (*inspect)(snug_host *host, snug_graph *graph);
    /* Optional, ends with NULL. The entry then stands for the first of these precisions that the device's kernels
     * accelerate, which gets its options, or else for "fp32". A snapshot keeps that choice. */
    const char *const *candidates;
} snug_precision;

#endif
