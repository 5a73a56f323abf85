/* The output folder: its lock, its snapshots, the metrics and the trained weights. It holds one run at a time. */
#pragma once

#include "session/session.h"

/* Refuses a folder that is in use, or holds another run. Nothing is removed before output_begin. */
snug_status output_lock(session *session);
snug_status output_begin(session *session);
snug_status output_resume(session *session);
snug_status output_metrics(session *session, const char *event, snug_attrs fields);
snug_status output_snapshot(session *session);
snug_status output_weights(session *session);
void output_close(output *output);
/* The file with a folder's best or else newest weights, which may be a snapshot; NULL if no run has begun there. */
snug_status output_find_weights(pool *pool, const char *folder, bool adapted, const char **out_path, bool *out_snapshot);
