/* Reverse-mode automatic differentiation. The rules belong to the operators; this only walks and sums. */
#pragma once

#include "graph/graph.h"

/* Adds the backward pass. `seed` starts it, by setting the gradients of some values. `gradients[i]` becomes that of
 * `leaves[i]`, or SNUG_NO_VALUE if those do not depend on it. */
typedef void seed_fn(void *argument, snug_value *gradient_of);
snug_status differentiate(graph *graph, seed_fn *seed, void *argument, snug_values leaves, snug_value *gradients);
/* For each value, whether it is floating-point and depends on a leaf. Nothing else gets a gradient. */
uint8_t *mark_dependents(const graph *graph, pool *pool, snug_values leaves);
