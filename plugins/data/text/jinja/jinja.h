/* The part of Jinja that chat templates use, set up as transformers sets it up: `trim_blocks`, `lstrip_blocks`, loop
 * controls, and a sandbox in which lists and dicts cannot change. What is not here is refused by name. */
#ifndef JINJA_JINJA_H
#define JINJA_JINJA_H

#include "machine.h"

#include <jansson.h>

/* All zeros is an empty one. */
typedef struct jinja_template {
    machine machine;
    const struct node *body;
    const struct list *hidden; /* variables that start undefined */
} jinja_template;

/* With SNUG_BAD_INPUT, these two record nothing with the host. The reason is in `machine.error`. */
snug_status jinja_compile(ledger *memory, span source, jinja_template *out_template);
/* `variables` is an object. The text lasts until the next call. */
snug_status jinja_render(jinja_template *self, json_t *variables, span *out_text);

#endif
