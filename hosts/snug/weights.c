#include "weights.h"

#include <snug/adapter.h>
#include <snug/util.h>
#include <stdio.h>
#include <sys/stat.h>

enum { PATH_BYTES = 4200, USES_TRAINED_WEIGHTS = VERB_EVAL | VERB_PREDICT | VERB_GENERATE | VERB_EXPORT | VERB_REPORT };

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *last_name(const char *path)
{
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

void weights_hear(weights_choice *self, const char *event, snug_attrs fields)
{
    self->warned |= strcmp(event, "log") == 0 && strcmp(snug_attr_string(fields, "level"), "warning") == 0;
    if (strcmp(event, "path") != 0)
        return;
    const char *key = snug_attr_string(fields, "key"), *name = last_name(snug_attr_string(fields, "path"));
    self->has_model_file |= strcmp(key, "weights") == 0 || starts_with(key, "model.path");
    self->has_folder |= strcmp(key, "model.use") == 0 && strcmp(name, "huggingface") == 0;
    self->has_adapter |= starts_with(key, "adapter");
    self->has_freeze |= starts_with(key, "freeze");
}

snug_status set_path(snug_runtime *runtime, const char *key, const char *path)
{
    char prefixed[PATH_BYTES];
    snprintf(prefixed, sizeof prefixed, "%s%s", path[0] == '/' ? "" : "./", path);
    return snug_set(runtime, key, prefixed);
}

/* The library warns if output.dir has no weights. To evaluate random ones gives a baseline; their answers are no use.
 */
static snug_status load_from_output(weights_choice *self, snug_runtime *runtime, const arguments *given)
{
    if (!(given->verb & USES_TRAINED_WEIGHTS))
        return SNUG_OK;
    SNUG_TRY(snug_load_weights(runtime, NULL));
    if (!self->warned || given->verb == VERB_EVAL || self->has_model_file)
        return SNUG_OK;
    self->error = "the model's starting weights are random; train it first, or give --weights";
    return SNUG_BAD_INPUT;
}

/* What a run with an adapter wrote lies over the base. Any other file takes the base's place. */
static snug_status load_named(weights_choice *self, snug_runtime *runtime, const arguments *given)
{
    const char *path = given->weights, *name = last_name(path), *ending = strrchr(name, '.');
    struct stat status;
    if (self->has_adapter && stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return set_path(runtime, "adapter.path", path);
    if (self->has_adapter && strcmp(name, SNUG_ADAPTER_WEIGHTS) == 0) {
        char folder[PATH_BYTES];
        snprintf(folder, sizeof folder, "%.*s", (int)(name - path), path);
        return set_path(runtime, "adapter.path", folder);
    }
    if (self->has_adapter && (given->verb & USES_TRAINED_WEIGHTS) && ending && strcmp(ending, ".snug") == 0)
        return snug_load_weights(runtime, path);
    self->has_model_file = true;
    SNUG_TRY(set_path(runtime, "weights", path));
    return load_from_output(self, runtime, given);
}

snug_status weights_choose(weights_choice *self, snug_runtime *runtime, const arguments *given)
{
    if (!given->weights && !(given->verb & USES_TRAINED_WEIGHTS))
        return SNUG_OK;
    SNUG_TRY(snug_describe(runtime, "paths"));
    /* Where nothing trains, a folder's weights can all be a frozen base, which need not fit the budget. They are
     * frozen last, as a snapshot would else be laid over them rather than take their place. */
    const bool freezes =
        (given->verb & USES_TRAINED_WEIGHTS) && self->has_folder && !self->has_adapter && !self->has_freeze;
    if (freezes)
        SNUG_TRY(snug_set(runtime, "freeze", "null"));
    SNUG_TRY((given->weights ? load_named : load_from_output)(self, runtime, given));
    return freezes ? snug_set(runtime, "freeze", "[\"*\"]") : SNUG_OK;
}
