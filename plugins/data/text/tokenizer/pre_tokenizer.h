/* The second stage: from text to words. */
#ifndef TOKENIZER_PRE_TOKENIZER_H
#define TOKENIZER_PRE_TOKENIZER_H

#include "pattern.h"

/* Where a piece of text lies. Some steps put a space before the first word, which a text that continues another lacks.
 */
typedef enum text_place { PLACE_INSIDE, PLACE_START, PLACE_CONTINUATION } text_place;

typedef snug_status word_fn(void *user, span word);

typedef struct pre_tokenizer {
    ledger *memory;
    buffer steps;
    bool spells_bytes;
    word_fn *take; /* these two are the caller's to set */
    void *user;
} pre_tokenizer;

/* Close it even if this fails. */
snug_status pre_tokenizer_read(ledger *memory, json_file *file, pre_tokenizer *out_parter);
snug_status pre_tokenize(pre_tokenizer *self, span text, text_place place);
void pre_tokenizer_add_doubts(const pre_tokenizer *self, doubts *all);
void pre_tokenizer_close(pre_tokenizer *self);

/* Of a step "Metaspace", which decoders have too. */
typedef enum prepend_scheme { PREPEND_ALWAYS, PREPEND_FIRST, PREPEND_NEVER } prepend_scheme;
snug_status read_metaspace(ledger *memory, json_file *file, const json_t *given, span *out_replacement,
                           prepend_scheme *out_scheme);

#endif
