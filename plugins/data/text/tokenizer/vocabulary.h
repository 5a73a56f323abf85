/* Pieces of text, each with an id. All zeros is an empty one. */
#ifndef TOKENIZER_VOCABULARY_H
#define TOKENIZER_VOCABULARY_H

#include "../characters.h"
#include "data/shared/names.h"

#define MAX_TOKEN_ID ((1 << 24) - 1)
#define NO_TOKEN (-1)

typedef struct vocabulary {
    name_table pieces;
    buffer ids; /* int32_t, for each piece; empty while each piece's id is its number, as in nearly all files */
    /* A Bloom filter of all that starts a piece. It ends a search as a trie would, in a fraction of the memory. */
    uint8_t *prefixes;
    int32_t prefix_shift;
} vocabulary;

/* A piece that is there already takes the new id. */
snug_status vocabulary_add(ledger *memory, vocabulary *words, span piece, int32_t id);
int32_t vocabulary_find(const vocabulary *words, span piece);
/* Appends the id of a piece such as <0x0A> for each byte, if the vocabulary has them all. */
snug_status vocabulary_spell_bytes(ledger *memory, const vocabulary *words, span text, buffer *ids, bool *out_is_spelt);

static inline span vocabulary_piece(const vocabulary *words, int32_t number)
{
    return (span){names_text(&words->pieces, number), names_length(&words->pieces, number)};
}

static inline int32_t vocabulary_id(const vocabulary *words, int32_t number)
{
    return words->ids.bytes ? ((const int32_t *)words->ids.data)[number] : number;
}

/* The pieces that start a text, from the shortest. Set the first two fields. */
typedef struct prefix_search {
    const vocabulary *words;
    span text;
    int64_t length; /* of the piece that was found */
    int32_t id;
    int64_t scanned;
    uint64_t hash;
} prefix_search;

/* Searches need this, after the last piece is added. */
snug_status vocabulary_index_prefixes(ledger *memory, vocabulary *words);
/* Returns false, and leaves `length` and `id` alone, if there is no other. */
bool next_prefix(prefix_search *search);

static inline snug_status append_id(ledger *memory, buffer *ids, int32_t id)
{
    return buffer_append(memory, ids, &id, sizeof id);
}

#endif
