/* A forward graph as a chain of layers. A layer starts where a weight is first read, which is a place that can be found
 * again by name in the graph of any shape or mode. */
#ifndef PARALLEL_PIPELINE_LAYERS_H
#define PARALLEL_PIPELINE_LAYERS_H

#include <snug/operator.h>

/* What a value depends on. Only activations, which depend on both, belong to a stage. */
enum { FROM_STATE = 1, FROM_BATCH = 2, ACTIVATION = FROM_STATE | FROM_BATCH };

typedef struct layer {
    const char *weight;
    double work;             /* in arithmetic operations, with memory traffic counted as such */
    double state_bytes;      /* with gradients and two moments for what trains */
    double activation_bytes; /* kept for one micro-batch's backward pass */
    double crossing_bytes;   /* from earlier layers to this one and later ones */
} layer;

/* One more than the highest value that a node reads or makes. */
int32_t value_limit(snug_graph *graph);
/* For each value. NULL if the graph has failed. */
uint8_t *find_origins(snug_graph *graph);
int32_t find_layers(snug_graph *graph, layer **out_layers);

/* Writes the first layer of each stage. There are at least as many layers as stages. */
void balance(snug_graph *graph, const layer *layers, int32_t count, int32_t stages, int32_t *out_firsts);

/* The `linear_cross_entropy` with an adapter that the node is, or feeds the adapter's input alone; else NULL. A
 * prediction reads those weights in another order, so they must share a stage. */
const snug_node *adapted_head_of(snug_graph *graph, const snug_node *node);

#endif
