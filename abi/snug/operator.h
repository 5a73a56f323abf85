/* Kind "operator": definitions, apart from any device. The entry's name is their domain; "standard" is
 * Snug's own. A trait that is left out means the safe choice. Every slot is [plan] phase and reports errors through
 * graph->fail. */
#ifndef SNUG_OPERATOR_H
#define SNUG_OPERATOR_H

#include "graph.h"

enum {
    SNUG_OP_ELEMENTWISE = 1,   /* an output element depends only on the inputs' elements at its broadcast place */
    SNUG_OP_HEAVY = 2,         /* much arithmetic for each byte, as in a convolution */
    SNUG_OP_MIXES_SAMPLES = 4, /* a sample's result depends on the rest of the batch, so a split changes it */
    SNUG_OP_COLLECTIVE = 8     /* the host runs it with other ranks; it has no kernel and is never folded or fused */
};

/* How mixed precision treats the floating-point inputs. Arithmetic is always float32 or better. */
enum {
    SNUG_PRECISION_FLOAT32 = 0, /* widened to float32 */
    SNUG_PRECISION_FOLLOW = 1,  /* all 16-bit if one of them already is */
    SNUG_PRECISION_LOW = 2      /* narrowed to 16 bits */
};

/* Where a view's elements lie in its input's memory, counted in elements. Strides are never negative. */
typedef struct snug_view {
    int64_t offset;
    int64_t strides[SNUG_MAX_RANK];
} snug_view;

/* An index is valid if `low` <= index < `high`, or if it equals `exempt`, such as a label to ignore. */
typedef struct snug_range {
    int64_t low, high, exempt;
} snug_range;

/* What becomes of an input or output that a split does not cut along an axis. */
enum {
    SNUG_SPLIT_WHOLE = -1, /* every rank reads all of an input; an output is the sum of the ranks' results */
    SNUG_SPLIT_OWN = -2    /* also whole, but `emit_share` sees to the collectives, those of the gradient too */
};

/* Never grows. */
typedef struct snug_split_axis {
    int32_t axis; /* or SNUG_SPLIT_WHOLE or SNUG_SPLIT_OWN */
    int64_t unit; /* the length of one part along it */
} snug_split_axis;

enum {
    SNUG_SPLIT_CONTIGUOUS = 1,   /* a rank's parts must be one run, so that a share's `block` is all there are */
    SNUG_SPLIT_CHANNELS_LAST = 2 /* a hint that kernels keep axis 1 innermost; sums that travel so need no copy */
};

/* One way to split a node among ranks: into parts, such as channels or heads, that are computed apart. */
typedef struct snug_split {
    uint32_t size;
    uint32_t flags;
    /* How many lie along each axis that is cut, or a divisor of that number. A share's `block` always divides it. */
    int64_t parts;
    snug_split_axis *inputs, *outputs; /* the host gives one for each, as SNUG_SPLIT_WHOLE with a unit of 1 */
} snug_split;

/* Of every `block` parts, a rank has `count` from `first` on. The ranks' shares lie in their order. */
typedef struct snug_share {
    uint32_t size;
    int32_t group, rank, ranks;
    int64_t block, first, count;
} snug_share;

#define SNUG_ANY_INPUTS (-1)

typedef struct snug_operator {
    uint32_t size;
    const char *name;
    int32_t version;
    const char *signature;          /* such as "x, weight, bias? -> y" */
    const char *summary;            /* what it computes, exactly enough to write a kernel from */
    const snug_option *attributes;  /* optional; a reader steps through it by a row's `size` */
    int32_t min_inputs, max_inputs; /* only inputs from `min_inputs` on may be left out */
    uint32_t traits;                /* SNUG_OP_* */
    int32_t precision;              /* SNUG_PRECISION_* */
    uint32_t float32_inputs;        /* bit k: input k stays float32 whatever `precision` says */

    /* The shape rule. Checks the inputs, writes the types of up to `capacity` outputs, and returns how many
     * outputs there are. It is called again with more room if that is above `capacity`, which is at least 8. */
    int32_t (*infer)(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity);
    /* Optional. Adds nodes for the gradient of each input k with wanted[k], of that input's type. Both arrays of
     * values use SNUG_NO_VALUE for a gradient of zero. Without this rule the decomposition is differentiated, and
     * with neither, training through the operator is an error. */
    void (*gradient)(snug_graph *graph, const snug_node *node, const snug_value *output_gradients,
                     const uint8_t *wanted, snug_value *out_input_gradients);
    /* Optional. Adds simpler nodes that compute the same outputs. Used where no kernel takes the node. */
    void (*decompose)(snug_graph *graph, const snug_node *node, snug_value *out_outputs);
    /* Set for an operator whose outputs are views of input 0, which then needs no kernel. Returns 0 if these
     * strides allow no view; the input is then made dense and row-major, which must allow one. */
    int32_t (*view)(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *input_strides,
                    snug_view *out_view);
    /* Optional. Returns 1 and the valid values if this input holds indexes. The host then checks the data that
     * feeds it and names the sample at fault. Kernels must still never read out of bounds. */
    int32_t (*index_range)(snug_graph *graph, const snug_node *node, int32_t input, snug_range *out_range);
    /* Optional. Describes way number `way`, or leaves `parts` 0 if this node lacks it, and returns how many ways
     * there may be. Without it, an element-wise operator splits along any axis, and any other stays whole. */
    int32_t (*split)(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split);
    /* Optional. Adds the nodes that compute one rank's share from its `inputs`, where the same node with the same
     * attributes would not. `node` is the whole one. Every rank must add the same collectives. */
    void (*emit_share)(snug_graph *graph, const snug_node *node, const snug_split *split, const snug_share *share,
                       const snug_value *inputs, snug_value *out_outputs);
} snug_operator;

/* What a model's forward graph shows of splitting its batch. The texts last as long as the plugin. */
typedef struct snug_sample_survey {
    uint32_t size;
    snug_value loss;          /* given: the output that is the model's own loss, or SNUG_NO_VALUE */
    snug_value sum, count;    /* of that loss, as in loss.h */
    const char *mixing;       /* why a sample's result depends on the others, or NULL */
    const char *unsplittable; /* why micro-batches would change it even so, as with batch norm, or NULL */
} snug_sample_survey;

typedef struct snug_operators {
    uint32_t size;
    const snug_operator *const *tables; /* ends with NULL; each is an array that ends with a row of zeros */
    /* Only of the domain "standard". The graph is as a rewrite would see it. */
    void (*follow_samples)(snug_graph *graph, snug_sample_survey *survey);
} snug_operators;

/* Whether `node`, which may be NULL, is the standard operator of that name. */
static inline bool snug_node_is(const snug_node *node, const char *name)
{
    return node && strcmp(node->op->name, name) == 0 && strcmp(node->domain, "standard") == 0;
}

#endif
