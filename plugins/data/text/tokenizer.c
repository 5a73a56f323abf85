/* What both kinds of tokenizer do alike: added tokens, and text that comes in parts. */
#include "tokenizer.h"

#include "data/shared/check.h"

#include <utf8proc.h>

enum {
    CHUNK_BYTES = 1 << 16,
    HELD_BACK_BYTES = 4 * MAX_ADDED_BYTES /* the end of unfinished text, whose words may yet grow */
};

int32_t tokenizer_find(const tokenizer *self, const char *piece, int64_t length)
{
    const int32_t number = names_find(&self->pieces, piece, length);
    return number < 0 ? NO_TOKEN : tokenizer_piece_id(self, number);
}

snug_status tokenizer_add_piece(tokenizer *self, const char *piece, int64_t length, int32_t id, int32_t *out_piece)
{
    TRY(names_add(self->memory, &self->pieces, piece, length, out_piece));
    if (*out_piece == BUFFER_COUNT(self->piece_ids, int32_t))
        return buffer_append(self->memory, &self->piece_ids, &id, sizeof id);
    ((int32_t *)self->piece_ids.data)[*out_piece] = id;
    return SNUG_OK;
}

snug_status tokenizer_emit(tokenizer *self, int32_t id)
{
    return id == NO_TOKEN ? SNUG_OK : buffer_append(self->memory, &self->ids, &id, sizeof id);
}

/* The longest added token that starts the text, or NULL. */
static const added_token *match_added(const tokenizer *self, const char *text, int64_t length)
{
    const added_token *tokens = self->added.data, *best = NULL;
    int64_t best_bytes = 0;
    for (int64_t i = 0; i < BUFFER_COUNT(self->added, added_token); i++) {
        const int64_t bytes = names_length(&self->pieces, tokens[i].piece);
        if (bytes > best_bytes && bytes <= length &&
            memcmp(text, names_text(&self->pieces, tokens[i].piece), (size_t)bytes) == 0) {
            best = &tokens[i];
            best_bytes = bytes;
        }
    }
    return best;
}

/* The bytes of the white space character that starts the text, or 0. */
static int64_t blank_bytes(const char *text, int64_t length)
{
    int32_t code;
    const int64_t bytes = utf8proc_iterate((const uint8_t *)text, length, &code);
    const utf8proc_category_t category = bytes > 0 ? utf8proc_category(code) : UTF8PROC_CATEGORY_CN;
    const bool is_blank = (code >= '\t' && code <= '\r') || code == 0x85 ||
                          (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
    return is_blank ? bytes : 0;
}

static int64_t without_final_blanks(const char *text, int64_t start, int64_t end)
{
    for (int64_t place = end - 1; place >= start && end - place <= 3; place--)
        if (blank_bytes(text + place, end - place) == end - place)
            end = place;
    return end;
}

static snug_status encode_pending(tokenizer *self, int64_t stop)
{
    char *text = self->pending.data;
    const int64_t length = self->pending.bytes;
    int64_t done = 0;
    for (const added_token *added = NULL; done < stop;) {
        int64_t place = done, used = 0;
        for (added = NULL; place < length; place++)
            if (self->starts_added[(uint8_t)text[place]] && (added = match_added(self, text + place, length - place)))
                break;
        const int64_t end = added && added->strips_left ? without_final_blanks(text, done, place) : place;
        if (end > done)
            TRY((self->is_bpe ? bpe_encode : wordpiece_encode)(self, text + done, end - done,
                                                               snug_min(stop, end) - done, &used));
        done += used;
        if (!added || place >= stop)
            break;
        TRY(tokenizer_emit(self, tokenizer_piece_id(self, added->piece)));
        done = place + names_length(&self->pieces, added->piece);
        while (added->strips_right && blank_bytes(text + done, length - done))
            done += blank_bytes(text + done, length - done);
    }
    self->pending.bytes -= done;
    if (done)
        memmove(text, text + done, (size_t)self->pending.bytes);
    return SNUG_OK;
}

static snug_status append_composed(tokenizer *self, const char *text, int64_t length)
{
    const utf8proc_option_t form = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    const int64_t count = utf8proc_decompose((const uint8_t *)text, length, NULL, 0, form);
    TRY(buffer_reserve(self->memory, &self->scratch, (count + 1) * (int64_t)sizeof(int32_t)));
    utf8proc_decompose((const uint8_t *)text, length, self->scratch.data, count, form);
    return buffer_append(self->memory, &self->pending, self->scratch.data,
                         utf8proc_reencode(self->scratch.data, count, form));
}

snug_status tokenizer_write(tokenizer *self, const char *text, int64_t length)
{
    TRY(self->composes ? append_composed(self, text, length)
                       : buffer_append(self->memory, &self->pending, text, length));
    return self->pending.bytes < CHUNK_BYTES ? SNUG_OK : encode_pending(self, self->pending.bytes - HELD_BACK_BYTES);
}

snug_status tokenizer_finish(tokenizer *self)
{
    return encode_pending(self, self->pending.bytes);
}
