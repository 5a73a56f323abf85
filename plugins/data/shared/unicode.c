#include "data/shared/unicode.h"

int64_t valid_utf8_bytes(const char *text, int64_t length)
{
    static const uint32_t smallest[] = {0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    for (int64_t i = 0; i < length; i++) {
        for (uint64_t word; i + 8 < length && (memcpy(&word, bytes + i, 8), !(word & 0x8080808080808080U));)
            i += 8;
        if (bytes[i] < 0x80)
            continue;
        const int tail = bytes[i] >= 0xF0 ? 3 : bytes[i] >= 0xE0 ? 2 : 1;
        if (bytes[i] < 0xC0 || bytes[i] > 0xF4 || i + tail >= length)
            return i;
        uint32_t code = bytes[i] & 0x3FU >> tail;
        for (int k = 1; k <= tail; k++) {
            if ((bytes[i + k] & 0xC0) != 0x80)
                return i;
            code = code << 6 | (bytes[i + k] & 0x3FU);
        }
        if (code < smallest[tail] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
            return i;
        i += tail;
    }
    return length;
}

void make_printable(char *text)
{
    const int64_t length = (int64_t)strlen(text);
    for (int64_t i = 0; (i += valid_utf8_bytes(text + i, length - i)) < length;)
        text[i] = '?';
    for (; *text; text++)
        if ((uint8_t)*text < ' ' || *text == 0x7F)
            *text = '?';
}

int32_t space_bytes(const char *text)
{
    static const char *const wide[] = {"\u00A0", "\u2009", "\u200B", "\u202F", "\u3000", "\uFEFF"};
    if ((uint8_t)*text < 0x80) /* 0x1A ends a file in DOS */
        return *text == ' ' || *text == '\t' || *text == '\n' || *text == 0x1A;
    for (size_t i = 0; i < sizeof wide / sizeof *wide; i++)
        if (strncmp(text, wide[i], strlen(wide[i])) == 0)
            return (int32_t)strlen(wide[i]);
    return 0;
}

char *trim_spaces(char *text)
{
    while (space_bytes(text))
        text += space_bytes(text);
    char *end = text;
    for (char *place = text; *place;) {
        const int32_t space = space_bytes(place);
        place += space ? space : 1;
        if (!space)
            end = place;
    }
    *end = '\0';
    return text;
}
