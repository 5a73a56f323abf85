/* The rule driver of the rewrites, and their matchers for constants and broadcasts. Every search here is bounded, which
 * keeps a pass linear. */
#ifndef REWRITE_SHARED_MATCH_H
#define REWRITE_SHARED_MATCH_H

#include "common/emit.h"
#include "common/match.h"
#include "common/util.h"

/* Returns what may stand for the node's first output once it is broadcast, or SNUG_NO_VALUE. */
typedef snug_value rule_fn(snug_graph *graph, const snug_node *node);

/* A table of rules ends with a row of zeros. */
typedef struct rule {
    const char *op; /* NULL for any standard operator */
    rule_fn *apply;
} rule;

/* Replaces the node's output by the first rule that has an answer, and returns whether one had. */
bool apply_rules(snug_graph *graph, const snug_node *node, const rule *rules);

snug_value without_expand(snug_graph *graph, snug_value value);
/* The same type at a higher rank, as broadcasting sees it. */
snug_type padded_to_rank(const snug_type *type, int32_t rank);
/* The node again, with another first input. */
snug_value repeat_on(snug_graph *graph, const snug_node *node, snug_value x);
/* A float32 operand of `whole` as a vector, if it covers axes `first` to `last` and is broadcast along the others, as
 * a scale or a bias is. Else SNUG_NO_VALUE. */
snug_value as_vector(snug_graph *graph, snug_value value, snug_value whole, int32_t first, int32_t last);

/* Whether the value is a constant whose elements are all one number. */
bool is_uniform(snug_graph *graph, snug_value value, double *out_number);
bool is_all(snug_graph *graph, snug_value value, double number);
/* Whether two numbers differ by no more than the rounding of a few float32 constants. */
bool nearly(double a, double b);

/* `factor` times `value`, which has the same shape. */
typedef struct scaled {
    snug_value value;
    double factor;
} scaled;

/* Undoes one multiplication or division by a constant, or a negation. With none, the factor is 1. */
scaled unscale(snug_graph *graph, snug_value value);
/* Returns x itself if the factor is nearly 1. */
snug_value emit_scaled(snug_graph *graph, snug_value x, double factor);

#endif
