/* BERT's tokenizer: clean the text, part it at spaces, punctuation and Chinese characters, then take the longest
 * piece that fits, again and again. */
#include "tokenizer.h"

#include "data/shared/check.h"

#include <utf8proc.h>

enum { MAX_WORD_LETTERS = 100, PREFIX_BYTES = 2 };

typedef struct word {
    char text[PREFIX_BYTES + 4 * MAX_WORD_LETTERS]; /* starts with room for ## */
    int64_t bytes, letters;
} word;

static bool is_space(int32_t code, utf8proc_category_t category)
{
    return code == '\t' || code == '\n' || code == '\r' ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

static bool is_dropped(int32_t code, utf8proc_category_t category)
{
    return code == 0xFFFD || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
           category == UTF8PROC_CATEGORY_CO;
}

/* All of ASCII's symbols count. */
static bool is_punctuation(int32_t code, utf8proc_category_t category)
{
    return category >= UTF8PROC_CATEGORY_PC && category <= (code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

static bool is_chinese(int32_t code)
{
    static const int32_t blocks[][2] = {{0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
                                        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    for (size_t i = 0; i < sizeof blocks / sizeof *blocks && code >= blocks[i][0]; i++)
        if (code <= blocks[i][1])
            return true;
    return false;
}

static snug_status end_word(tokenizer *self, word *current)
{
    const int64_t end = PREFIX_BYTES + current->bytes, ids_before = self->ids.bytes;
    bool known = current->letters <= MAX_WORD_LETTERS;
    for (int64_t start = PREFIX_BYTES, stop; known && start < end; start = stop) {
        const int64_t from = start == PREFIX_BYTES ? start : start - PREFIX_BYTES;
        memset(current->text + start - PREFIX_BYTES, '#', PREFIX_BYTES);
        int32_t id = NO_TOKEN;
        for (stop = end; stop > start; stop--)
            if ((stop == end || (current->text[stop] & 0xC0) != 0x80) &&
                (id = tokenizer_find(self, current->text + from, stop - from)) != NO_TOKEN)
                break;
        known = id != NO_TOKEN;
        TRY(tokenizer_emit(self, id));
    }
    current->bytes = current->letters = 0;
    if (known)
        return SNUG_OK;
    self->ids.bytes = ids_before;
    return tokenizer_emit(self, self->wordpiece.unknown);
}

static snug_status add_letter(tokenizer *self, word *current, int32_t code, bool alone)
{
    if (alone)
        TRY(end_word(self, current));
    if (current->letters++ < MAX_WORD_LETTERS)
        current->bytes += utf8proc_encode_char(code, (uint8_t *)current->text + PREFIX_BYTES + current->bytes);
    return alone ? end_word(self, current) : SNUG_OK;
}

static snug_status add_normalized(tokenizer *self, word *current, int32_t code)
{
    const wordpiece *rules = &self->wordpiece;
    const bool chinese = rules->splits_chinese && is_chinese(code);
    int32_t parts[8] = {code, 0x307};
    int64_t count = 1;
    if (rules->strips_accents && code >= 0x80)
        count = utf8proc_decompose_char(code, parts, 8, UTF8PROC_DECOMPOSE, &(int){0});
    else if (rules->lowercases && code == 0x130) /* the one letter whose lower case is two: i and a dot */
        count = 2;
    for (int64_t i = 0; i < count; i++) {
        const utf8proc_category_t category = utf8proc_category(parts[i]);
        if (!rules->strips_accents || category != UTF8PROC_CATEGORY_MN)
            TRY(add_letter(self, current, rules->lowercases ? utf8proc_tolower(parts[i]) : parts[i],
                           chinese || is_punctuation(parts[i], category)));
    }
    return SNUG_OK;
}

snug_status wordpiece_encode(tokenizer *self, const char *text, int64_t length, int64_t stop, int64_t *out_used)
{
    word current = {0};
    int64_t place = 0;
    for (*out_used = 0; place < stop;) {
        int32_t code;
        place += snug_max(1, utf8proc_iterate((const uint8_t *)text + place, length - place, &code));
        const utf8proc_category_t category = utf8proc_category(code);
        if (is_space(code, category))
            TRY(end_word(self, &current));
        else if (!is_dropped(code, category))
            TRY(add_normalized(self, &current, code));
        if (current.letters == 0)
            *out_used = place;
    }
    if (place < length && (*out_used > 0 || text != self->pending.data))
        return SNUG_OK;
    *out_used = place;
    return end_word(self, &current);
}
