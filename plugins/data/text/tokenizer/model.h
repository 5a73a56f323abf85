/* The third stage: from a word to ids, by BPE, WordPiece or Unigram. */
#ifndef TOKENIZER_MODEL_H
#define TOKENIZER_MODEL_H

#include "byte_level.h"
#include "vocabulary.h"

typedef enum model_kind { MODEL_BPE, MODEL_WORDPIECE, MODEL_UNIGRAM } model_kind;

/* Its rank is its place in the list. */
typedef struct merge {
    int32_t left, right, result;
} merge;

typedef struct model {
    ledger *memory;
    const char *path; /* for messages */
    model_kind kind;
    vocabulary words;
    int32_t size;    /* as the `tokenizers` library counts it; added tokens are numbered from here */
    int32_t unknown; /* or NO_TOKEN */
    span prefix;     /* of a piece that does not start a word, such as ## */
    span suffix;     /* of a piece that ends one */
    bool falls_back_to_bytes;

    /* BPE */
    buffer merges;
    int32_t *merge_slots; /* open addressing: a merge's rank plus one, or 0 */
    int64_t slot_count;
    int32_t letter_ids[BYTE_LETTERS_END];
    bool fuses_unknown, takes_whole_words;
    /* WordPiece */
    int64_t max_word_characters;
    /* Unigram */
    buffer scores; /* double, for each id */
    double unknown_score;

    buffer spelling, work, queue;
} model;

/* Each kind is finished once its vocabulary is read, and then appends a word's ids to `ids`. */
snug_status bpe_finish(model *self);
snug_status bpe_encode(model *self, span word, buffer *ids);
snug_status wordpiece_finish(model *self);
snug_status wordpiece_encode(model *self, span word, buffer *ids);
snug_status unigram_finish(model *self);
snug_status unigram_encode(model *self, span word, buffer *ids);

#endif
