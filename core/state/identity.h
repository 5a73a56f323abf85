/* A run's identity: the plugins and options that give its tensors their meaning. It is saved with them, as JSON. */
#pragma once

#include "state/model.h"

#define IDENTITY_KEY "snug.identity"

/* Adds the plugin's name, and each option that has none of the flags `left_out`: as `slot` gives it, or its default. */
bool identity_add_options(json_t *options, const instance *plugin, const json_t *slot, uint32_t left_out);
/* The model's options; with `for_snapshot`, also the adapter's, the loss's and the optimizer's. */
snug_status identity_of(const model *model, const config *config, bool for_snapshot, pool *pool, const char **out_text);
/* Asks the trainer whether the file's will do, for a SNUG_MATCH_*. */
snug_status identity_check(const model *model, const config *config, const tensor_file *file, int32_t match);
