/* Walking over valid UTF-8. */
#ifndef TEXT_CHARACTERS_H
#define TEXT_CHARACTERS_H

#include "data/shared/memory.h"

#include <utf8proc.h>

typedef struct span {
    const char *text;
    int64_t length;
} span;

static inline span span_of(const char *text)
{
    return (span){text, (int64_t)strlen(text)};
}

static inline span span_in(const buffer *bytes)
{
    return (span){bytes->data ? bytes->data : "", bytes->bytes};
}

static inline span span_part(span whole, int64_t start, int64_t end)
{
    return (span){whole.text + start, end - start};
}

static inline bool span_starts_with(span whole, span start)
{
    return start.length <= whole.length && memcmp(whole.text, start.text, (size_t)start.length) == 0;
}

static inline bool span_ends_with(span whole, span end)
{
    return end.length <= whole.length &&
           span_starts_with(span_part(whole, whole.length - end.length, whole.length), end);
}

static inline bool span_equals(span a, span b)
{
    return a.length == b.length && span_starts_with(a, b);
}

/* The first place from `start` where `wanted` is, or -1. */
static inline int64_t span_find(span whole, span wanted, int64_t start)
{
    const char *found = memmem(whole.text + start, (size_t)(whole.length - start), wanted.text, (size_t)wanted.length);
    return found ? found - whole.text : -1;
}

static inline snug_status append_span(ledger *memory, buffer *bytes, span text)
{
    return buffer_append(memory, bytes, text.text, text.length);
}

static inline snug_status append_character(ledger *memory, buffer *bytes, int32_t code)
{
    uint8_t encoded[4];
    return buffer_append(memory, bytes, encoded, utf8proc_encode_char(code, encoded));
}

static inline bool is_continuation_byte(char byte)
{
    return (byte & 0xC0) == 0x80;
}

/* Gives the character at `*place`, and moves past it. */
static inline int32_t next_character(span text, int64_t *place)
{
    int32_t code = (uint8_t)text.text[*place];
    const int64_t bytes =
        code < 0x80 ? 1 : utf8proc_iterate((const uint8_t *)text.text + *place, text.length - *place, &code);
    *place += bytes > 0 ? bytes : 1;
    return bytes > 0 ? code : 0xFFFD;
}

/* Gives the character before `*place`, and moves to its start. */
static inline int32_t previous_character(span text, int64_t *place)
{
    do
        --*place;
    while (*place > 0 && is_continuation_byte(text.text[*place]));
    return next_character(text, &(int64_t){*place});
}

static inline int64_t count_characters(span text)
{
    int64_t count = 0;
    for (int64_t i = 0; i < text.length; i++)
        count += !is_continuation_byte(text.text[i]);
    return count;
}

static inline bool is_in_categories(int32_t code, utf8proc_category_t first, utf8proc_category_t last)
{
    const utf8proc_category_t category = utf8proc_category(code);
    return category >= first && category <= last;
}

/* Unicode's property White_Space. */
static inline bool is_white_space(int32_t code)
{
    return code < 0xA0 ? code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85
                       : is_in_categories(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

static inline span without_leading(span text, bool (*is_dropped)(int32_t))
{
    int64_t start = 0;
    for (int64_t next = 0; start < text.length && is_dropped(next_character(text, &next));)
        start = next;
    return span_part(text, start, text.length);
}

static inline span without_trailing(span text, bool (*is_dropped)(int32_t))
{
    for (int64_t last = text.length; text.length > 0 && is_dropped(previous_character(text, &last));)
        text.length = last;
    return text;
}

static inline span without_spaces(span text)
{
    return without_trailing(without_leading(text, is_white_space), is_white_space);
}

#endif
