/* GPT-2's alphabet, which spells each byte as a printable character: itself, or else one from U+0100 on. */
#ifndef TOKENIZER_BYTE_LEVEL_H
#define TOKENIZER_BYTE_LEVEL_H

#include <stdint.h>

enum { BYTE_LETTERS_END = 0x144 };

static inline int32_t letter_of_byte(uint8_t byte)
{
    if (byte <= ' ')
        return 0x100 + byte;
    return byte >= 0x7F && byte <= 0xA0 ? 0x121 + byte - 0x7F : byte == 0xAD ? 0x143 : byte;
}

/* -1 for a character outside the alphabet. */
static inline int32_t byte_of_letter(int32_t code)
{
    if (code < 0x100)
        return letter_of_byte((uint8_t)code) == code ? code : -1;
    return code < 0x121 ? code - 0x100 : code < 0x143 ? code - 0x121 + 0x7F : code == 0x143 ? 0xAD : -1;
}

#endif
