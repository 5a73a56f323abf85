/* Kind "model": builds a forward graph for given input shapes, and gives its state a first value.
 *
 * If the manifest has no key `loss`, an output named "loss" with one element is the batch's mean loss. Otherwise the
 * loss reads the output that the manifest names, or the only one, or "logits". */
#ifndef SNUG_MODEL_H
#define SNUG_MODEL_H

#include "graph.h"

#define SNUG_FREE_AXIS (-1)

/* Never grows. Axis 0 is the sample, and is always free. */
typedef struct snug_model_input {
    const char *name;
    snug_type type;                 /* SNUG_FREE_AXIS where the data decides */
    int64_t typical[SNUG_MAX_RANK]; /* for free axes: the length to take if there is no data to ask, or 0 */
    int32_t optional;               /* 1 if the data may lack it */
} snug_model_input;

/* Never grows. Zero stands for a size that is not known. */
typedef struct snug_model_sizes {
    int64_t features, outputs;
} snug_model_sizes;

struct snug_data_context;
struct snug_data_info;

/* A test of the model as it was imported. The host runs it once, before it gives the weights any memory: as
 * snug_gradients, in a runtime of its own under the same budget. */
typedef struct snug_self_test {
    uint32_t size;
    const char *manifest; /* of that runtime, as JSON text */
    const snug_array *batch, *norms;
    int32_t batch_count, norm_count;
    /* Gets that call's outcome, and returns whether the model may be used. */
    snug_status (*judge)(snug_host *host, snug_status status, const char *error, double loss);
} snug_self_test;

typedef struct snug_model_info {
    uint32_t size;
    int32_t input_count;
    const snug_model_input *inputs;
    int64_t max_samples; /* the most that one graph can take, so larger batches are split; 0 for no limit */
    /* Optional, ends with NULL: safetensors files that hold the first values, unless the manifest names `weights`. Only
     * what they may lack is left to `initialize`. The model's frozen weights are then a base, as in adapter.h. */
    const char *const *weight_files;
    /* If that list is empty, the model can only be planned: the error for any other use, and the snug_dtype in which
     * the files would hold the weights. */
    const char *missing_weights;
    int64_t stored_dtype;
    /* Optional: the folder with the files that prepare its inputs, such as tokenizer.json. */
    const char *folder;
    int64_t max_length; /* the most tokens that a sample may have; 0 if it does not say */
    /* 1 if a row of tokens may hold several samples. Each starts where the input "position_ids" is 0, and sees no
     * other. */
    int64_t takes_packed_samples;
    /* [load] Only if the options leave sizes to the data. Settles them before the first build, and may change the types
     * in `inputs`. `*sizes` has those that were saved with the weights. A new run also gives the training data's
     * context and description, and saves the sizes that the model then writes; otherwise those two are NULL. */
    void (*set_sizes)(snug_host *host, const struct snug_data_context *context, const struct snug_data_info *data,
                      snug_model_sizes *sizes);
    const char *transformers_class; /* optional: the class that loads it there, such as "LlamaForCausalLM" */
    /* Optional: a JSON object of what gives the weights their meaning, such as {"heads": 12}. Without it, all options
     * but paths do. It is saved with the weights, which are refused where a member has another value. One that starts
     * with "graph" may differ when they start a new run, and "dropout" anywhere but in a resume. */
    const char *architecture;
    /* 1 if it decodes with a key-value cache. A graph with a `cache_length` then gets "input_ids" and "position_ids" of
     * one sample, writes their keys and values to those places of its SNUG_STATE_CACHE, lets each token see the places
     * up to its own, and gives the logits of the last token alone. */
    int64_t has_cache;
    /* If not 0, a sample or a cache that is longer has other positions, as with LongRoPE. A text that fits must then
     * not be padded beyond it. */
    int64_t short_length;
    const snug_self_test *self_test; /* optional */
    int64_t shifts_labels; /* 1 if its own loss moves the input "labels" by a token, so that the data must not */
    /* 1 if packed samples may also all start at a position p above 0. Each then goes on from the row's first p tokens.
     */
    int64_t takes_shared_prefix;
} snug_model_info;

/* A run of one state's elements, in row-major order. */
typedef struct snug_state_chunk {
    uint32_t size;
    const char *name;
    snug_type type;
    uint64_t seed; /* the manifest's */
    int64_t first, count;
    void *data; /* host memory for `count` elements */
} snug_state_chunk;

struct snug_export_source;

/* Never grows. */
typedef struct snug_stored_tensor {
    const char *name, *path;
    snug_type type; /* dtype 0 for one that Snug lacks */
    int64_t offset; /* of its data in that file */
} snug_stored_tensor;

typedef struct snug_weights_listing {
    uint32_t size;
    int32_t tensor_count, state_count;
    const snug_stored_tensor *tensors;    /* all that the files hold */
    const snug_state_spec *const *states; /* all that the model has declared; `aliases` is never NULL */
} snug_weights_listing;

typedef struct snug_model {
    uint32_t size;
    /* [load] */
    void (*describe)(snug_host *host, snug_model_info *out_info);
    /* [plan] Adds the nodes and declares the outputs, for graph->mode. `inputs` are in the described order, with
     * SNUG_NO_VALUE for an optional one that is absent. Every build declares the same state, and gives each random
     * node the same stream. Errors go through graph->fail. */
    void (*build)(snug_host *host, snug_graph *graph, const snug_value *inputs);
    /* [load] Fills a chunk of state that a build declared. The result must not depend on how it is chunked. */
    snug_status (*initialize)(snug_host *host, const snug_state_chunk *chunk);
    /* [load] Optional. Writes the model in one of its formats, whole or not at all; see export.h. */
    snug_status (*export_to)(snug_host *host, const snug_export_request *request,
                             const struct snug_export_source *source);
    /* [load] Optional. Refuses weights that have a tensor for each state, and yet are another architecture's. */
    snug_status (*check_weights)(snug_host *host, const snug_weights_listing *listing);
} snug_model;

#endif
