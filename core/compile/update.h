/* The last part of a step's graph. The order is fixed: unscale once, check, clip, update, adjust the scale. Every
 * change of state is guarded by the check. */
#pragma once

#include "compile/training.h"

snug_status add_update(training *training);
/* Whether no weight can be updated before the norm of all gradients is known: for clipping, or a loss scaler. */
bool update_awaits_norm(const config *config);
/* Adds a twin of each node of the backward pass, and has the updates follow those, so that only the norm reads the
 * first. The graph is already fused, which makes the kernels and the bits those of a step with one pass. */
snug_status repeat_backward(graph *graph);
