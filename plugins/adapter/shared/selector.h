/* Modules as PEFT's keys name them: a list of name endings, or one regular expression for the whole name. */
#ifndef ADAPTER_SELECTOR_H
#define ADAPTER_SELECTOR_H

#include "common/json_file.h"

typedef struct selector {
    const json_t *names; /* borrowed; NULL for an expression, and if nothing is selected */
    void *expression, *match;
} selector;

/* Close it even after a failure. */
void selector_read(json_file *config, const char *key, selector *out);
void selector_close(selector *modules);
bool selector_takes(const selector *modules, const char *module);
/* Whether `end` is the module's name, or what follows one of its dots. */
bool module_ends_with(const char *module, const char *end);

#endif
