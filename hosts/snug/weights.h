/* Which weights a command works with: those of --weights, of output.dir, or the manifest's. */
#ifndef SNUG_COMMAND_WEIGHTS_H
#define SNUG_COMMAND_WEIGHTS_H

#include "arguments.h"

#include <snug/snug.h>

typedef struct weights_choice {
    bool has_model_file; /* the manifest names weights, or a model that has its own */
    bool has_folder;     /* the model is a Hugging Face folder */
    bool has_adapter, has_freeze, warned;
    const char *error; /* NULL unless the command itself refuses */
} weights_choice;

/* Call it once the manifest is complete, as it may load them. */
snug_status weights_choose(weights_choice *self, snug_runtime *runtime, const arguments *given);
void weights_hear(weights_choice *self, const char *event, snug_attrs fields);

/* Sets a key to a path, which stays a string even if it reads as JSON. */
snug_status set_path(snug_runtime *runtime, const char *key, const char *path);

#endif
