/* Set-up, in stages that each happen when a call first needs them: plugins, plans, weights, memory. */
#pragma once

#include "schedule/fit.h"
#include "session/session.h"

/* Opening has two parts: the first waits for no thread, and the second is made by all ranks at once. */
snug_status session_create(loader *loader, const manifest *manifest, bool only_plans, int32_t rank,
                           const session *leader, session **out_session);
snug_status session_open(session *session);
void session_destroy(session *session);
/* `first` may be NULL. It gives the shapes if the manifest names no data. */
snug_status session_plan_training(session *session, const snug_batch *first);
snug_status session_plan_inference(session *session);
/* That another configuration could run what the session has evaluated or predicted, or else a typical sample. */
snug_status session_check_inference(session *session, config *config);
snug_status session_plan_decoding(session *session, int64_t cache_length);
/* Plans training for a configuration, the session's or another. `micro_batch` is a size to keep, or 0. */
snug_status session_fit(session *session, config *config, int64_t batch, int64_t micro_batch, plan_set **out_set);
snug_status session_fit_request(session *session, config *config, int64_t batch, fit_request *out);
/* `own` may be NULL. It gives the shapes if the manifest names no data. */
snug_status session_open_training_data(session *session, const signature *own);
/* Makes sure that the model has declared its state; and that the state has memory and its first values. */
snug_status session_declare_weights(session *session);
snug_status session_load_weights(session *session);
/* The same for all state, that of the optimizer too. */
snug_status session_prepare(session *session);
/* 0 if the manifest does not say. */
int64_t session_total_steps(const session *session);
/* As a learning-rate schedule sees it. */
snug_progress session_progress(session *session);
