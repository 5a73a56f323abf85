/* A file of weights or a snapshot, as the trainer plugin lists it: its metadata, and where each tensor lies. */
#pragma once

#include "plugin/instance.h"

#include <snug/trainer.h>

#define BASE_KEY "snug.base"

typedef struct stored_tensor {
    const struct tensor_file *file;
    snug_type type; /* dtype 0 for one that Snug does not have */
    int64_t offset;
    const char *name, *dtype_name; /* as the file has them */
} stored_tensor;

typedef struct tensor_file {
    snug_loading public; /* first, so that a service can find the rest */
    context *context;
    snug_file file;
    pool pool;
    LIST(stored_tensor *) tensors;
    name_map by_name, metadata;
} tensor_file;

/* A snapshot is also checked to be whole. Close the file even after a failure. */
snug_status tensor_file_open(instance *saver, const char *path, bool is_snapshot, tensor_file *out);
void tensor_file_close(tensor_file *file);
bool tensor_file_find(const tensor_file *file, const char *name, stored_tensor *out);
