/* The parts of the rewrite `simplify`. */
#ifndef SIMPLIFY_SIMPLIFY_H
#define SIMPLIFY_SIMPLIFY_H

#include "rewrite/shared/match.h"

extern const rule view_rules[], arithmetic_rules[], index_rules[], product_rules[];

/* A constant without the axes along which it repeats itself, or the input of an `expand`, or the value itself. */
snug_value without_repeats(snug_graph *graph, snug_value value);

/* Nodes by a hash of what they compute. It has room for every node that the pass starts with. */
typedef struct node_table {
    struct node_slot *slots;
    uint64_t mask;
} node_table;

/* On failure `slots` is NULL and the graph has failed. Otherwise the caller releases `slots`. */
node_table node_table_create(snug_host *host, snug_graph *graph);
uint64_t hash_with(uint64_t hash, uint64_t word);
/* Returns the index of the first node that was added under this hash, which is `index` if there was none. */
int32_t node_table_add(node_table *table, uint64_t hash, int32_t index);
/* Returns -1 if there is none. */
int32_t node_table_find(const node_table *table, uint64_t hash);

/* Replaces the node if an earlier one in the table computes the same, else adds it there. */
void merge_duplicate(snug_graph *graph, node_table *table, int32_t index);
/* Turns slices that cut a tensor into parts into one `split`, whose gradient is one pass and not one for each. */
void join_slices(snug_host *host, snug_graph *graph);

#endif
