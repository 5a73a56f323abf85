#include "classes.h"

#include <ctype.h>

typedef struct case_range {
    code_range codes;
    int32_t to_lower;
} case_range;

#include "class_tables.h"

#define COUNT(table) ((int32_t)(sizeof(table) / sizeof *(table)))
#define FIND(table, code) find(table, COUNT(table), sizeof *(table), code)

_Static_assert(COUNT(recent) <= MAX_RECENT_RANGES, "raise MAX_RECENT_RANGES");

/* Each row starts with a code_range. Gives the row that has the character, or -1. */
static inline int32_t find(const void *rows, int32_t count, size_t row_bytes, int32_t code)
{
    for (int32_t low = 0, high = code < ((const code_range *)rows)->first ? 0 : count; low < high;) {
        const int32_t middle = (low + high) / 2;
        const code_range *range = (const void *)((const char *)rows + (size_t)middle * row_bytes);
        if (code > range->last)
            low = middle + 1;
        else if (code < range->first)
            high = middle;
        else
            return middle;
    }
    return -1;
}

const recent_range *recent_at(int32_t index)
{
    return index >= 0 && index < COUNT(recent) ? &recent[index] : NULL;
}

int32_t recent_find(int32_t code)
{
    return FIND(recent, code);
}

bool recent_has(const recent_range *range, span name)
{
    char wanted[64];
    int64_t length = 0;
    for (int64_t i = 0; i < name.length && length < (int64_t)sizeof wanted; i++)
        if (!strchr(" _-", name.text[i]))
            wanted[length++] = (char)utf8proc_tolower(name.text[i] & 0x7F);
    for (const char *word = range->properties; *word; word += *word == ' ') {
        const span property = {word, (int64_t)strcspn(word, " ")};
        if (span_equals(property, (span){wanted, length}))
            return true;
        word += property.length;
    }
    return false;
}

bool is_punctuation(int32_t code)
{
    return code < 0x80 ? ispunct(code) != 0 : FIND(punctuation, code) >= 0;
}

bool is_number(int32_t code)
{
    return code < 0x80 ? code >= '0' && code <= '9' : FIND(numbers, code) >= 0;
}

bool is_control(int32_t code)
{
    if (code < 0xA0)
        return (code < ' ' || code >= 0x7F) && code != '\t' && code != '\n' && code != '\r';
    return code >= 0xF0000 ? (code & 0xFFFF) < 0xFFFE : FIND(controls, code) >= 0;
}

bool is_mark(int32_t code)
{
    return FIND(marks, code) >= 0;
}

bool is_nonspacing_mark(int32_t code)
{
    return FIND(nonspacing_marks, code) >= 0;
}

bool is_word_character(int32_t code)
{
    const recent_range *range = recent_at(recent_find(code));
    if (range)
        return recent_has(range, span_of("L")) || recent_has(range, span_of("M")) || recent_has(range, span_of("Nd"));
    const bool is_enclosed_letter = (code >= 0x24B6 && code <= 0x24E9) || (code >= 0x1F130 && code <= 0x1F149) ||
                                    (code >= 0x1F150 && code <= 0x1F169) || (code >= 0x1F170 && code <= 0x1F189);
    return is_in_categories(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D || is_enclosed_letter;
}

bool is_unnormalized(int32_t code)
{
    return FIND(unnormalized, code) >= 0;
}

int32_t to_lower_case(int32_t code)
{
    const int32_t row = FIND(recent_capitals, code);
    return row < 0 ? utf8proc_tolower(code) : code + recent_capitals[row].to_lower;
}

int32_t grapheme_stand_in(int32_t code)
{
    const recent_range *range = recent_at(recent_find(code));
    return range && recent_has(range, span_of("M")) ? 0x300 : code;
}
