/* Kind "adapter": adds a few weights that train to a model whose own stay as they are. Those are the base, which is
 * frozen, never written, and left out of snapshots.
 *
 * The host saves all else as a folder of the form that PEFT reads. An adapter has the option `path`, which names such a
 * folder to go on from: the adapter reads its SNUG_ADAPTER_CONFIG, and the host its SNUG_ADAPTER_WEIGHTS. An instance
 * outlives swaps. */
#ifndef SNUG_ADAPTER_H
#define SNUG_ADAPTER_H

#include "model.h"

#define SNUG_ADAPTER_CONFIG "adapter_config.json"
#define SNUG_ADAPTER_WEIGHTS "adapter_model.safetensors"
#define SNUG_ADAPTER_PREFIX "base_model.model." /* of every name in that file */

enum {
    SNUG_ORIGIN_BASE = 1,
    SNUG_ORIGIN_MODEL = 2, /* the model's, but no part of the base */
    SNUG_ORIGIN_ADAPTER = 3
};

typedef struct snug_base snug_base;
struct snug_base {
    uint32_t size;
    /* A run of a weight's elements. For `initialize`, it is the first value of one of the model's, whichever rank holds
     * it; in an export, any weight as it is now. A failure is already recorded. */
    snug_status (*read)(const snug_base *base, const char *name, int64_t first, int64_t count, float *out_elements);
    /* All of the model's and the adapter's state in order, each with a SNUG_ORIGIN_; NULL past the last. */
    const snug_state_spec *(*list)(const snug_base *base, int32_t index, int32_t *out_origin);
};

typedef struct snug_adapter {
    uint32_t size;
    /* [plan] Asked once of each weight and buffer, as the model declares it. Sets `*out_kept` to 1 for one that trains
     * and is saved with the adapter, rather than being part of the base. `is_new` is 1 for a head that no file
     * holds. */
    snug_status (*keep)(snug_host *host, const snug_state_spec *spec, int32_t is_new, int32_t *out_kept);
    /* [plan] A rewrite of each forward graph as the model built it, which declares the adapter's own weights. Errors
     * go through graph->fail. */
    void (*adapt)(snug_host *host, snug_graph *graph);
    /* [load] As a model's, for the weights that `adapt` declared. */
    snug_status (*initialize)(snug_host *host, const snug_state_chunk *chunk, const snug_base *base);
    /* [load] The text of SNUG_ADAPTER_CONFIG, after at least one `adapt`. It lasts until the next call. */
    snug_status (*configuration)(snug_host *host, const snug_model_info *model, const char **out_text);
    /* [load] Optional. Folds the adapter into a chunk that holds float32 elements of one of the model's weights.
     * A weight's chunks start with its first, and come before the next weight's. Where layers share it, `module` says
     * which layer's is meant, such as "lm_head". With NULL it is every layer's, so a change to one alone is refused. */
    snug_status (*merge)(snug_host *host, const snug_state_chunk *chunk, const char *module, const snug_base *base);
} snug_adapter;

#endif
