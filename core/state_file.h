/* Writes states as a safetensors file. */
#ifndef CORE_STATE_FILE_H
#define CORE_STATE_FILE_H

#include "part.h"

typedef LIST(state *) state_list;

/* Atomically. All ranks call it, and the first writes. Names get `prefix`, and `metadata` is an object of strings. */
snug_status state_file_write(ranks *ranks, device *device, const char *path, const state_list *states,
                             const char *prefix, json_t *metadata, bool with_checksum);

#endif
