/* The model's chat template, with the variables that transformers gives it. */
#ifndef CHAT_TEMPLATE_H
#define CHAT_TEMPLATE_H

#include "../jinja/jinja.h"
#include "../tokenizer/tokenizer.h"
#include "data/shared/faults.h"

typedef struct conversation {
    json_t *messages;
    json_t *tools, *settings; /* may be NULL; the second is further variables */
    int64_t first_counted;    /* replies before this message are part of the prompt */
    uint32_t used_keys;       /* a key_set: those of the example that it was read from */
    bool ends_unanswered;
} conversation;

typedef struct template_variant {
    span source; /* no text if there is no such variant */
    const char *path;
    jinja_template compiled;
} template_variant;

typedef struct chat_template {
    tokenizer *tokenizer; /* these two are the caller's to set */
    time_t now;           /* the date that it prints; 0 for the present */

    bool is_loaded, has_read_clock;
    template_variant plain, with_tools;
    bool parses_arguments; /* it would quote a tool call's arguments again if they came as JSON text */
    const template_variant *failed;
    buffer whole, whole_ids, other_ids; /* for replies.c */
} chat_template;

/* Does nothing the second time. It also adds the token that ends a turn to the tokenizer's end tokens. */
snug_status template_load(chat_template *self);
const template_variant *template_for(const chat_template *self, const conversation *chat);
/* Renders the first `count` messages. The text lasts until the next call. If the template gives up, this records no
 * failure, but gives a NULL text, and template_blame says why. */
snug_status template_render(chat_template *self, const conversation *chat, int64_t count, bool prompts, span *out_text);
snug_status template_blame(const chat_template *self, faults *bad);

#endif
