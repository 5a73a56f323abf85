/* Which files of a folder hold its weights. */
#ifndef HUGGINGFACE_WEIGHTS_H
#define HUGGINGFACE_WEIGHTS_H

#include <snug/plugin.h>

/* A list that ends with NULL; or NULL if the folder has no safetensors. */
snug_status find_weight_files(snug_host *host, const char *folder, const char ***out_paths);
/* Fails with what to do about that. */
snug_status refuse_without_weights(snug_host *host, const char *folder);

#endif
