/* Text through the stages, and long text a part at a time. */
#include "tokenizer.h"

#include "data/shared/check.h"
#include "data/shared/hash.h"

enum {
    CACHED_WORDS = 1 << 13,
    PART_BYTES = 1 << 16,
    OVERLAP_BYTES = 1 << 12,
    LEAST_OVERLAP_IDS = 16,
    OVERLAP_TRIES = 64,
    MAX_PENDING_BYTES = 1 << 20,
};

/* One line of the processor's cache. */
typedef struct cached_word {
    uint8_t length, count;
    char text[30];
    int32_t ids[8];
} cached_word;

static snug_status encode_word(void *user, span word)
{
    tokenizer *self = user;
    buffer *ids = self->out;
    cached_word *slot = NULL;
    if (self->cache && word.length <= (int64_t)sizeof slot->text) {
        slot = &self->cache[hash_bytes(0, word.text, word.length) % CACHED_WORDS];
        if (span_equals((span){slot->text, slot->length}, word))
            return buffer_append(self->memory, ids, slot->ids, slot->count * (int64_t)sizeof(int32_t));
    }
    const int64_t before = ids->bytes;
    switch (self->model.kind) {
    case MODEL_BPE: TRY(bpe_encode(&self->model, word, ids)); break;
    case MODEL_WORDPIECE: TRY(wordpiece_encode(&self->model, word, ids)); break;
    case MODEL_UNIGRAM: TRY(unigram_encode(&self->model, word, ids)); break;
    }
    const int64_t bytes = ids->bytes - before;
    if (slot && bytes > 0 && bytes <= (int64_t)sizeof slot->ids) {
        slot->length = (uint8_t)word.length;
        slot->count = (uint8_t)(bytes / (int64_t)sizeof(int32_t));
        memcpy(slot->text, word.text, (size_t)word.length);
        memcpy(slot->ids, (const char *)ids->data + before, (size_t)bytes);
    }
    return SNUG_OK;
}

/* What is left of a text whose first character the normalizer drops is no longer at the start. */
static snug_status normalize_at(tokenizer *self, span *text, text_place *place)
{
    if (*place == PLACE_START && text->length) {
        span first = {text->text, 0};
        next_character(*text, &first.length);
        TRY(normalize(&self->normalizer, first, false, &first));
        *place = first.length ? PLACE_START : PLACE_INSIDE;
    }
    return normalize(&self->normalizer, *text, *place == PLACE_CONTINUATION, text);
}

/* Added tokens are looked for twice: before the normalizer, and after it. */
static snug_status encode_around_added(tokenizer *self, span text, text_place place, bool is_normalized)
{
    added_search search = {.set = &self->added, .is_normalized = is_normalized, .text = text};
    for (;; place = PLACE_INSIDE) {
        next_added(&search);
        if (is_normalized) {
            TRY(pre_tokenize(&self->pre_tokenizer, search.before, place));
        } else {
            TRY(normalize_at(self, &search.before, &place));
            TRY(encode_around_added(self, search.before, place, true));
        }
        if (search.id == NO_TOKEN)
            return SNUG_OK;
        TRY(append_id(self->memory, self->out, search.id));
    }
}

static snug_status encode_whole(tokenizer *self, span text, text_place place, buffer *ids)
{
    self->encoded_bytes += text.length;
    if (!self->cache && self->encoded_bytes >= PART_BYTES &&
        !(self->cache = ledger_allocate(self->memory, CACHED_WORDS * (int64_t)sizeof *self->cache)))
        return SNUG_OUT_OF_MEMORY;
    self->pre_tokenizer.take = encode_word;
    self->pre_tokenizer.user = self;
    self->out = ids;
    ids->bytes = 0;
    return encode_around_added(self, text, place, false);
}

/* Gives the pending text's ids, but for the last `held_back`. */
static snug_status give_ids(tokenizer *self, int64_t held_back, buffer *ids)
{
    const int64_t count = BUFFER_COUNT(self->pending_ids, int32_t) - held_back - self->settled;
    return count > 0 ? buffer_append(self->memory, ids, (const int32_t *)self->pending_ids.data + self->settled,
                                     count * (int64_t)sizeof(int32_t))
                     : SNUG_OK;
}

