/* A region while it grows: how each kind of node becomes part of one. */
#ifndef CUDA_FUSION_DRAFT_H
#define CUDA_FUSION_DRAFT_H

#include "fusion.h"

enum { MOST_MEMBERS = ROW_STEPS + ROW_SUMS + 2 * MOST_TERMS };

typedef struct draft {
    region region;
    snug_value operands[HEAD_OPERANDS];
    snug_value values[ROW_VALUES]; /* the graph's, for those of the program that it has */
    int32_t reads[ROW_VALUES];     /* by the members */
    bool by_row[ROW_VALUES];
    snug_value sums[ROW_SUMS], scale;
    const snug_node *members[MOST_MEMBERS];
    int32_t member_count;
    const snug_node *rotary; /* the region does its work, before the views that lead to it */
} draft;

/* These leave the draft spoilt if they return false. */

/* Starts a draft, with a product as its head. */
bool draft_head(const snug_host *host, snug_graph *graph, const snug_node *node, draft *out_draft);
/* Whether it is nothing but matrix products, which one node reads. */
bool is_bare_sum(snug_graph *graph, const draft *products);
/* Makes two such drafts one, whose result is that of the node that adds them. */
bool draft_join(draft *later, const draft *earlier, const snug_node *sum);
bool draft_add(snug_graph *graph, draft *grown, const snug_node *node);
/* For a bare sum, which a reshape and then `turn` make heads of. Leaves the draft whole if it returns false. */
bool draft_rotate(snug_graph *graph, draft *products, const snug_node *turn, const snug_node *rotary);

/* The program's number for a value of the graph, or -1. */
int32_t draft_find(const draft *grown, snug_value value);
/* Whether the region computes the program's value. */
bool is_computed(const draft *grown, int32_t value);
/* Adds the region's node. Gives the values that its outputs stand for. */
snug_value draft_emit(snug_graph *graph, draft *whole, snug_value out_replaced[REGION_OUTPUTS]);

#endif
