/* How the standard operators split among ranks: their `split` and `emit_share` traits. */
#ifndef STANDARD_SPLITS_H
#define STANDARD_SPLITS_H

#include "../standard.h"
#include "common/split.h"

#define SPLITS(ways, emitter) .split = split_##ways, .emit_share = emit_##emitter##_share

typedef int32_t split_fn(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split);
typedef void share_fn(snug_graph *graph, const snug_node *node, const snug_split *split, const snug_share *share,
                      const snug_value *inputs, snug_value *out_outputs);

/* shapes.c. The first two are for operators whose inputs and outputs all have one rank. */
split_fn split_any_axis;
split_fn split_other_axes; /* than `axis` */
split_fn split_reshape, split_transpose, split_slice, split_expand, split_reduction, split_sum;
/* The same operator, with the attributes that hold lengths made to fit the share. */
share_fn emit_resized_share;

/* layers.c */
split_fn split_matmul, split_conv, split_conv_grad_input, split_pool, split_layer_norm, split_group_norm,
    split_batch_norm, split_attention, split_rotary, split_dropout;
share_fn emit_matmul_share, emit_conv_share, emit_attention_share, emit_dropout_share;

/* vocabulary.c */
split_fn split_gather, split_index_add, split_argmax, split_cross_entropy;
share_fn emit_gather_share, emit_argmax_share, emit_cross_entropy_share;

static inline const snug_type *output_type(snug_graph *graph, const snug_node *node)
{
    return snug_type_of(graph, node->output);
}

/* What a rank has of a length that is whole blocks. */
static inline int64_t shared_length(const snug_share *share, int64_t length)
{
    return length / share->block * share->count;
}

#endif
