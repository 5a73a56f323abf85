/* A runtime, and the calls between the files that drive it. */
#ifndef CORE_RUNTIME_H
#define CORE_RUNTIME_H

#include "data/feed.h"
#include "run/execute.h"
#include "schedule/fit.h"

#include <fenv.h>
#include <locale.h>

/* How far training has come. A snapshot holds all of it. */
typedef struct progress {
    int64_t step, updates; /* a skipped step makes no update */
    position position;
    int64_t swaps_passed; /* of the manifest's list */
    double best_loss;
    int64_t stale_evaluations; /* since the best */
    int64_t metrics_bytes;
    uint32_t swapped; /* bit k: swapped_keys[k] no longer follows the manifest */
} progress;

enum { SWAPPED_OPTIMIZER = 1, SWAPPED_KEY_COUNT = 5 };
extern const char *const swapped_keys[SWAPPED_KEY_COUNT];

typedef struct output {
    int folder, metrics; /* descriptors, or -1; the first holds the lock */
    bool open;           /* the run has a folder, which only the first rank writes to */
    bool ours;           /* what the folder holds belongs to this run */
} output;

/* All that set-up makes. If set-up fails, it is undone and may be tried again. */
typedef struct session {
    pool pool;
    instance_set instances;
    ranks ranks;
    snug_world world;
    device device;
    model model;
    config *config;
    plan_set *plans;
    workspace workspace;

    feed feeds[FEED_COUNT];
    instance *tokenizer; /* once one is needed */
    int64_t data_bytes;
    staging staging;
    signature train_fields;
    const char *saved_preparation; /* from the weights file; NULL if Snug did not write that */

    bool weights_loaded, swaps_checked;
    bool torn; /* a step failed halfway through its update */
    progress progress;
    output output;
} session;

struct snug_runtime {
    context context;
    pool pool;
    loader loader;
    manifest manifest; /* as given; the configuration has the version that is in force */
    session *session;
    struct crew *crew; /* the threads of the other ranks, if they are ours */

    locale_t c_locale, callers_locale;
    fenv_t callers_float_mode;
    atomic_bool busy, stop;
};

static inline context *context_of(const session *session)
{
    return session->pool.context;
}

static inline const settings *settings_of(const session *session)
{
    return &session->config->settings;
}

/* A rank that is a thread of another runtime shares that one's arguments, and must not write to them. */
static inline bool answers_caller(const session *session)
{
    return !context_of(session)->leader;
}

/* join.c, in this order. A session that only plans may be a preview. `leader` is NULL for the first rank. */
snug_status session_join(session *session, bool only_plans, int32_t rank, const struct session *leader);
snug_status session_find_place(session *session);
snug_status session_connect(session *session);

/* setup.c. Opening has two parts: the first waits for no thread, and the second is made by all ranks at once. */
snug_status session_create(snug_runtime *runtime, bool only_plans, int32_t rank, const session *leader);
snug_status session_open(session *session);
void session_destroy(snug_runtime *runtime);
/* `first` may be NULL. It gives the shapes if the manifest names no data. */
snug_status session_plan_training(session *session, const snug_batch *first);
snug_status session_plan_inference(session *session);
/* Plans training for a configuration, the session's or another. `micro_batch` is a size to keep, or 0. */
snug_status session_fit(session *session, config *config, int64_t batch, int64_t micro_batch, plan_set **out_set);
snug_status session_fit_request(session *session, config *config, int64_t batch, fit_request *out);
/* `own` may be NULL. It gives the shapes if the manifest names no data. */
snug_status session_open_training_data(session *session, const signature *own);
/* Makes sure that the model has declared its state; and that the state has memory and its first values. */
snug_status session_declare_weights(session *session);
snug_status session_load_weights(session *session);
/* Makes all ready that a run of the plan needs; with no plan, the state. */
snug_status session_prepare(session *session, plan *plan);
/* 0 if the manifest does not say. */
int64_t session_total_steps(const session *session);
const char *session_preparation(const session *session);

