/* The first stage: from text to text. */
#ifndef TOKENIZER_NORMALIZER_H
#define TOKENIZER_NORMALIZER_H

#include "pattern.h"

/* All zeros changes nothing. */
typedef struct normalizer {
    ledger *memory;
    const char *path; /* for messages */
    buffer steps;
    buffer results[2], codes;
} normalizer;

/* Close it even if this fails. */
snug_status normalizer_read(ledger *memory, json_file *file, normalizer *out_normalizer);
/* Nothing is put before a text that `continues` another. The result lasts until the next call. */
snug_status normalize(normalizer *self, span text, bool continues, span *out_text);
void normalizer_add_doubts(const normalizer *self, doubts *all);
void normalizer_close(normalizer *self);

#endif
