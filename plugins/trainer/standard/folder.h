/* The output folder: its lock, its snapshots and the trained weights. It holds one run at a time. */
#ifndef STANDARD_FOLDER_H
#define STANDARD_FOLDER_H

#include "trainer.h"

#define METRICS_FILE "metrics.jsonl"
#define METRICS_START "{\"event\": " /* of each line */

/* Refuses a folder that is in use, or holds another run. Nothing is removed before folder_clear. */
snug_status folder_lock(trainer *self);
void folder_clear(const trainer *self);
snug_status folder_resume(trainer *self);
snug_status folder_save_snapshot(trainer *self);
snug_status folder_save_weights(trainer *self);
snug_status folder_find_weights(snug_host *host, const char *folder, bool has_adapter, const char **out_path,
                                bool *out_is_snapshot);

#endif
