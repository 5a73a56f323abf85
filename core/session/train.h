/* The training loop: steps, evaluations, snapshots, and early stopping. */
#pragma once

#include "session/session.h"

snug_status session_train(session *session);
