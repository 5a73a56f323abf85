/* SentencePiece's "precompiled" normalizer: replacements in a double-array trie. */
#ifndef TOKENIZER_CHARSMAP_H
#define TOKENIZER_CHARSMAP_H

#include "../characters.h"
#include "common/json_file.h"

typedef struct charsmap {
    const uint8_t *units; /* of four bytes each */
    int64_t unit_count;
    span replacements; /* each ends with a zero */
} charsmap;

snug_status charsmap_read(ledger *memory, json_file *file, const json_t *step, charsmap *out_map);
snug_status charsmap_apply(ledger *memory, const charsmap *map, span text, buffer *out);

#endif
