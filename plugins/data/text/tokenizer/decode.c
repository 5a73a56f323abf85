/* From ids back to text. */
#include "tokenizer.h"

#include "data/shared/check.h"

/* An entry of `pieces_by_id` is 0 for none, the number of the model's piece plus one, or minus that of an added token. */
static snug_status index_id(tokenizer *self, int32_t id, int32_t entry)
{
    while (BUFFER_COUNT(self->pieces_by_id, int32_t) <= id)
        TRY(append_id(self->memory, &self->pieces_by_id, 0));
    ((int32_t *)self->pieces_by_id.data)[id] = entry;
    return SNUG_OK;
}

snug_status tokenizer_index_ids(tokenizer *self)
{
    const added_token *added = self->added.tokens.data;
    const int64_t count = self->model.size + BUFFER_COUNT(self->added.tokens, added_token);
    TRY(buffer_reserve(self->memory, &self->pieces_by_id, count * (int64_t)sizeof(int32_t)));
    for (int32_t number = 0; number < self->model.words.pieces.count; number++)
        TRY(index_id(self, vocabulary_id(&self->model.words, number), number + 1));
    for (int32_t number = 0; number < self->added.contents.pieces.count; number++)
        TRY(index_id(self, added[number].id, -number - 1));
    return SNUG_OK;
}

static int32_t entry_of(const tokenizer *self, int64_t id)
{
    return id >= 0 && id < BUFFER_COUNT(self->pieces_by_id, int32_t) ? ((const int32_t *)self->pieces_by_id.data)[id] : 0;
}

bool tokenizer_is_special(const tokenizer *self, int64_t id)
{
    const int32_t entry = entry_of(self, id);
    return entry < 0 && ((const added_token *)self->added.tokens.data)[-entry - 1].is_special;
}

static snug_status append_token(tokenizer *self, int64_t id, bool is_first, buffer *out)
{
    const int32_t entry = entry_of(self, id);
    if (self->decoder.lacking)
        return REFUSE(self->memory->host, "%s: \"decoder\" has a step \"%s\", which Snug lacks in this form, so it cannot turn tokens into text", self->model.path, self->decoder.lacking);
    if (!entry)
        return SNUG_OK;
    const span piece = entry > 0 ? vocabulary_piece(&self->model.words, entry - 1) : added_spelling(&self->added, -entry - 1);
    return decode_piece(self->memory, &self->decoder, piece, is_first, out);
}

/* The texts must last, so all are made at the first call. */
snug_status tokenizer_decode(tokenizer *self, int64_t id, const char **out_text)
{
    const int64_t count = BUFFER_COUNT(self->pieces_by_id, int32_t);
    for (int64_t next = BUFFER_COUNT(self->decoded_starts, int32_t); next < count; next++) {
        const int32_t start = (int32_t)self->all_decoded.bytes;
        TRY(append_token(self, next, false, &self->all_decoded));
        TRY(buffer_append(self->memory, &self->all_decoded, "", 1));
        TRY(append_id(self->memory, &self->decoded_starts, start));
    }
    *out_text = entry_of(self, id) ? (const char *)self->all_decoded.data + ((const int32_t *)self->decoded_starts.data)[id] : "";
    return SNUG_OK;
}

static bool is_shown(const tokenizer *self, int64_t id)
{
    return entry_of(self, id) && !tokenizer_is_special(self, id);
}

/* How many bytes at the start of the text are a valid character or could become one; at least 1. */
static int64_t character_bytes(span text, bool *out_is_whole, bool *out_is_open)
{
    const uint8_t *bytes = (const uint8_t *)text.text, first = *bytes;
    const int64_t wanted = first < 0x80 ? 1 : first < 0xC2 ? 0 : first < 0xE0 ? 2 : first < 0xF0 ? 3 : first < 0xF5 ? 4 : 0;
    uint8_t low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80, high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    int64_t count = 1;
    for (; count < snug_min(wanted, text.length) && bytes[count] >= low && bytes[count] <= high; count++) {
        low = 0x80;
        high = 0xBF;
    }
    *out_is_whole = count == wanted;
    *out_is_open = count < wanted && count == text.length;
    return count;
}

/* A character that the last token ends began at most three tokens before it. Bytes that can be no character show as
 * U+FFFD, once that is certain. */
snug_status tokenizer_decode_next(tokenizer *self, const int64_t *ids, int64_t count, const char **out_text)
{
    enum { WINDOW = 4 };
    int64_t window[WINDOW + 1], held = 0, earlier_bytes = 0;
    buffer *bytes = &self->model.spelling;
    *out_text = "";
    if (count < 1 || !is_shown(self, ids[count - 1]))
        return SNUG_OK;
    for (int64_t i = count - 1; i >= 0 && held <= WINDOW; i--)
        if (is_shown(self, ids[i]))
            window[held++] = ids[i];
    bytes->bytes = self->decoded.bytes = 0;
    for (int64_t i = snug_min(held, WINDOW) - 1; i >= 0; i--) {
        earlier_bytes = bytes->bytes;
        TRY(append_token(self, window[i], i == held - 1, bytes));
    }
    const span text = span_in(bytes);
    for (int64_t start = 0, end; start < text.length; start = end) {
        bool is_whole, is_open, was_whole, was_open = false;
        end = start + character_bytes(span_part(text, start, text.length), &is_whole, &is_open);
        if (start < earlier_bytes)
            character_bytes(span_part(text, start, earlier_bytes), &was_whole, &was_open);
        if (!is_open && (start >= earlier_bytes || was_open) && text.text[start])
            TRY(append_span(self->memory, &self->decoded, is_whole ? span_part(text, start, end) : span_of("\uFFFD")));
    }
    TRY(buffer_append(self->memory, &self->decoded, "", 1));
    *out_text = self->decoded.data;
    return SNUG_OK;
}
