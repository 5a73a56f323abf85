/* Cuts this rank's pipeline stage out of the forward graph.
 *
 * inbox    the receive buffer, where what comes from the stage before lies
 * pause    in training, the node that sends a stage's activations on, and gives the gradients that come back */
#pragma once

#include "compile/step_graph.h"

/* `stages` has one for each node. */
snug_status keep_own_stage(step_graph *step, const int32_t *stages);
extern const definition pause_definition;
