#include "data/shared/spelling.h"

#include "data/shared/unicode.h"

#include <utf8proc.h>

/* Most names are one word in ASCII, which has only one form. */
static bool copy_plain_word(const char *name, bool fold_case, char *out)
{
    int32_t i = 0;
    for (; i < MAX_NAME_BYTES - 1 && name[i] > ' ' && name[i] <= '~'; i++)
        out[i] = fold_case && name[i] >= 'A' && name[i] <= 'Z' ? (char)(name[i] - 'A' + 'a') : name[i];
    out[i] = '\0';
    return !name[i];
}

static bool normalize(const char *name, utf8proc_option_t folding, char *out)
{
    if (copy_plain_word(name, folding & UTF8PROC_CASEFOLD, out))
        return true;
    const utf8proc_option_t form = UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE | folding;
    int32_t codes[MAX_NAME_BYTES];
    const int64_t count = utf8proc_decompose((const uint8_t *)name, 0, codes, MAX_NAME_BYTES, form);
    if (count < 0 || count >= MAX_NAME_BYTES || utf8proc_reencode(codes, count, form) >= MAX_NAME_BYTES)
        return false;
    for (const char *text = trim_spaces((char *)codes); *text; out++) {
        *out = space_bytes(text) ? ' ' : *text++;
        while (*out == ' ' && space_bytes(text))
            text += space_bytes(text);
    }
    *out = '\0';
    return true;
}

bool respell(const char *name, bool fold_case, char out[MAX_NAME_BYTES])
{
    return normalize(name, fold_case ? UTF8PROC_CASEFOLD : 0, out);
}

bool respell_loosely(const char *name, char out[MAX_NAME_BYTES])
{
    if (!normalize(name, UTF8PROC_CASEFOLD | UTF8PROC_COMPAT, out))
        return false;
    const size_t length = strlen(out);
    if (length > 1 && out[length - 1] == '.')
        out[length - 1] = '\0';
    return true;
}
