/* The parts of the rewrite `composites`. Each is a rule_fn for the last node of its formula. */
#ifndef COMPOSITES_COMPOSITES_H
#define COMPOSITES_COMPOSITES_H

#include "rewrite/shared/match.h"

snug_value find_activation(snug_graph *graph, const snug_node *node);
snug_value find_softmax(snug_graph *graph, const snug_node *node);
snug_value find_log_softmax(snug_graph *graph, const snug_node *node);
snug_value find_head_loss(snug_graph *graph, const snug_node *node);
snug_value find_layer_norm(snug_graph *graph, const snug_node *node);
snug_value find_group_norm(snug_graph *graph, const snug_node *node);
snug_value find_scale_or_bias(snug_graph *graph, const snug_node *node);
snug_value find_attention(snug_graph *graph, const snug_node *node);
snug_value find_causal_mask(snug_graph *graph, const snug_node *node);

#endif
