/* The output folder: its lock, its snapshots, the metrics and the final weights. */
#pragma once

#include "session/session.h"

#define WEIGHTS_FILE "weights.safetensors"
#define TRAINED_FILE(has_adapter) ((has_adapter) ? SNUG_ADAPTER_WEIGHTS : WEIGHTS_FILE)
snug_status output_lock(session *session);
snug_status output_begin(session *session);
snug_status output_resume(session *session, const manifest *original);
snug_status output_metrics(session *session, const char *event, snug_attrs fields);
snug_status output_snapshot(session *session);
snug_status output_weights(session *session);
void output_close(output *output);
