#include "data/shared/spelling.h"

#include "data/shared/unicode.h"

#include <utf8proc.h>

static bool normalize(const char *name, utf8proc_option_t folding, char *out)
{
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
