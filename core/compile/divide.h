/* From the whole forward graph to one rank's part of it: tensor and data parallelism, and then its pipeline stage. */
#pragma once

#include "compile/step_graph.h"

snug_status divide_graph(step_graph *step);
/* The weights are in the order of their gradients. */
snug_status route_gradients(step_graph *step, state *const *weights, int32_t count);
