/* The cuda kernels' own fusion. Each pass returns whether it changed anything. */
#ifndef CUDA_FUSION_FUSION_H
#define CUDA_FUSION_FUSION_H

#include "kernel/shared/fusion.h"
#include "region.h"

/* Rewrites that give later passes more to fuse, or the tensor cores better shapes. */
bool prepare_for_fusion(snug_host *host, snug_graph *graph);
/* Those of its rules that have a file of their own. Each returns whether it replaced something. */
bool pad_vocabulary(const snug_host *host, snug_graph *graph, const snug_node *product);
bool fold_strides(const snug_host *host, snug_graph *graph, const snug_node *conv);
bool rotate_attention_gradient(const snug_host *host, snug_graph *graph, const snug_node *gradient);

bool fuse_thin_products(snug_host *host, snug_graph *graph);
bool fuse_regions(snug_host *host, snug_graph *graph);

/* What they add. */
extern const snug_operator vocabulary_operators[], stem_operators[], rotary_operators[], thin_operators[];

/* Zeroed, with an item for each computed value. On NULL the graph has failed. */
void *allocate_by_value(snug_host *host, snug_graph *graph, size_t item_bytes);

/* Whether a row program can be compiled for a tensor with its columns along that axis. */
bool suits_rows(const snug_host *host, const snug_type *type, int32_t axis);

#endif
