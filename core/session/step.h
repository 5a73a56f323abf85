/* One training step or one evaluation, with its events. */
#ifndef CORE_STEP_H
#define CORE_STEP_H

#include "session/session.h"

snug_status session_step(session *session, const snug_batch *batch, snug_result *out);
snug_status session_evaluate(session *session, const snug_batch *batch, snug_result *out);

#endif
