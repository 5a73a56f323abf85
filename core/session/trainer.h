/* Lends the session to the trainer plugin, as a snug_run. */
#pragma once

#include "session/session.h"

snug_status session_train(session *session, bool only_resumes);
/* The file with the trained weights of the configuration's output folder, in `pool`; NULL if there is none. */
snug_status find_trained_weights(config *config, pool *pool, const char **out_path, bool *out_is_snapshot);
