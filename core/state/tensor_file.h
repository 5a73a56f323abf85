/* Reads safetensors files: 8 bytes of length, a JSON header, and then the data. */
#pragma once

#include "manifest/manifest.h"

#include <xxhash.h>

enum { BUFFER_BYTES = 1 << 20 };

#define BASE_KEY "snug.base"
/* The last tensor of a file with a checksum: the XXH3-64 of every byte before it, little-endian. */
#define CHECKSUM_TENSOR "snug.checksum"

typedef struct tensor_file {
    context *context;
    snug_file file;
    json_t *header; /* tensors only */
    json_t *metadata;
    int64_t data_start;
} tensor_file;

typedef struct stored_tensor {
    const tensor_file *file;
    snug_type type; /* dtype 0 for one that Snug does not have */
    int64_t offset;
    const char *dtype_name; /* as the file has it */
} stored_tensor;

/* As a header has them. The first gives NULL for lack of memory, the second dtype 0 for a type that Snug lacks. */
json_t *type_to_json(const snug_type *type);
snug_type type_from_json(const json_t *json);

/* Checks that every tensor lies within the file. Close it even after a failure. */
snug_status tensor_file_open(context *context, const char *path, tensor_file *out);
void tensor_file_close(tensor_file *file);
bool tensor_file_find(const tensor_file *file, const char *name, stored_tensor *out);
snug_status tensor_file_verify(const tensor_file *file);

static inline void hash_release(XXH3_state_t **hash)
{
    XXH3_freeState(*hash);
}
