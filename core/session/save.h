/* Saves and loads the session's weights, with the metadata that says how they are to be used. */
#pragma once

#include "session/session.h"

#define FORMAT_KEY "snug.snapshot"
#define FORMAT_VERSION "1"
#define RECORD_KEY "snug.progress"

snug_status weights_check_finite(session *session);
/* All ranks call it, and the first writes to what `to` names. With `policy` it is a snapshot, which also has that state
 * and the `record` of its progress. Only a file of weights with no adapter holds the base. */
snug_status save_states(session *session, snug_saving to, const state_table *policy, const char *record);
snug_status weights_load(session *session, const char *path);
/* Lends the weights to the model plugin, which knows the formats that it can be written in. */
snug_status session_export(session *session, const snug_export_request *request);
