/* The cuda kernels' own fusion. Each pass returns whether it changed anything. */
#ifndef CUDA_FUSION_FUSION_H
#define CUDA_FUSION_FUSION_H

#include "kernel/shared/fusion.h"
#include "region.h"

/* Rewrites that give later passes more to fuse, or the tensor cores better shapes. */
bool reshape_work(snug_host *host, snug_graph *graph);
/* Those of its rules that have a file of their own. Each returns whether it replaced something. */
bool pad_vocabulary(const snug_host *host, snug_graph *graph, const snug_node *product);
bool fold_strides(const snug_host *host, snug_graph *graph, const snug_node *conv);
/* What they add. */
extern const snug_operator vocabulary_operators[], stem_operators[];

bool fuse_regions(snug_host *host, snug_graph *graph);

static inline bool is_fused(const snug_node *node, const char *name)
{
    return node && strcmp(node->op->name, name) == 0 && strcmp(node->domain, FUSED_DOMAIN) == 0;
}

/* Whether a row program can be compiled for a tensor with its columns along that axis. */
bool suits_rows(const snug_host *host, const snug_type *type, int32_t axis);

#endif
