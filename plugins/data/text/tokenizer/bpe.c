/* Byte-pair encoding: a word's characters are merged in order of rank. */
#include "model.h"

#include "data/shared/check.h"
#include "data/shared/hash.h"

/* One per character of a word, in a list from which merged ones drop out. */
typedef struct symbol {
    int32_t id, previous, next;
} symbol;

/* A binary heap of candidate merges, each as its rank and then its place. */
typedef struct queue {
    uint64_t *items;
    int64_t count;
} queue;

static int32_t *find_slot(const model *self, int32_t left, int32_t right)
{
    const merge *merges = self->merges.data;
    for (uint64_t place = hash_counter((uint64_t)left << 32, (uint64_t)right);; place++) {
        int32_t *slot = &self->merge_slots[place & (uint64_t)(self->slot_count - 1)];
        if (!*slot || (merges[*slot - 1].left == left && merges[*slot - 1].right == right))
            return slot;
    }
}

snug_status bpe_finish(model *self)
{
    const merge *merges = self->merges.data;
    const int64_t count = BUFFER_COUNT(self->merges, merge);
    for (self->slot_count = 2; self->slot_count < 2 * count;)
        self->slot_count *= 2;
    if (!(self->merge_slots = ledger_allocate(self->memory, self->slot_count * (int64_t)sizeof *self->merge_slots)))
        return SNUG_OUT_OF_MEMORY;
    for (int32_t rank = 0; rank < count; rank++)
        *find_slot(self, merges[rank].left, merges[rank].right) = rank + 1;
    for (int32_t code = 0; code < BYTE_LETTERS_END; code++) {
        char letter[4];
        const int64_t bytes = utf8proc_encode_char(code, (uint8_t *)letter);
        self->letter_ids[code] = vocabulary_find(&self->words, (span){letter, bytes});
    }
    return SNUG_OK;
}

static void offer(const model *self, queue *heap, const symbol *symbols, int32_t place)
{
    if (place < 0 || symbols[place].next < 0)
        return;
    const int32_t slot = *find_slot(self, symbols[place].id, symbols[symbols[place].next].id);
    if (!slot)
        return;
    const uint64_t item = (uint64_t)(slot - 1) << 32 | (uint64_t)place;
    int64_t hole = heap->count++;
    for (; hole && heap->items[(hole - 1) / 2] > item; hole = (hole - 1) / 2)
        heap->items[hole] = heap->items[(hole - 1) / 2];
    heap->items[hole] = item;
}

static uint64_t take_best(queue *heap)
{
    const uint64_t best = heap->items[0], last = heap->items[--heap->count];
    int64_t hole = 0;
    for (int64_t child; (child = 2 * hole + 1) < heap->count; hole = child) {
        child += child + 1 < heap->count && heap->items[child + 1] < heap->items[child];
        if (heap->items[child] >= last)
            break;
        heap->items[hole] = heap->items[child];
    }
    heap->items[hole] = last;
    return best;
}

/* Merges the ids from `first` on, in place. */
static snug_status merge_ids(model *self, buffer *ids, int64_t first)
{
    const int32_t count = (int32_t)(BUFFER_COUNT(*ids, int32_t) - first);
    if (count < 2)
        return SNUG_OK;
    TRY(buffer_reserve(self->memory, &self->work, count * (int64_t)sizeof(symbol)));
    TRY(buffer_reserve(self->memory, &self->queue, 2 * count * (int64_t)sizeof(uint64_t)));
    int32_t *end = (int32_t *)ids->data + first;
    symbol *symbols = self->work.data;
    queue heap = {self->queue.data, 0};
    for (int32_t place = 0; place < count; place++)
        symbols[place] = (symbol){end[place], place - 1, place + 1 < count ? place + 1 : -1};
    for (int32_t place = 0; place < count; place++)
        offer(self, &heap, symbols, place);
    while (heap.count) {
        const uint64_t best = take_best(&heap);
        const int32_t place = (int32_t)(best & UINT32_MAX);
        const merge *rule = (const merge *)self->merges.data + (best >> 32);
        symbol *left = &symbols[place];
        if (left->next < 0 || left->id != rule->left || symbols[left->next].id != rule->right)
            continue; /* an earlier merge has used one of the two */
        symbol *right = &symbols[left->next];
        *left = (symbol){rule->result, left->previous, right->next};
        right->next = -1;
        if (left->next >= 0)
            symbols[left->next].previous = place;
        offer(self, &heap, symbols, left->previous);
        offer(self, &heap, symbols, place);
    }
    for (int32_t place = 0; place >= 0; place = symbols[place].next)
        *end++ = symbols[place].id;
    ids->bytes = (char *)end - (char *)ids->data;
    return SNUG_OK;
}

static snug_status add_affixes(model *self, bool is_first, bool is_last, span *character)
{
    self->spelling.bytes = 0;
    TRY(buffer_append(self->memory, &self->spelling, self->prefix.text, is_first ? 0 : self->prefix.length));
    TRY(append_span(self->memory, &self->spelling, *character));
    TRY(buffer_append(self->memory, &self->spelling, self->suffix.text, is_last ? self->suffix.length : 0));
    *character = span_in(&self->spelling);
    return SNUG_OK;
}

/* A character that is not known becomes its bytes, or else the unknown token, or else nothing. The `tokenizers`
 * library writes that token late, after any bytes that follow it. */
static snug_status append_characters(model *self, span word, buffer *ids)
{
    const bool has_affixes = self->prefix.length || self->suffix.length;
    bool owes_unknown = false;
    for (int64_t start = 0, end = 0; start < word.length; start = end) {
        const int32_t code = next_character(word, &end);
        span character = span_part(word, start, end);
        bool is_spelt = false;
        if (has_affixes)
            TRY(add_affixes(self, start == 0, end == word.length, &character));
        const int32_t id =
            code < BYTE_LETTERS_END && !has_affixes ? self->letter_ids[code] : vocabulary_find(&self->words, character);
        if (id == NO_TOKEN && self->falls_back_to_bytes)
            TRY(vocabulary_spell_bytes(self->memory, &self->words, character, ids, &is_spelt));
        if (is_spelt)
            continue;
        if (owes_unknown && (id != NO_TOKEN || !self->fuses_unknown))
            TRY(append_id(self->memory, ids, self->unknown));
        if (id != NO_TOKEN)
            TRY(append_id(self->memory, ids, id));
        owes_unknown = id == NO_TOKEN && self->unknown != NO_TOKEN;
    }
    return owes_unknown ? append_id(self->memory, ids, self->unknown) : SNUG_OK;
}

snug_status bpe_encode(model *self, span word, buffer *ids)
{
    const int32_t whole = self->takes_whole_words ? vocabulary_find(&self->words, word) : NO_TOKEN;
    const int64_t first = BUFFER_COUNT(*ids, int32_t);
    if (whole != NO_TOKEN)
        return append_id(self->memory, ids, whole);
    TRY(append_characters(self, word, ids));
    return merge_ids(self, ids, first);
}
