/* The model and its adapter, with the state that they declare and where its first values lie. All outlive swaps. */
#pragma once

#include "state/partition.h"

#include <snug/quantizer.h>

/* A batch's fields are the model's inputs, in order, and then the loss's target. */
enum { MAX_FIELDS = 32 };

typedef LIST(tensor_file *) tensor_files;

typedef struct model {
    instance *instance, *adapter, *quantizer; /* the last two may be NULL */
    instance *saver;                          /* the trainer plugin that lists and writes files */
    snug_model_info info;
    int64_t seed;
    tensor_files files, adapter_files; /* to start from; the second has one at most */
    char base_digest[17];              /* empty until it is needed */
    const char *const *holdout_record; /* of its training data */
    state_table states;
    const char *failed_key; /* "adapter" or "quantize", if the last build failed there and the data is not to blame */
    bool declared;          /* a build has succeeded, so `states` is complete */
    bool fitted;            /* its training has met a budget, so its graph is known not to be too large */
    bool loaded;            /* they have had their first values */

    ranks *ranks;
    bool divided;             /* it is settled which part of each state this rank holds */
    bool sharded;             /* some weights are, by ZeRO 3 */
    bool surveyed;            /* the weights have their routes */
    const char *unsplittable; /* as for a step's graph, once one is surveyed or planned */
} model;

static inline int32_t target_field(const model *model)
{
    return model->info.input_count;
}

/* `weights` and `adapter_weights` are paths, or NULL. */
snug_status model_open_files(model *model, const char *weights, const char *adapter_weights);
void model_close_files(model *model);
/* Looks under each of the state's names, and returns whether what is there fits. If nothing is, `*out` has no file. */
bool model_find_stored(const model *model, const tensor_files *files, const state *state, stored_tensor *out);
/* Settles whether a new state is part of the base, where its first value lies, and the dtype in which it is held. */
snug_status model_adopt(model *model, state *state, instance *owner, bool frozen);

typedef struct base_reader {
    snug_base public; /* first, so that a service can find the rest */
    const model *model;
    device *device;
} base_reader;

/* Of the weights as they are on the device or, if that is NULL, of the model's first values. */
base_reader model_reader(const model *model, device *device);
/* Elements of the whole first value. */
snug_status model_read_first(const model *model, const state *state, int64_t first, int64_t count, void *to,
                             snug_dtype dtype);
/* Fills this rank's part of any state from a tensor of its shape, such as its own `stored`. */
snug_status model_load_state(const model *model, device *device, state *state, const stored_tensor *from);
snug_status model_adapter_config(const model *model, const snug_model_info *base, const char **out_text);
/* Fills `base_digest`, if there is a base. */
snug_status model_digest_base(model *model, device *device);
