/* Characters as the `tokenizers` library classes them. Its parts follow several versions of Unicode: 8 for BERT's
 * classes, 9 for the normal forms, 16 for regular expressions and 17 for case and digits. */
#ifndef TOKENIZER_CLASSES_H
#define TOKENIZER_CLASSES_H

#include "../characters.h"

typedef struct code_range {
    int32_t first, last;
} code_range;

/* Characters that are newer than Unicode 14, and so may be unknown to the system's libraries. */
typedef struct recent_range {
    code_range codes;
    const char *properties; /* their categories and script, in lower case and with spaces between */
} recent_range;

enum { MAX_RECENT_RANGES = 256 };

/* NULL past the last. */
const recent_range *recent_at(int32_t index);
/* The index of its range, or -1. */
int32_t recent_find(int32_t code);
/* `name` is spelt as in \p{...}. */
bool recent_has(const recent_range *range, span name);

bool is_punctuation(int32_t code); /* with all of ASCII's symbols */
bool is_number(int32_t code);
bool is_control(int32_t code); /* other than a space; with format characters and private ones */
bool is_mark(int32_t code);
bool is_nonspacing_mark(int32_t code);
bool is_word_character(int32_t code); /* as \w */
/* Too new for the normal forms, which neither change it nor move anything past it. */
bool is_unnormalized(int32_t code);
int32_t to_lower_case(int32_t code);
/* One that the system's rules for graphemes take as the library's take this one. */
int32_t grapheme_stand_in(int32_t code);

#endif
