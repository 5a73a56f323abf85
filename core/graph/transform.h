/* The stages that turn a forward graph into the graph of a step. Each takes a tidy graph. */
#ifndef CORE_TRANSFORM_H
#define CORE_TRANSFORM_H

#include "graph/graph.h"

/* Gives each node the input types that the precision plugin picks, and weights those in which they are held. Roots
 * keep their types. */
snug_status autocast(graph *graph, instance *precision);

/* Adds the backward pass. `seed` starts it, by setting the gradients of some values. `gradients[i]` becomes that of
 * `leaves[i]`, or SNUG_NO_VALUE if those do not depend on it. */
typedef void seed_fn(void *argument, snug_value *gradient_of);
snug_status differentiate(graph *graph, seed_fn *seed, void *argument, snug_values leaves, snug_value *gradients);

#endif
