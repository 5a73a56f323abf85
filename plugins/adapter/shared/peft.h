/* What adapters in PEFT's manner share: the configuration, which modules they change, and which they keep whole.
 *
 * An instance's `self` starts with a `peft`. */
#ifndef ADAPTER_PEFT_H
#define ADAPTER_PEFT_H

#include "adapter/shared/layers.h"
#include "adapter/shared/selector.h"
#include "common/initializer.h"

#include <snug/adapter.h>

#define PEFT_OPTIONS                                                                                      \
    SNUG_OPTION("path", STRING, NULL, .flags = SNUG_OPTION_PATH,                                          \
                .help = "a PEFT folder to go on from, which gives the options that are left out"),        \
        SNUG_OPTION("target_modules", STRINGS, NULL,                                                      \
                    .help = "name endings, one regular expression, or all-linear, which is the default"), \
        SNUG_OPTION("exclude_modules", STRINGS, NULL, .help = "name endings, or one regular expression"), \
        SNUG_OPTION("modules_to_save", STRINGS, NULL, .help = "name endings of modules that train whole")

typedef struct peft {
    json_file config; /* the folder's, with the manifest's options laid over it */
    selector targets, excluded, saved;
    bool all_linear;
    json_t *weights; /* for the name of each of the model's: whether it is kept */
    json_t *kept;    /* serves as a set of modules' names */
    json_t *adapted; /* for the name of each module that is: its `adapted_layer` */
    bool transposed; /* some linear layer that is adapted is */
    initializer_table initializers;
    char *text;
} peft;

/* Makes `self`, of that many bytes. `type` is PEFT's name for the adapter, and `own_keys`, as "a|b", are those of the
 * configuration that the caller reads or can ignore. Errors stick in `config`, which is NULL only for lack of memory.
 */
json_file *peft_create(snug_host *host, int64_t bytes, const char *type, const char *own_keys);
void peft_destroy(snug_host *host);
snug_status peft_keep(snug_host *host, const snug_state_spec *spec, int32_t is_new, int32_t *out_kept);
snug_status peft_configuration(snug_host *host, const snug_model_info *model, const char **out_text);

/* Calls `adapt` for each layer that is a target, with the graph moved to that layer. */
typedef void layer_fn(snug_host *host, snug_graph *graph, const layer *at);
void peft_adapt(snug_host *host, snug_graph *graph, layer_fn *adapt);
/* Declares the weight "MODULE.NAME". */
snug_value peft_weight(snug_host *host, snug_graph *graph, const layer *at, const char *name, snug_type type,
                       initializer rule);

/* What merging needs to know of a layer, long after its graph is gone. */
typedef struct adapted_layer {
    const char *module; /* NULL for none */
    layer_kind kind;
    bool transposed, is_bias; /* the second: what was asked for is the layer's bias, not its weight */
    int64_t in, out, groups;
    int64_t inner; /* elements of the weight for each output */
} adapted_layer;

bool peft_record_layer(peft *self, snug_graph *graph, const layer *at);
/* The layer that a `merge` of this weight is about. */
snug_status peft_find_layer(snug_host *host, const char *weight, const char *module, adapted_layer *out);
/* All of the adapter's weight "MODULE.NAME". `*values` is released first, and is the caller's to release. */
snug_status peft_read_weight(snug_host *host, const snug_base *base, const adapted_layer *at, const char *name,
                             int64_t count, float **values);

#endif
