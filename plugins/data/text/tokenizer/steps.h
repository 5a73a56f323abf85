/* Each stage in tokenizer.json is one step, or a "Sequence" of them. */
#ifndef TOKENIZER_STEPS_H
#define TOKENIZER_STEPS_H

#include "common/json_file.h"

enum { MAX_STEPS = 16 };

typedef struct step_list {
    const json_t *items[MAX_STEPS];
    int32_t count;
} step_list;

/* `stage` is the key in the file's root, and `list` that of a sequence's steps. */
snug_status list_steps(json_file *file, const char *stage, const char *list, step_list *out_steps);
bool step_is(const json_t *step, const char *type);
snug_status refuse_step(json_file *file, const char *stage, const json_t *step);

#endif