/* step.c, gradients.c, infer.c */
snug_status session_step(session *session, const snug_batch *batch, snug_result *out);
snug_status session_gradients(session *session, const snug_batch *batch, const snug_array *wanted, int32_t count,
                              snug_result *out);
snug_status session_evaluate(session *session, const snug_batch *batch, snug_result *out);
snug_status session_predict(session *session, const snug_batch *batch, snug_array *outputs, int32_t count);
snug_status session_predict_data(session *session, snug_prediction_fn *receive, void *user);
void session_aim(session *session, plan *plan, const batch *batch, int64_t first, run *run);
/* Runs a plan on samples of a staged batch. The caller has set the run's scalars. */
snug_status session_run(session *session, plan *plan, const batch *batch, int64_t first, run *run);
/* Adds a scalar result to `*sum`, or makes that NaN if there is no such result. */
snug_status add_scalar_result(const run *run, const char *name, double *sum);

/* train.c */
snug_status session_train(session *session, atomic_bool *stop);

/* swap.c */
typedef struct candidate {
    config *config;
    plan_set *plans;
} candidate;
/* Changes nothing. Release the candidate afterwards, even after a failure or a commit. */
snug_status candidate_prepare(session *session, const manifest *manifest, int64_t batch, int64_t micro_batch,
                              candidate *out);
snug_status candidate_commit(session *session, candidate *candidate);
void candidate_release(candidate *candidate);
/* The whole transaction. The manifest may be the session's own. */
snug_status session_reconfigure(session *session, const manifest *manifest);
snug_status merge_swap(manifest *manifest, const json_t *swap, origin origin);
snug_status session_swap(session *session, const json_t *changes);
/* Plans training, and once also each of the manifest's swaps that is yet to come. */
snug_status session_plan_run(session *session, const snug_batch *first);
snug_status session_apply_due_swaps(session *session);

/* weights.c, snapshot.c */
snug_status weights_read_preparation(session *session, const tensor_file *file);
/* That the files which the run starts from fit the model. */
snug_status weights_check_first(session *session);
/* Whether a file that Snug wrote goes with this base. */
snug_status weights_compare_base(session *session, const tensor_file *file, bool *out_same);
snug_status weights_load(session *session, const char *path);
snug_status weights_save(session *session, const char *path);
snug_status weights_list(session *session, int64_t index, snug_array *out_weight);
snug_status weights_exchange(session *session, const snug_array *weight, bool writing);
/* With `policy`, the file also gets that state and a checksum. */
snug_status save_states(session *session, const char *path, const state_table *policy, json_t *metadata);
snug_status snapshot_save(session *session, const char *path);
/* `original` is the manifest before any swap. `*out_damaged` tells a file that is not whole from one that belongs to
 * another run. */
snug_status snapshot_load(session *session, const manifest *original, const char *path, bool *out_damaged);

/* output.c */
#define WEIGHTS_FILE "weights.safetensors"
#define TRAINED_FILE(has_adapter) ((has_adapter) ? SNUG_ADAPTER_WEIGHTS : WEIGHTS_FILE)
snug_status output_lock(session *session);
snug_status output_begin(session *session);
snug_status output_resume(session *session, const manifest *original);
snug_status output_metrics(session *session, const char *event, snug_attrs fields);
snug_status output_snapshot(session *session);
snug_status output_weights(session *session);
void output_close(output *output);

/* describe.c, describe_ranks.c, schema.c, bare_graph.c */
void describe_split(const plan_set *set);
snug_status describe_plan(session *session, double milliseconds);
snug_status describe_ranks(session *session);
snug_status describe(session *session, const char *topic);
snug_status describe_schema(loader *loader, const library_list *listed);
snug_status schedule_bare_graph(snug_runtime *runtime, const char *path);

#endif
