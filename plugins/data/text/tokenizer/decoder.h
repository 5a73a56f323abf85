/* From pieces back to text. Published decoders are these few changes to each piece, in this order. */
#ifndef TOKENIZER_DECODER_H
#define TOKENIZER_DECODER_H

#include "../characters.h"
#include "common/json_file.h"

typedef struct decoder {
    const char *lacking; /* the type of a step that is none of these, which matters only to decoding */
    bool spaces_words;   /* a piece starts with a space, unless it starts with `prefix` */
    span prefix;
    bool tidies_punctuation;
    span replaced, replacement;
    bool reads_byte_pieces;  /* such as <0x0A> */
    bool reads_byte_letters; /* GPT-2's alphabet */
    bool drops_first_space;
} decoder;

snug_status decoder_read(ledger *memory, json_file *file, decoder *out_decoder);
/* Appends the bytes of a piece, which may be only a part of a character. */
snug_status decode_piece(ledger *memory, const decoder *self, span piece, bool is_first, buffer *out);

#endif
