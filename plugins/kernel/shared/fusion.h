/* The fusion that the tuned kernel plugins share. Each compiles it with FUSED_DOMAIN set to the domain of its own
 * operators. It looks at the graph alone, never at a budget, and takes time in proportion to the graph's size. */
#ifndef KERNEL_SHARED_FUSION_H
#define KERNEL_SHARED_FUSION_H

#include "common/match.h"
#include "layout.h"
#include "program.h"

/* Tried on each standard node of that name. `apply` returns whether it replaced something. */
typedef struct fusion_rule {
    const char *name;
    bool (*apply)(snug_graph *graph, const snug_node *node);
} fusion_rule;

/* One pass of the plugin's own rules, which end with a row of zeros or are NULL, and of the shared ones. Those split
 * each batch norm into its statistics and an element-wise part, and move a ReLU's gradient, an addition or a cast
 * into a neighbour that walks the same tensors anyway. Returns whether it changed anything. */
bool apply_fusion_rules(snug_graph *graph, const fusion_rule *own_rules);

/* An epilogue is element-wise work that a product does on its result before it stores it. */
typedef enum epilogue_kind { EPILOGUE_ADD, EPILOGUE_RELU_GRAD } epilogue_kind;
/* Adds the node that does both, or returns SNUG_NO_VALUE if the plugin has none. `product` may be of any operator.
 * `other` is the addend or the ReLU's output, and has the shape of the result. */
typedef snug_value epilogue_fn(snug_graph *graph, const snug_node *product, epilogue_kind kind, snug_value other);
/* One pass over the backward phase. Returns whether it changed anything. */
bool fuse_epilogues(snug_graph *graph, epilogue_fn *fuse);

/* Joins element-wise nodes into programs. */
void fuse_maps(snug_host *host, snug_graph *graph);

/* A vector with an element for each channel of that type, reshaped so that it broadcasts. */
snug_value by_channel(snug_graph *graph, snug_value vector, const snug_type *type);
/* The working memory that is held for as long as the value is. */
double bytes_held(snug_graph *graph, snug_value value);

/* Whether the node, which may be NULL, is that operator of the plugin's own domain. */
static inline bool is_fused(const snug_node *node, const char *name)
{
    return node && strcmp(node->op->name, name) == 0 && strcmp(node->domain, FUSED_DOMAIN) == 0;
}

#endif
