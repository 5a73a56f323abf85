#include "data/shared/spelling.h"

#include "data/shared/unicode.h"

#include <utf8proc.h>

bool respell(const char *name, bool fold_case, char out[MAX_NAME_BYTES])
{
    const utf8proc_option_t form =
        UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE | (fold_case ? UTF8PROC_CASEFOLD : 0);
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
