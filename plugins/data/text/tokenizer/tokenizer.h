/* The pipeline that tokenizer.json describes, giving the ids that Hugging Face's `tokenizers` library gives. */
#ifndef TOKENIZER_TOKENIZER_H
#define TOKENIZER_TOKENIZER_H

#include "added.h"
#include "data/shared/faults.h"
#include "decoder.h"
#include "frame.h"
#include "model.h"
#include "pre_tokenizer.h"

typedef struct tokenizer {
    ledger *memory;
    const char *folder;
    added_set added;
    normalizer normalizer;
    pre_tokenizer pre_tokenizer;
    model model;
    frame single, pair;
    decoder decoder;

    json_t *config;      /* tokenizer_config.json, over special_tokens_map.json */
    int32_t end_of_text; /* or NO_TOKEN */
    int32_t padding;
    buffer end_ids; /* int64_t: all that end a text */

    doubts doubted;
    faults *bad; /* where a text with a doubted character is reported; if NULL, it is an error */

    /* encode.c */
    struct cached_word *cache; /* once there has been enough text to be worth it */
    int64_t encoded_bytes;
    buffer *out;
    buffer pending; /* text that is not settled */
    text_place pending_place;
    int64_t settled; /* this many of its ids are given already */
    int64_t next_try;
    buffer pending_ids, overlap_ids;

    /* decode.c */
    buffer pieces_by_id; /* int32_t, or -1; empty if the two are the same */
    buffer decoded;
    buffer all_decoded, decoded_starts;
} tokenizer;

/* folder.c: reads tokenizer.json, or vocab.json and merges.txt, or vocab.txt. Close it even if this fails. */
snug_status tokenizer_load(ledger *memory, const char *folder, tokenizer *out_tokenizer);
void tokenizer_close(tokenizer *self);
bool tokenizer_has_file(const tokenizer *self, const char *name);
/* The text of a token in the config, such as "eos_token"; or NULL. */
const char *configured_content(const json_t *token);
snug_status tokenizer_add_end(tokenizer *self, int64_t id);
bool tokenizer_is_end(const tokenizer *self, int64_t id);

/* encode.c. These take valid UTF-8, and append to `ids`, of int32_t. They add no frame. */
snug_status tokenizer_encode(tokenizer *self, span text, text_place place, buffer *ids);
/* Appends the tokens that the frame puts before a text, such as a start token. */
snug_status tokenizer_open_text(tokenizer *self, buffer *ids);
/* tokenizer_encode for a text that comes in parts. */
void tokenizer_begin(tokenizer *self, text_place place);
snug_status tokenizer_write(tokenizer *self, span text, buffer *ids);
snug_status tokenizer_end(tokenizer *self, buffer *ids);

/* decode.c. An id that the tokenizer lacks stands for nothing, as a model may have more outputs than it has tokens. */
bool tokenizer_is_special(const tokenizer *self, int64_t id);
/* These two are the slots `decode` and `decode_next`. */
snug_status tokenizer_decode(tokenizer *self, int64_t id, const char **out_text);
snug_status tokenizer_decode_next(tokenizer *self, const int64_t *ids, int64_t count, const char **out_text);
snug_status tokenizer_index_ids(tokenizer *self);

#endif
