/* Saves and loads the session's weights, with the metadata that says how they are to be used. */
#pragma once

#include "session/session.h"
#include "state/state_file.h"

snug_status weights_check_finite(session *session);
/* The weights. With `policy`, the file also gets that state, `more` metadata and a checksum. */
snug_status save_states(session *session, destination to, const state_table *policy, json_t *more);
snug_status weights_load(session *session, const char *path);
/* Lends the weights to the model plugin, which knows the formats that it can be written in. */
snug_status session_export(session *session, const snug_export_request *request);
