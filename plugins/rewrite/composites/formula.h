/* Products and reductions, in whatever order and grouping they were written. */
#ifndef COMPOSITES_FORMULA_H
#define COMPOSITES_FORMULA_H

#include "rewrite/shared/match.h"

#define MOST_FACTORS 6

typedef struct factor {
    snug_value value;
    bool divides;
} factor;

typedef struct product {
    double coefficient;
    int32_t count;
    factor factors[MOST_FACTORS];
} product;

/* Takes multiplications and divisions apart, as far as nothing else reads them. */
product factorize(snug_graph *graph, snug_value value);
/* Removes one such factor, and returns whether there was one. */
bool take_factor(product *terms, factor wanted);
/* x times what is left of the product. */
snug_value emit_product(snug_graph *graph, snug_value x, const product *terms);

/* `scale` times a reduction of `source`, shaped so that it broadcasts back along the reduced axes. */
typedef struct reduction {
    snug_value source; /* SNUG_NO_VALUE if the value is no such thing */
    uint32_t axes;
    int64_t count; /* of the elements behind each result */
    double scale;
} reduction;

reduction reduction_of(snug_graph *graph, snug_value value, const char *op);
/* The axis, if `axes` has just one, else -1. */
int32_t only_axis(uint32_t axes);

#endif
