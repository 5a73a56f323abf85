/* The model's weights and buffers under its own names: from safetensors files, and to and from a program. */
#pragma once

#include "state/model.h"

/* Whether weights that train may lie in a store. Those that ranks exchange may not. */
bool weights_may_offload(const model *model, const device *device, const config *config);

/* Gives the declared states memory and their first values, from files that must fit the model. */
snug_status weights_load_first(model *model, device *device, const config *config);
/* Files that do not fit the model are the likelier cause of a refused budget, so their error takes its place. */
snug_status weights_blame_misfit(model *model, device *device, const config *config, snug_status status);
/* The rest need the first done. */
snug_status weights_load_file(model *model, device *device, const config *config, tensor_file *file);
/* Whether a file that Snug wrote goes with this base, which has been digested. */
bool weights_share_base(const model *model, const tensor_file *file);
snug_status weights_list(const model *model, int64_t index, snug_array *out_weight);
snug_status weights_exchange(model *model, device *device, const snug_array *weight, bool writing);
