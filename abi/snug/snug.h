/* The embedding API.
 *
 *     snug_runtime *runtime;
 *     snug_create(NULL, &runtime);
 *     if (snug_read_manifest(runtime, "lenet.json") || snug_train(runtime))
 *         fprintf(stderr, "%s\n", snug_error_message(runtime));
 *     snug_destroy(runtime);
 *
 * A runtime may be called from any thread, one call at a time; snug_cancel and snug_stop are safe at any time.
 * Events, predictions and tokens arrive on the caller's thread, but in the C locale and Snug's floating-point mode.
 * Their receivers may call only those two; any other call returns SNUG_BAD_INPUT. Arguments are borrowed for the call
 * unless a comment says otherwise. A runtime sets itself up at the first call that needs it.
 *
 * One runtime stands for all ranks that are threads. Under a launcher every process makes the same calls, and gives
 * whole batches. */
#ifndef SNUG_SNUG_H
#define SNUG_SNUG_H

#include "base.h"

typedef struct snug_runtime snug_runtime;
struct snug_plugin;
struct snug_entry;

/* Progress, log messages and descriptions. docs/command.md lists the events; more events and fields may be added. */
typedef void snug_event_fn(void *user, const char *event, snug_attrs fields);

typedef struct snug_config {
    uint32_t size;
    void *user;              /* passed to the three functions */
    snug_event_fn *on_event; /* optional */
    /* Optional, as a pair: the source of the host memory that Snug and its plugins allocate, aligned to 64 bytes.
     * They may be called from a thread that reads data, and from those of other ranks. */
    void *(*allocate)(void *user, int64_t bytes);
    void (*release)(void *user, void *memory, int64_t bytes);
} snug_config;

SNUG_API const char *snug_version(void);

/* `config` may be NULL. Fails only for lack of memory or a config with half an allocator. */
SNUG_API snug_status snug_create(const snug_config *config, snug_runtime **out_runtime);
SNUG_API void snug_destroy(snug_runtime *runtime);

/* Why the last call failed: what, where and how to mend it. Valid until the next call. */
SNUG_API const char *snug_error_message(const snug_runtime *runtime);

/* ---- Before set-up. Once there are weights, a swap or a new rate, only snug_swap changes the manifest. ---- */

/* A manifest replaces the one before, and all that was set in that. */
SNUG_API snug_status snug_read_manifest(snug_runtime *runtime, const char *path);
/* Paths in the text are relative to `directory`, or to the working directory if that is NULL. */
SNUG_API snug_status snug_parse_manifest(snug_runtime *runtime, const char *text, const char *directory);
/* Overrides a key such as "optimizer.lr". `value` is JSON, or else a string. Paths given this way are relative to
 * the working directory. */
SNUG_API snug_status snug_set(snug_runtime *runtime, const char *key, const char *value);
/* Adds the entries of a plugin that is part of the program, and must outlive the runtime. It may also be called
 * later, for a swap to use them. */
SNUG_API snug_status snug_add_plugin(snug_runtime *runtime, const struct snug_plugin *plugin);
/* The same for one entry, such as a model that is built in code. Its instances start with `self` as host->self,
 * so ranks that are threads share it. */
SNUG_API snug_status snug_add_entry(snug_runtime *runtime, const struct snug_entry *entry, void *self);
/* A model or weights file at `path` is then read from `data` instead, which must outlive the runtime. A relative path
 * stands for that in the working directory, and for that in the folder of a manifest that is read already. */
SNUG_API snug_status snug_add_file(snug_runtime *runtime, const char *path, const void *data, int64_t bytes);

/* Loads the plugins, plans the step, which sends the event "plan", and checks the manifest's swaps. It allocates no
 * state and no arena. */
SNUG_API snug_status snug_plan(snug_runtime *runtime);

/* ---- Training ---- */

/* Named arrays whose first axis is the sample. Snug converts their dtypes and ignores those it has no use for,
 * unless a name is nearly that of an optional input which is absent. */
typedef struct snug_batch {
    const snug_array *arrays;
    int32_t count;
} snug_batch;

/* Set `size` before the call. */
typedef struct snug_result {
    uint32_t size;
    int32_t skipped; /* 1 if a gradient overflowed, so that nothing was updated */
    int64_t step;    /* steps done so far */
    int64_t samples;
    double loss;     /* the mean over the batch; for a step, before its update */
    double accuracy; /* of an evaluation; NaN if the loss has none */
} snug_result;

