/* Snapshots: a file of all saved state, with the progress as metadata. See docs/long-runs.md. */
#pragma once

#include "session/save.h"

snug_status snapshot_save(session *session, snug_saving to);
/* `*out_damaged` tells a file that is not whole from one that belongs to another run. */
snug_status snapshot_load(session *session, const char *path, bool *out_damaged);
