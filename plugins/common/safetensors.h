/* The header of a safetensors file: 8 bytes of length, and JSON that says where each tensor lies in the data after it.
 */
#ifndef COMMON_SAFETENSORS_H
#define COMMON_SAFETENSORS_H

#include <jansson.h>
#include <snug/plugin.h>

#define SAFETENSORS_METADATA "__metadata__"

/* 0 for one that Snug lacks. */
snug_dtype safetensors_dtype(const char *name);
/* Adds a tensor at `*offset`, and moves that past it. Fails for lack of memory, or a name that is not UTF-8. */
bool safetensors_add(json_t *header, const char *name, const snug_type *type, int64_t *offset);
/* All that comes before the data, which it leaves aligned. The caller releases `*out_start`. */
snug_status safetensors_dump(snug_host *host, const json_t *header, char **out_start, int64_t *out_bytes);
/* The header of a file of `bytes`, and where its data starts. The tensors are not checked. */
snug_status safetensors_load(snug_host *host, snug_file *file, const char *path, int64_t bytes, json_t **out_header,
                             int64_t *out_data_start);

#endif
