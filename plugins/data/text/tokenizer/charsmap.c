#include "charsmap.h"

#include "classes.h"
#include "data/shared/check.h"
#include "data/shared/unicode.h"

/* A longer grapheme is looked up a character at a time. */
enum { MAX_GRAPHEME_BYTES = 5, UNIT_BYTES = 4 };

/* Returns the count of bytes, or -1. */
static int64_t decode_base64(const char *text, uint8_t *out)
{
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    int64_t count = 0;
    for (uint32_t bits = 0, held = 0; *text && *text != '='; text++) {
        const char *digit = strchr(alphabet, *text);
        if (!digit)
            return -1;
        bits = bits << 6 | (uint32_t)(digit - alphabet);
        if ((held += 6) >= 8)
            out[count++] = (uint8_t)(bits >> (held -= 8));
    }
    return count;
}

static uint32_t little_endian(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

snug_status charsmap_read(ledger *memory, json_file *file, const json_t *step, charsmap *out_map)
{
    const char *text = json_read_text(file, step, "precompiled_charsmap", "");
    uint8_t *bytes = ledger_allocate(memory, (int64_t)strlen(text) * 3 / 4 + UNIT_BYTES);
    if (!bytes)
        return SNUG_OUT_OF_MEMORY;
    const int64_t count = decode_base64(text, bytes), trie_end = UNIT_BYTES + (int64_t)little_endian(bytes);
    if (trie_end <= count)
        *out_map =
            (charsmap){bytes + UNIT_BYTES, trie_end / UNIT_BYTES - 1, {(char *)bytes + trie_end, count - trie_end}};
    const span replacements = out_map->replacements;
    if (trie_end > count || valid_utf8_bytes(replacements.text, replacements.length) < replacements.length)
        json_refuse(file, "precompiled_charsmap", "is damaged; fetch the file again");
    return file->status;
}

static uint32_t unit_at(const charsmap *map, uint32_t place)
{
    return place < map->unit_count ? little_endian(map->units + (int64_t)place * UNIT_BYTES) : 0;
}

static uint32_t offset_of(uint32_t unit)
{
    return unit >> 10 << ((unit & 0x200) >> 6);
}

/* The replacement of the shortest key that starts the text, as in the `tokenizers` library; or NULL. */
static const char *look_up(const charsmap *map, span text)
{
    uint32_t place = offset_of(unit_at(map, 0));
    for (int64_t i = 0; i < text.length && text.text[i]; i++) {
        const uint32_t unit = unit_at(map, place ^= (uint8_t)text.text[i]);
        if ((unit & 0x800000FF) != (uint8_t)text.text[i])
            return NULL;
        place ^= offset_of(unit);
        if (unit & 0x100) {
            const uint32_t start = unit_at(map, place) & 0x7FFFFFFF;
            const bool is_sound =
                start < map->replacements.length && !is_continuation_byte(map->replacements.text[start]);
            return is_sound ? map->replacements.text + start : NULL;
        }
    }
    return NULL;
}

static int64_t grapheme_end(span text, int64_t start)
{
    int64_t end = start;
    int32_t last = next_character(text, &end), state = 0;
    for (int64_t next = end; end < text.length; end = next) {
        const int32_t code = next_character(text, &next);
        if ((code < 0x80 && last < 0x80 && last != '\r') ||
            utf8proc_grapheme_break_stateful(grapheme_stand_in(last), grapheme_stand_in(code), &state))
            break;
        last = code;
    }
    return end;
}

snug_status charsmap_apply(ledger *memory, const charsmap *map, span text, buffer *out)
{
    int64_t copied = 0;
    for (int64_t start = 0, grapheme = 0, end; start < text.length; start = end) {
        const char *replacement = NULL;
        if (start == grapheme && (end = grapheme = grapheme_end(text, start)) - start <= MAX_GRAPHEME_BYTES)
            replacement = look_up(map, span_part(text, start, end));
        if (!replacement) {
            end = start;
            next_character(text, &end);
            replacement = look_up(map, span_part(text, start, end));
        }
        if (replacement) {
            TRY(append_span(memory, out, span_part(text, copied, start)));
            TRY(append_span(memory, out, span_of(replacement)));
            copied = end;
        }
    }
    return append_span(memory, out, span_part(text, copied, text.length));
}