/* Runs the manifest from the current step to its end: steps, evaluations, swaps, snapshots and the output folder. */
SNUG_API snug_status snug_train(snug_runtime *runtime);
/* One update, on `batch` or, if that is NULL, on the next batch of data.train. After a failure the state is that
 * of the last whole step, unless the message says otherwise, as with memory.early_update. `out_result` may be NULL. */
SNUG_API snug_status snug_step(snug_runtime *runtime, const snug_batch *batch, snug_result *out_result);
/* The same, from the gradient of a loss that the program has, in place of the manifest's. The array gives an output's
 * name and shape. It is taken as it is, so it holds any mean over the batch already, as that of snug_gradients does.
 * The result's loss is the sum of output times gradient. */
SNUG_API snug_status snug_step_from_gradient(snug_runtime *runtime, const snug_batch *batch, const snug_array *gradient,
                                             snug_result *out_result);
/* Loss and accuracy on `batch` or, if that is NULL, on all of data.eval. `out_result` may be NULL. */
SNUG_API snug_status snug_evaluate(snug_runtime *runtime, const snug_batch *batch, snug_result *out_result);
/* The gradients of the mean loss with respect to the named weights or inputs, with nothing updated. Each array
 * gives a name, its tensor's shape and room for it. The budget holds, and splits the batch as it would a step's.
 * An array with no axes gets a larger gradient's L2 norm instead, of a batch that is not split.
 * Refused under pipeline or tensor parallelism. `out_result` may be NULL. */
SNUG_API snug_status snug_gradients(snug_runtime *runtime, const snug_batch *batch, const snug_array *gradients,
                                    int32_t count, snug_result *out_result);

/* Changes the keys checkpoint, memory, scaler, precision, optimizer, freeze and plugins between steps; `changes` is a
 * JSON object. If anything fails, the old configuration keeps running. */
SNUG_API snug_status snug_swap(snug_runtime *runtime, const char *changes);

/* The rate before the schedule, of the weights that are in no group with a rate of its own. */
SNUG_API snug_status snug_get_learning_rate(snug_runtime *runtime, double *out_rate);
SNUG_API snug_status snug_set_learning_rate(snug_runtime *runtime, double rate);

/* Makes the running call, or else the next one that has work to do, return SNUG_CANCELLED within one kernel. Safe
 * in a signal handler. */
SNUG_API void snug_cancel(snug_runtime *runtime);
/* Makes the running snug_train, or else the next, stop between steps, save, and return SNUG_OK. A step or evaluation
 * that has run for over a second is abandoned. Safe in a signal handler. */
SNUG_API void snug_stop(snug_runtime *runtime);

/* ---- Predicting ---- */

/* Each output gives a name (NULL for the model's first), a type and room for it. If `data` is NULL in all of them,
 * nothing runs and their types are filled in. The batch needs only the inputs whose values these outputs use, except
 * under pipeline or tensor parallelism. */
SNUG_API snug_status snug_predict(snug_runtime *runtime, const snug_batch *batch, snug_array *outputs, int32_t count);

typedef struct snug_prediction {
    uint32_t size;
    int64_t first_sample, samples;
    snug_batch outputs;         /* all of the model's */
    const char *const *sources; /* where each sample comes from; NULL if the data does not say */
    int32_t class_count;
    const char *const *class_names; /* NULL if the data has none */
    snug_array target;              /* the true values, in the data's units; `data` is NULL if it has none */
    uint64_t loss_flags;            /* SNUG_LOSS_* of loss.h, which say what outputs and target mean */
} snug_prediction;

/* Anything but SNUG_OK ends the run with that status. */
typedef snug_status snug_prediction_fn(void *user, const snug_prediction *prediction);

/* Predicts all of data.predict, or else of data.eval, a batch at a time. */
SNUG_API snug_status snug_predict_data(snug_runtime *runtime, snug_prediction_fn *receive, void *user);

/* With the tokenizer of data.predict, or else of data.train. The ids last until the next snug_encode_text. A token's
 * text lasts as long as the runtime, and may be only a part of a UTF-8 character. */
SNUG_API snug_status snug_encode_text(snug_runtime *runtime, const char *text, snug_tokens *out_tokens);
SNUG_API snug_status snug_decode_token(snug_runtime *runtime, int64_t id, const char **out_text);

/* ---- Generating ---- */

/* Takes a new token and the text that it adds, which may be empty. Anything but 0 ends the text there. */
typedef int32_t snug_token_fn(void *user, int64_t id, const char *text);

