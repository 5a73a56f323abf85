/* A run's identity: the plugins and options that give its tensors their meaning. It is saved with them, as JSON. */
#pragma once

#include "state/model.h"

#define IDENTITY_KEY "snug.identity"

/* Adds the plugin's name, and each option that has none of the flags `left_out`: as `slot` gives it, or its default. */
bool identity_add_options(json_t *options, const instance *plugin, const json_t *slot, uint32_t left_out);
/* For both, 1 and 1.0 are alike. */
short_text identity_show(const json_t *value);
bool identity_is_same(const json_t *a, const json_t *b);

/* The model's options; with `for_snapshot`, also the adapter's, the loss's and the optimizer's. */
snug_status identity_of(const model *model, const config *config, bool for_snapshot, json_t **out_identity);

/* Weights may start a new run on a related model. Those of the run's own folder need the very same. */
typedef enum identity_match { MATCH_WEIGHTS, MATCH_MODEL, MATCH_RUN } identity_match;

/* Compares the options that both the file and this run have. */
snug_status identity_check(const model *model, const config *config, const tensor_file *file, identity_match match);
