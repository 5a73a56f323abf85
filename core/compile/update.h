/* The last part of a step's graph. The order is fixed: unscale once, check, clip, update, adjust the scale. Every
 * change of state is guarded by the check. */
#pragma once

#include "compile/training.h"

snug_status add_update(training *training);
/* Whether no weight can be updated before the norm of all gradients is known: for clipping, or a loss scaler. */
bool update_awaits_norm(const config *config);
