#include "decoder.h"

#include "byte_level.h"
#include "data/shared/check.h"
#include "pre_tokenizer.h"
#include "steps.h"

#include <stdlib.h>

static snug_status read_step(ledger *memory, json_file *file, const json_t *step, bool is_fused, decoder *self)
{
    const json_t *literal = json_member(json_member(step, "pattern"), "String");
    if (step_is(step, "ByteLevel")) {
        self->reads_byte_letters = true;
    } else if (step_is(step, "ByteFallback")) {
        self->reads_byte_pieces = true;
    } else if (step_is(step, "WordPiece")) {
        self->spaces_words = self->drops_first_space = true;
        self->tidies_punctuation = json_read_flag(file, step, "cleanup", true);
        return read_span(memory, file, step, "prefix", "##", &self->prefix);
    } else if (step_is(step, "Metaspace") && !self->replaced.length) {
        prepend_scheme scheme;
        TRY(read_metaspace(memory, file, step, &self->replaced, &scheme));
        self->replacement = span_of(" ");
        self->drops_first_space = scheme != PREPEND_NEVER;
    } else if (step_is(step, "Replace") && literal && !self->replaced.length) {
        TRY(read_span(memory, file, json_member(step, "pattern"), "String", NULL, &self->replaced));
        return read_span(memory, file, step, "content", NULL, &self->replacement);
    } else if (step_is(step, "Strip") && is_fused && strcmp(json_read_text(file, step, "content", ""), " ") == 0 &&
               json_number_value(json_member(step, "start")) == 1 &&
               json_number_value(json_member(step, "stop")) == 0) {
        self->drops_first_space = true;
    } else if (!step_is(step, "Fuse") &&
               !(self->lacking = ledger_format(memory, "%s", json_read_text(file, step, "type", "")))) {
        return SNUG_OUT_OF_MEMORY;
    }
    return SNUG_OK;
}

snug_status decoder_read(ledger *memory, json_file *file, decoder *out_decoder)
{
    step_list steps;
    TRY(list_steps(file, "decoder", "decoders", &steps));
    const bool is_absent = !json_member(file->root, "decoder");
    *out_decoder = (decoder){.spaces_words = is_absent, .drops_first_space = is_absent};
    bool is_fused = false;
    for (int32_t i = 0; i < steps.count; i++) {
        TRY(read_step(memory, file, steps.items[i], is_fused, out_decoder));
        is_fused |= step_is(steps.items[i], "Fuse");
    }
    return file->status;
}

static bool clings(span piece)
{
    static const char *const starts[] = {".", "?", "!", ",", "n't", "'m", "'s", "'ve", "'re"};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (span_starts_with(piece, span_of(starts[i])))
            return true;
    return false;
}

static bool is_in_byte_letters(span piece)
{
    for (int64_t place = 0; place < piece.length;)
        if (byte_of_letter(next_character(piece, &place)) < 0)
            return false;
    return true;
}

static snug_status append_bytes(ledger *memory, const decoder *self, span piece, buffer *out)
{
    if (self->reads_byte_pieces && piece.length == 6 && span_starts_with(piece, span_of("<0x")) &&
        strspn(piece.text + 3, "0123456789ABCDEFabcdef") == 2 && piece.text[5] == '>')
        return buffer_append(memory, out, &(uint8_t){(uint8_t)strtol(piece.text + 3, NULL, 16)}, 1);
    if (self->reads_byte_letters && is_in_byte_letters(piece)) {
        for (int64_t place = 0; place < piece.length;)
            TRY(buffer_append(memory, out, &(uint8_t){(uint8_t)byte_of_letter(next_character(piece, &place))}, 1));
        return SNUG_OK;
    }
    for (int64_t found; self->replaced.length && (found = span_find(piece, self->replaced, 0)) >= 0;) {
        TRY(append_span(memory, out, span_part(piece, 0, found)));
        TRY(append_span(memory, out, self->replacement));
        piece = span_part(piece, found + self->replaced.length, piece.length);
    }
    return append_span(memory, out, piece);
}

snug_status decode_piece(ledger *memory, const decoder *self, span piece, bool is_first, buffer *out)
{
    const int64_t start = out->bytes;
    if (!is_first && self->prefix.length && span_starts_with(piece, self->prefix))
        piece = span_part(piece, self->prefix.length, piece.length);
    else if (self->spaces_words && !(self->tidies_punctuation && clings(piece)))
        TRY(append_span(memory, out, span_of(" ")));
    TRY(append_bytes(memory, self, piece, out));
    char *text = out->data;
    if (is_first && self->drops_first_space && out->bytes > start && text[start] == ' ')
        memmove(text + start, text + start + 1, (size_t)(--out->bytes - start));
    return SNUG_OK;
}
