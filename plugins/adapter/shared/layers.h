/* The layers of any model's graph that an adapter can change. */
#ifndef ADAPTER_LAYERS_H
#define ADAPTER_LAYERS_H

#include "common/emit.h"
#include "common/json_file.h"

typedef enum layer_kind { LINEAR, CONVOLUTION, EMBEDDING } layer_kind;

typedef struct layer {
    layer_kind kind;
    const char *module;    /* as PyTorch names it, such as "model.layers.0.mlp.up_proj" */
    const snug_node *node; /* the product, the convolution or the lookup */
    const snug_node *last; /* the same, or the node that adds the bias to it */
    snug_value weight, bias;
    const char *weight_name;
    bool transposed; /* the weight is [in, out], as a table is */
    bool tied;       /* the weight is both a table and a linear layer's */
    bool recurrent;  /* the weight multiplies a recurrent layer's state: see `unfold_recurrent` */
    int64_t in, out; /* features or channels */
} layer;

/* In the graph's order. `weights` is an object with the names of the model's weights as its keys. */
int32_t find_layers(snug_graph *graph, const json_t *weights, layer **out_layers);

/* A recurrent layer's product is inside its operator. This passes the identity matrix through a linear layer of the
 * same weight, which an adapter can change as any other, and makes the result the operator's weight. */
void unfold_recurrent(snug_graph *graph, layer *at);

/* What the layer reads: features, or indexes. It changes as the layers before are adapted. */
static inline snug_value layer_input(const layer *at)
{
    return at->node->inputs.items[at->kind == EMBEDDING];
}

/* "MODULE.NAME", in the graph's memory; "" after an error. */
const char *name_within(snug_graph *graph, const char *module, const char *name);
/* The layer's own node again, on another input. */
snug_value layer_apply(snug_graph *graph, const layer *at, snug_value x, bool biased);
/* The type of a value for each of `count` channels, as it broadcasts to the layer's input or output. */
snug_type per_channel(snug_graph *graph, const layer *at, int64_t count);

#endif
