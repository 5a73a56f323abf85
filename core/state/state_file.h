/* Writes states as a safetensors file. */
#pragma once

#include "state/model.h"

/* Atomically. All ranks call it, and the first writes. `metadata` is an object of strings. With `policy` it is a
 * snapshot, which also has that state and a checksum. Only a file of weights with no adapter holds the base. */
snug_status state_file_write(const model *model, device *device, const char *path, const state_table *policy,
                             json_t *metadata);
