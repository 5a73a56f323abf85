#ifndef SNUG_COMMAND_ARGUMENTS_H
#define SNUG_COMMAND_ARGUMENTS_H

#include <stdbool.h>
#include <stddef.h>

typedef enum verb {
    VERB_NONE = 0,
    VERB_TRAIN = 1,
    VERB_EVAL = 2,
    VERB_PREDICT = 4,
    VERB_PLAN = 8,
    VERB_PLUGINS = 16,
    VERB_GENERATE = 32,
    VERB_CHECK = 64,
    VERB_EXPORT = 128,
    VERB_DATA = 256,
    VERB_REPORT = 512
} verb;

typedef struct arguments {
    verb verb;
    const char *manifest; /* or the plugin to check */
    const char *budget, *weights, *input, *output, *report, *graph, *format, *dtype, *count;
    const char *prompt, *tokens, *temperature, *top_k, *top_p, *seed, *system, *timeout, *only;
    bool json, chat, resume, profile, tasks, timeline, largest_batch, schema, help, version;
    bool writes_masks; /* --output names a folder */
    int set_count;
    char **sets; /* each KEY=VALUE */
} arguments;

extern const char usage[];

/* Reorders `words`. Returns false after writing why to `error`. */
bool arguments_parse(int count, char **words, arguments *out, char *error, size_t capacity);

#endif
