/* Writes states as a safetensors file. */
#pragma once

#include "state/model.h"

/* A path, or else the program's function. */
typedef struct destination {
    const char *path;
    snug_write_fn *write;
    void *user;
} destination;

/* A file is written atomically. All ranks call it, and the first writes. `metadata` is an object of strings. With
 * `policy` it is a snapshot, which also has that state and a checksum. Only a file of weights with no adapter holds the
 * base. */
snug_status state_file_write(const model *model, device *device, destination to, const state_table *policy,
                             json_t *metadata);
