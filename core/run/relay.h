/* Point-to-point communication between pipeline stages: activations forward, gradients back. */
#pragma once

#include "run/launch.h"

/* Either run may be NULL. Both directions go on together, or neighbours would wait for each other's sends. */

/* With the next stage: sends one run's activations, and receives the gradients for which another is paused. */
snug_status relay_with_next(const run *sender, const run *receiver);
/* With the stage before: sends the gradients of one run's inputs, and receives another's inputs. */
snug_status relay_with_previous(const run *sender, const run *receiver);
/* Gives every stage the last one's outputs. */
snug_status relay_predictions(const run *run);