typedef struct snug_generation {
    uint32_t size;
    const char *prompt; /* the text to continue or, with `messages`, the user's next message; may be NULL */
    /* Optional: a chat to answer, through the model's template. It is JSON, as [{"role": "user", "content": "Hi"}], or
     * an object with "messages" and "tools". */
    const char *messages;
    int64_t max_new_tokens;
    double temperature; /* 0 takes the likeliest token */
    int64_t top_k;      /* samples among so many of the likeliest; 0 for all */
    double top_p;       /* and among the fewest of those that hold this share of their probability; 0 for all */
    uint64_t seed;
    snug_token_fn *receive; /* optional */
    void *user;
} snug_generation;

/* Set `size` before the call. */
typedef struct snug_generated {
    uint32_t size;
    int32_t ended; /* 1 if the model ended the text itself, with a token that is not counted */
    int64_t prompt_tokens, tokens;
    double prompt_ms, generate_ms; /* to the first new token, and for all the others */
} snug_generated;

/* Runs a language model with the weights as they are now, within the budget. Training goes on afterwards with the same
 * bits. `out_result` may be NULL. */
SNUG_API snug_status snug_generate(snug_runtime *runtime, const snug_generation *request, snug_generated *out_result);

/* ---- Weights and snapshots ---- */

/* The model's weights and buffers in order, with `data` NULL; `name` is NULL past the last. The name lasts as long
 * as the runtime. */
SNUG_API snug_status snug_list_weight(snug_runtime *runtime, int32_t index, snug_array *out_weight);
/* The array gives the name and the weight's shape. Snug converts the dtype. */
SNUG_API snug_status snug_read_weight(snug_runtime *runtime, const snug_array *weight);
SNUG_API snug_status snug_write_weight(snug_runtime *runtime, const snug_array *weight);
/* Gives `runtime` the weights and buffers of `from`, whose names and shapes must be the same; a refusal changes
 * nothing. Devices and ranks may differ. A frozen base of `runtime` must be that of `from`. It is a call of both, and
 * `runtime` has its message. */
SNUG_API snug_status snug_copy_weights(snug_runtime *runtime, snug_runtime *from);
/* As safetensors. A save is atomic, and a file that is refused changes nothing. */
SNUG_API snug_status snug_save_weights(snug_runtime *runtime, const char *path);
/* With a NULL path: the best or newest weights that training left in output.dir, if a run has begun there. */
SNUG_API snug_status snug_load_weights(snug_runtime *runtime, const char *path);

/* Writes the model as it is now, with any adapter merged, unless the format is an adapter's. It is atomic. Refused
 * under pipeline or tensor parallelism. */
SNUG_API snug_status snug_export(snug_runtime *runtime, const snug_export_request *request);

/* All that training needs to go on with the same bits. Here too a save is atomic, and a refusal changes nothing. */
SNUG_API snug_status snug_save_snapshot(snug_runtime *runtime, const char *path);
SNUG_API snug_status snug_load_snapshot(snug_runtime *runtime, const char *path);
/* Loads the newest whole snapshot in output.dir, if there is one, and lets snug_train go on in that folder. */
SNUG_API snug_status snug_resume(snug_runtime *runtime);

/* Takes the next bytes of a file, on the caller's thread, and may call only what a receiver of events may. Anything
 * but SNUG_OK ends the save with that status. */
typedef snug_status snug_write_fn(void *user, const void *data, int64_t bytes);

/* These give `write` the bytes that the file would hold, in order. After a failure, discard what it got. Under a
 * launcher only the first rank's is called. snug_add_file makes such bytes loadable. */
SNUG_API snug_status snug_save_weights_to(snug_runtime *runtime, snug_write_fn *write, void *user);
SNUG_API snug_status snug_save_snapshot_to(snug_runtime *runtime, snug_write_fn *write, void *user);

/* ---- Looking inside ---- */

/* Sends events about a topic: "plugins", "schema", "paths", "samples", "weights", "tasks", "timeline", "tradeoff" or
 * "largest_batch". The first two need no manifest. */
SNUG_API snug_status snug_describe(snug_runtime *runtime, const char *topic);
/* Runs the manifest's checkpoint strategy under its budget on a bare graph in a JSON file, and sends the event
 * "schedule". */
SNUG_API snug_status snug_schedule_graph(snug_runtime *runtime, const char *path);

#endif