/* No place is safe to cut at for every pipeline, so parts overlap. The end of the pending text is encoded again as a
 * text of its own. Where its ids fall in step with those of the whole, what came before no longer matters. The next
 * part is then that end, and takes over in its middle, far from both edges. */
static snug_status settle(tokenizer *self, buffer *ids)
{
    const span text = span_in(&self->pending);
    TRY(encode_whole(self, text, self->pending_place, &self->pending_ids));
    int64_t start = text.length - OVERLAP_BYTES;
    for (int32_t tries = 0; tries < OVERLAP_TRIES; tries++) {
        previous_character(text, &start);
        TRY(encode_whole(self, span_part(text, start, text.length), PLACE_INSIDE, &self->overlap_ids));
        const int64_t count = BUFFER_COUNT(self->overlap_ids, int32_t),
                      compared = count * 3 / 4 * (int64_t)sizeof(int32_t);
        const span overlap = span_in(&self->overlap_ids);
        if (count < LEAST_OVERLAP_IDS || BUFFER_COUNT(self->pending_ids, int32_t) - self->settled < count ||
            !span_ends_with(span_in(&self->pending_ids), span_part(overlap, overlap.length - compared, overlap.length)))
            continue;
        TRY(give_ids(self, count - count / 2, ids));
        self->settled = count / 2;
        self->pending_place = PLACE_INSIDE;
        self->pending.bytes -= start;
        memmove(self->pending.data, text.text + start, (size_t)self->pending.bytes);
        self->next_try = PART_BYTES;
        return SNUG_OK;
    }
    self->next_try = 2 * text.length;
    if (text.length >= MAX_PENDING_BYTES)
        return REFUSE(self->memory->host, "a word or a run of spaces is longer than the limit of %d MiB; break it up",
                      MAX_PENDING_BYTES >> 20);
    return SNUG_OK;
}

void tokenizer_begin(tokenizer *self, text_place place)
{
    self->pending.bytes = self->settled = 0;
    self->pending_place = place;
    self->next_try = PART_BYTES;
}

static snug_status refuse_doubted(tokenizer *self, int32_t code)
{
    faults alone = {.host = self->memory->host, .path = "the text", .cannot_skip = true};
    uint8_t encoded[5] = "";
    utf8proc_encode_char(code, encoded);
    return fault(self->bad ? self->bad : &alone,
                 "it has the character U+%04X (%s), which a regular expression of the tokenizer classes by another "
                 "version of Unicode than this system's PCRE2 has, so its ids could be wrong; remove it",
                 (unsigned)code, (const char *)encoded);
}

snug_status tokenizer_write(tokenizer *self, span text, buffer *ids)
{
    const int32_t doubted = doubts_find(&self->doubted, text);
    if (doubted)
        return refuse_doubted(self, doubted);
    while (text.length > 0) {
        int64_t taken = snug_min(text.length, self->next_try - self->pending.bytes);
        while (taken < text.length && is_continuation_byte(text.text[taken]))
            taken++;
        TRY(buffer_append(self->memory, &self->pending, text.text, taken));
        text = span_part(text, taken, text.length);
        if (self->pending.bytes >= self->next_try)
            TRY(settle(self, ids));
    }
    return SNUG_OK;
}

snug_status tokenizer_end(tokenizer *self, buffer *ids)
{
    TRY(encode_whole(self, span_in(&self->pending), self->pending_place, &self->pending_ids));
    return give_ids(self, 0, ids);
}

snug_status tokenizer_encode(tokenizer *self, span text, text_place place, buffer *ids)
{
    tokenizer_begin(self, place);
    TRY(tokenizer_write(self, text, ids));
    return tokenizer_end(self, ids);
}

snug_status tokenizer_open_text(tokenizer *self, buffer *ids)
{
    for (int32_t i = 0; i < frame_opening(&self->single); i++)
        TRY(append_id(self->memory, ids, self->single.items[i].id));
    return SNUG_OK;
}
