/* The backward pass of a step's graph, seeded with scale / count, and where its gradients go. */
#pragma once

#include "compile/step_graph.h"

/* All that follows the loss. */
snug_status add_training(step_graph *step);
