/* From ids back to text. */
#include "tokenizer.h"

#include "data/shared/check.h"

snug_status tokenizer_index_ids(tokenizer *self)
{
    const vocabulary *words = &self->model.words;
    for (int32_t number = 0; words->ids.bytes && number < words->pieces.count; number++) {
        while (BUFFER_COUNT(self->pieces_by_id, int32_t) <= vocabulary_id(words, number))
            TRY(append_id(self->memory, &self->pieces_by_id, -1));
        ((int32_t *)self->pieces_by_id.data)[vocabulary_id(words, number)] = number;
    }
    return SNUG_OK;
}

static const added_token *find_added(const tokenizer *self, int64_t id)
{
    return id >= 0 && id <= MAX_TOKEN_ID ? added_with_id(&self->added, (int32_t)id) : NULL;
}

static int64_t count_model_ids(const tokenizer *self)
{
    return self->pieces_by_id.bytes ? BUFFER_COUNT(self->pieces_by_id, int32_t) : self->model.words.pieces.count;
}

/* With a NULL text if there is none. */
static span find_piece(const tokenizer *self, int64_t id)
{
    const added_token *added = find_added(self, id);
    if (added || id < 0 || id >= count_model_ids(self))
        return added ? added_spelling(&self->added, added) : (span){0};
    const int32_t number = self->pieces_by_id.bytes ? ((const int32_t *)self->pieces_by_id.data)[id] : (int32_t)id;
    return number < 0 ? (span){0} : vocabulary_piece(&self->model.words, number);
}

bool tokenizer_is_special(const tokenizer *self, int64_t id)
{
    const added_token *added = find_added(self, id);
    return added && added->is_special;
}

static snug_status append_token(tokenizer *self, int64_t id, bool is_first, buffer *out)
{
    const span piece = find_piece(self, id);
    if (self->decoder.lacking)
        return REFUSE(
            self->memory->host,
            "%s: \"decoder\" has a step \"%s\", which Snug lacks in this form, so it cannot turn tokens into text",
            self->model.path, self->decoder.lacking);
    return piece.text ? decode_piece(self->memory, &self->decoder, piece, is_first, out) : SNUG_OK;
}

/* The texts must last, so all are made at the first call. */
snug_status tokenizer_decode(tokenizer *self, int64_t id, const char **out_text)
{
    const int64_t count = snug_max(count_model_ids(self), self->model.size) + self->added.contents.pieces.count;
    for (int64_t next = BUFFER_COUNT(self->decoded_starts, int32_t); next < count; next++) {
        const int32_t start = (int32_t)self->all_decoded.bytes;
        TRY(append_token(self, next, false, &self->all_decoded));
        TRY(buffer_append(self->memory, &self->all_decoded, "", 1));
        TRY(append_id(self->memory, &self->decoded_starts, start));
    }
    *out_text = id >= 0 && id < count
                    ? (const char *)self->all_decoded.data + ((const int32_t *)self->decoded_starts.data)[id]
                    : "";
    return SNUG_OK;
}

static bool is_shown(const tokenizer *self, int64_t id)
{
    return find_piece(self, id).text && !tokenizer_is_special(self, id);
}

/* How many bytes at the start of the text are a valid character or could become one; at least 1. */
static int64_t character_bytes(span text, bool *out_is_whole, bool *out_is_open)
{
    const uint8_t *bytes = (const uint8_t *)text.text, first = *bytes;
    const int64_t wanted = first < 0x80   ? 1
                           : first < 0xC2 ? 0
                           : first < 0xE0 ? 2
                           : first < 0xF0 ? 3
                           : first < 0xF5 ? 4
                                          : 0;
    uint8_t low = first == 0xE0   ? 0xA0
                  : first == 0xF0 ? 0x90
                                  : 0x80,
            high = first == 0xED   ? 0x9F
                   : first == 0xF4 ? 0x8F
                                   : 0xBF;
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
