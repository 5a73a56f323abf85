/* Runs a formula with and without the rewrites, and short ways to write one. */
#ifndef REWRITE_TRIAL_H
#define REWRITE_TRIAL_H

#include "common/emit.h"
#include "support/harness.h"

/* Builds a float32 value from the functions below. */
typedef snug_value formula_fn(void);

/* For each seed, checks that the rewrites keep the value and the gradients of all weights, and that they leave the
 * nodes that `census` counts, as in "matmul=1 add=0 attention+causal+input3=1". A `+` asks for an attribute that is
 * not zero, or for an optional input. "all" counts every node. */
void check_rewrite(formula_fn *formula, const char *census, int seeds);

#define REWRITE_CASE(name, census)                  \
    static snug_value name##_formula(void);         \
    static void name(void **state)                  \
    {                                               \
        (void)state;                                \
        check_rewrite(name##_formula, (census), 6); \
    }                                               \
    static snug_value name##_formula(void)

/* The graph that is being built. */
extern snug_graph *graph;
/* Follows the seed, and repeats in each build. */
int64_t pick(int64_t limit);

#define DIMS(...) (const int64_t[]){__VA_ARGS__}, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)

/* A new weight with random contents. */
snug_value weight(const int64_t *shape, int32_t rank);
/* Random truth values that are not constants. */
snug_value flags(const int64_t *shape, int32_t rank);
snug_value number(double value);
snug_value indexes(const int64_t *items, int32_t count);
/* A constant that is true up to diagonal `offset`. */
snug_value triangle(int64_t length, int64_t offset);

/* These two take their operands in either order. */
snug_value plus(snug_value a, snug_value b);
snug_value times(snug_value a, snug_value b);
snug_value minus(snug_value a, snug_value b);
snug_value over(snug_value a, snug_value b);
/* By a multiplication or a division. */
snug_value scale(snug_value x, double factor);
snug_value apply(const char *op, snug_value x);
snug_value along(const char *op, snug_value x, int64_t axis);
snug_value matmul(snug_value a, snug_value b);
snug_value reshape(snug_value x, const int64_t *shape, int32_t rank);
snug_value transpose(snug_value x, const int64_t *axes, int32_t rank);
/* Keeps the reduced axes, directly or by a reshape. */
snug_value reduce(const char *op, snug_value x, uint32_t axes);
snug_value mean(snug_value x, uint32_t axes);

#endif
