/* A swap is a transaction: load, plan, allocate, and only then commit. */
#pragma once

#include "session/session.h"

/* The keys that a swap may change, beside "plugins". The list ends with NULL. */
extern const char *const swapped_keys[];

typedef struct candidate {
    config *config;
    plan_set *plans;
} candidate;
/* Changes nothing. Release the candidate afterwards, even after a failure or a commit. */
snug_status candidate_prepare(session *session, const manifest *manifest, int64_t batch, int64_t micro_batch,
                              candidate *out);
snug_status candidate_commit(session *session, candidate *candidate);
void candidate_release(candidate *candidate);
/* The whole transaction. The manifest may be the session's own. `samples` is 0, or those of an unusual batch that
 * the plans must fit. */
snug_status session_reconfigure(session *session, const manifest *manifest, int64_t samples);
snug_status add_swapped_plugins(manifest *manifest, const json_t *swap, origin origin);
snug_status session_swap(session *session, const char *text);
/* Plans training, and once also each of the manifest's swaps that is yet to come. */
snug_status session_plan_run(session *session, const snug_batch *first);
snug_status session_apply_due_swaps(session *session);
