/* From the whole forward graph to one rank's part of it: tensor and data parallelism, and then its pipeline stage.
 *
 * inbox    the receive buffer, where what comes from the stage before lies
 * pause    in training, the node that sends a stage's activations on, and gives the gradients that come back */
#pragma once

#include "compile/step_graph.h"

snug_status divide_graph(step_graph *step);
/* The weights are in the order of their gradients. */
snug_status route_gradients(step_graph *step, state *const *weights, int32_t count);
extern const definition pause_definition;
