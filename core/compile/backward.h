/* The backward pass of a step's graph, seeded with scale / count, and where its gradients go. */
#ifndef CORE_BACKWARD_H
#define CORE_BACKWARD_H

#include "compile/step_graph.h"

/* All that follows the loss. */
snug_status add_training(step_graph *step);

#endif
