#include "vocabulary.h"

#include "data/shared/check.h"

enum { FILTER_BITS_PER_BYTE = 2, LEAST_FILTER_SHIFT = 16 };

snug_status vocabulary_add(ledger *memory, vocabulary *words, span piece, int32_t id)
{
    int32_t number;
    TRY(names_add(memory, &words->pieces, piece.text, piece.length, &number));
    if (!words->ids.bytes && id == number)
        return SNUG_OK;
    for (int32_t next = (int32_t)BUFFER_COUNT(words->ids, int32_t); next < words->pieces.count; next++)
        TRY(append_id(memory, &words->ids, next));
    ((int32_t *)words->ids.data)[number] = id;
    return SNUG_OK;
}

int32_t vocabulary_find(const vocabulary *words, span piece)
{
    const int32_t number = names_find(&words->pieces, piece.text, piece.length);
    return number < 0 ? NO_TOKEN : vocabulary_id(words, number);
}

snug_status vocabulary_spell_bytes(ledger *memory, const vocabulary *words, span text, buffer *ids, bool *out_is_spelt)
{
    static const char digits[] = "0123456789ABCDEF";
    const int64_t before = ids->bytes;
    *out_is_spelt = true;
    for (int64_t i = 0; i < text.length && *out_is_spelt; i++) {
        const char piece[] = {'<', '0', 'x', digits[(uint8_t)text.text[i] >> 4], digits[text.text[i] & 15], '>'};
        const int32_t id = vocabulary_find(words, (span){piece, sizeof piece});
        *out_is_spelt = id != NO_TOKEN;
        TRY(append_id(memory, ids, id));
    }
    ids->bytes = *out_is_spelt ? ids->bytes : before;
    return SNUG_OK;
}

/* Extends the hash of a prefix by a byte, and gives its bit in the filter. */
static uint64_t extend(const vocabulary *words, uint64_t *hash, char byte)
{
    *hash = (*hash + (uint8_t)byte + 1) * 0x9E3779B97F4A7C15U;
    return *hash >> (64 - words->prefix_shift);
}

snug_status vocabulary_index_prefixes(ledger *memory, vocabulary *words)
{
    words->prefix_shift = LEAST_FILTER_SHIFT;
    while (INT64_C(1) << words->prefix_shift < words->pieces.text.bytes * FILTER_BITS_PER_BYTE)
        words->prefix_shift++;
    if (!(words->prefixes = ledger_allocate(memory, (INT64_C(1) << words->prefix_shift) / 8)))
        return SNUG_OUT_OF_MEMORY;
    for (int32_t number = 0; number < words->pieces.count; number++) {
        const span piece = vocabulary_piece(words, number);
        uint64_t hash = 0;
        for (int64_t i = 0; i < piece.length; i++) {
            const uint64_t bit = extend(words, &hash, piece.text[i]);
            words->prefixes[bit / 8] |= (uint8_t)(1U << bit % 8);
        }
    }
    return SNUG_OK;
}

bool next_prefix(prefix_search *search)
{
    const vocabulary *words = search->words;
    const span text = search->text;
    while (search->scanned < text.length) {
        const uint64_t bit = extend(words, &search->hash, text.text[search->scanned++]);
        if (!(words->prefixes[bit / 8] >> bit % 8 & 1))
            break;
        if (search->scanned < text.length && is_continuation_byte(text.text[search->scanned]))
            continue;
        const int32_t id = vocabulary_find(words, span_part(text, 0, search->scanned));
        if (id != NO_TOKEN) {
            search->id = id;
            search->length = search->scanned;
            return true;
        }
    }
    search->scanned = text.length;
    return false;
}
