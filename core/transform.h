/* The stages that turn a forward graph into the graph of a step. Each takes a tidy graph. */
#ifndef CORE_TRANSFORM_H
#define CORE_TRANSFORM_H

#include "graph.h"

/* Gives each node the input types that the precision plugin picks. Roots keep their types. */
snug_status autocast(graph *graph, instance *precision);

/* Adds the backward pass from the root `loss`, whose own gradient `make_seed` adds. `gradients[i]` becomes that of
 * `leaves[i]`, or SNUG_NO_VALUE if the loss does not depend on it. */
typedef snug_value seed_fn(void *argument);
snug_status differentiate(graph *graph, const root *loss, seed_fn *make_seed, void *argument, snug_values leaves,
                          snug_value *gradients);

#endif
