/* Fusion looks at the graph alone, never at a budget, and takes time in proportion to the graph's size. */
#ifndef CPU_FUSE_FUSE_H
#define CPU_FUSE_FUSE_H

#include "vector/map.h"

/* The working memory that is held for as long as the value is. */
double bytes_held(snug_graph *graph, snug_value value);

/* Splits each batch norm into its statistics and an element-wise part, and moves a ReLU, its gradient, an addition
 * or a cast into a neighbour that walks the same tensors anyway. Returns whether it changed anything. */
bool fuse_layers(snug_graph *graph);
/* Joins element-wise nodes into programs. */
void fuse_maps(snug_host *host, snug_graph *graph);

#endif
