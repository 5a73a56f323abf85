/* Byte-level BPE and WordPiece, giving the ids that Hugging Face's tokenizers give. */
#ifndef TEXT_TOKENIZER_H
#define TEXT_TOKENIZER_H

#include "data/shared/names.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#define MAX_TOKEN_ID ((1 << 24) - 1)
#define MAX_ADDED_BYTES 256
#define NO_TOKEN (-1)

/* Matched in the text before anything else, such as <|endoftext|>. */
typedef struct added_token {
    int32_t piece;
    bool strips_left, strips_right; /* it swallows the spaces on that side */
} added_token;

typedef struct merge {
    int32_t left, right;
    int32_t rank; /* from 1; 0 marks an empty slot */
    int32_t result;
} merge;

typedef struct bpe {
    int32_t byte_ids[256];
    merge *merges; /* open addressing */
    int64_t slot_count;
    int32_t merge_count;
    bool takes_whole_words; /* a word that is in the vocabulary is not built by merging */
    pcre2_code *pattern;
    pcre2_match_data *match;
    buffer symbols, queue;
} bpe;

typedef struct wordpiece {
    bool lowercases, strips_accents, splits_chinese;
    int32_t unknown;
} wordpiece;

typedef struct tokenizer {
    ledger *memory;
    const char *folder;
    bool is_bpe, composes; /* to Unicode's form NFC */
    bpe bpe;
    wordpiece wordpiece;

    name_table pieces; /* as the bytes that they stand for */
    buffer piece_ids;  /* int32_t, for each piece */
    buffer added;      /* added_token */
    bool starts_added[256];
    int32_t first, last; /* around a sentence to classify, such as [CLS] and [SEP]; or NO_TOKEN */
    int32_t end_of_text, padding;

    buffer pending, scratch;
    buffer ids; /* int32_t: the output, which the caller may empty at any time */
} tokenizer;

/* published.c: reads tokenizer.json, or vocab.json and merges.txt, or vocab.txt. Close it even if this fails. */
snug_status tokenizer_load(ledger *memory, const char *folder, tokenizer *out_tokenizer);

/* tokenizer.c. Text is valid UTF-8, and may come in any number of parts before it is finished. */
snug_status tokenizer_write(tokenizer *self, const char *text, int64_t length);
snug_status tokenizer_finish(tokenizer *self);
/* Does nothing with NO_TOKEN. */
snug_status tokenizer_emit(tokenizer *self, int32_t id);
int32_t tokenizer_find(const tokenizer *self, const char *piece, int64_t length);
snug_status tokenizer_add_piece(tokenizer *self, const char *piece, int64_t length, int32_t id, int32_t *out_piece);

/* bpe.c and wordpiece.c. Each encodes whole words from the start, as far as `stop`; at least one if the
 * text is all that is pending, so that an endless word cannot fill memory. */
snug_status bpe_encode(tokenizer *self, const char *text, int64_t length, int64_t stop, int64_t *out_used);
snug_status wordpiece_encode(tokenizer *self, const char *text, int64_t length, int64_t stop, int64_t *out_used);

/* `pattern` finds the words; NULL is GPT-2's. */
snug_status bpe_start(tokenizer *self, const char *pattern, int64_t merge_count);
void bpe_add_merge(bpe *model, int32_t left, int32_t right, int32_t result);
void bpe_close(bpe *model);

static inline int32_t tokenizer_piece_id(const tokenizer *self, int32_t piece)
{
    return ((const int32_t *)self->piece_ids.data)[piece];
}

#endif
