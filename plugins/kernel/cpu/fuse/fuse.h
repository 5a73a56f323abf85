/* The fusion of the `cpu` kernels. */
#ifndef CPU_FUSE_FUSE_H
#define CPU_FUSE_FUSE_H

#include "kernel/shared/fusion.h"
#include "vector/kernels.h"

/* The shared rules, and those that move a ReLU or its gradient into a pool. Returns whether it changed anything. */
bool fuse_layers(snug_graph *graph);
/* Moves the casts of weights into the products that read them. Returns whether it changed anything. */
bool fuse_weight_casts(snug_host *host, snug_graph *graph);

/* A rule for attention and its gradient, and the shape rule of what it adds. */
bool fuse_grouped_heads(snug_graph *graph, const snug_node *node);
int32_t infer_grouped_attention(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity);

/* Rules for the gradient of an activation that gates, and for a sum that a neighbour can make. */
bool fuse_gate(snug_graph *graph, const snug_node *gradient);
bool fuse_sum(snug_graph *graph, const snug_node *sum);

/* Lets the products after the last attention skip the rows that have no target. Returns whether it changed anything. */
bool fuse_targets(snug_graph *graph);

#endif
