/* One training step or one evaluation, with its events. */
#pragma once

#include "session/session.h"

snug_status session_step(session *session, const snug_batch *batch, snug_result *out);
/* If `observed`, the learning-rate schedule hears the loss. */
snug_status session_evaluate(session *session, const snug_batch *batch, bool observed, snug_result *out);
