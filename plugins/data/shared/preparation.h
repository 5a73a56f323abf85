/* What training data taught a plugin, as a JSON object that is saved with the weights. */
#ifndef DATA_PREPARATION_H
#define DATA_PREPARATION_H

#include "data/shared/memory.h"

#include <jansson.h>
#include <snug/data.h>

/* The context's preparation if this plugin wrote it, or else NULL. The caller frees it. */
snug_status preparation_load(snug_host *host, const snug_data_context *context, const char *plugin, json_t **out_saved);
/* Whether the plugin must follow it, which a new run does only as far as it fits. False for NULL. */
bool preparation_binds(const json_t *saved);
/* Takes `object`, which is NULL if memory ran out while it was made. */
snug_status json_to_text(ledger *memory, json_t *object, const char **out_text);
/* Likewise. */
snug_status preparation_save(ledger *memory, const char *plugin, json_t *object, snug_data_info *out_info);
snug_status refuse_preparation(snug_host *host);

json_t *json_reals(const double *values, int32_t count);
/* Fails unless it is an array of that many numbers. */
snug_status preparation_reals(snug_host *host, const json_t *array, double *out_values, int32_t count);

#endif
