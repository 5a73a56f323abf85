/* The training loop: steps, evaluations, snapshots, and early stopping. */
#ifndef CORE_TRAIN_H
#define CORE_TRAIN_H

#include "session/session.h"

snug_status session_train(session *session, atomic_bool *stop);

#endif
