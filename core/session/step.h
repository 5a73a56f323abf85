/* One training step or one evaluation, with its events. */
#ifndef CORE_STEP_H
#define CORE_STEP_H

#include "session/session.h"

snug_status session_step(session *session, const snug_batch *batch, snug_result *out);
/* If `observed`, the learning-rate schedule hears the loss. */
snug_status session_evaluate(session *session, const snug_batch *batch, bool observed, snug_result *out);

#endif
