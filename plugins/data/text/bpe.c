/* Byte-level BPE: a pattern finds the words, and each word's bytes are merged in order of rank. */
#include "tokenizer.h"

#include "data/shared/check.h"
#include "data/shared/hash.h"

enum { MAX_WORD_BYTES = 1 << 16 }; /* a longer one is merged in parts */

/* Unicode's White_Space, spelled out because PCRE2's \s also takes U+180E. */
#define SPACES "\\t-\\r\\x{85}\\p{Z}"
static const char gpt2_pattern[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^" SPACES "\\p{L}\\p{N}]+"
                                   "|[" SPACES "]+(?![^" SPACES "])|[" SPACES "]+";

/* One per byte of a word, in a list from which merged ones drop out. */
typedef struct symbol {
    int32_t id, previous, next;
} symbol;

static void *allocate_for_pcre(size_t bytes, void *data)
{
    return ledger_allocate(data, (int64_t)bytes);
}

static void release_for_pcre(void *block, void *data)
{
    ledger_release(data, block, 0);
}

static snug_status compile(tokenizer *self, const char *pattern, pcre2_general_context *general)
{
    int error;
    PCRE2_SIZE place;
    pcre2_compile_context *context = pcre2_compile_context_create(general);
    if (!context)
        return SNUG_OUT_OF_MEMORY;
    self->bpe.pattern = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                      PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &place, context);
    pcre2_compile_context_free(context);
    if (!self->bpe.pattern)
        return error == PCRE2_ERROR_HEAP_FAILED
                   ? SNUG_OUT_OF_MEMORY
                   : REFUSE(self->memory->host, "the tokenizer in %s has a pattern that PCRE2 cannot read, at byte %zu",
                            self->folder, place);
    pcre2_jit_compile(self->bpe.pattern, PCRE2_JIT_COMPLETE); /* where this fails, the interpreter serves */
    self->bpe.match = pcre2_match_data_create(1, general);
    return self->bpe.match ? SNUG_OK : SNUG_OUT_OF_MEMORY;
}

snug_status bpe_start(tokenizer *self, const char *pattern, int64_t merge_count)
{
    bpe *model = &self->bpe;
    for (int byte = 0; byte < 256; byte++) /* a byte that the vocabulary lacks is dropped */
        model->byte_ids[byte] = tokenizer_find(self, &(char){(char)byte}, 1);
    for (model->slot_count = 2; model->slot_count < merge_count * 3 / 2 + 1;)
        model->slot_count *= 2;
    if (!(model->merges = ledger_allocate(self->memory, model->slot_count * (int64_t)sizeof *model->merges)))
        return SNUG_OUT_OF_MEMORY;
    pcre2_general_context *general = pcre2_general_context_create(allocate_for_pcre, release_for_pcre, self->memory);
    if (!general)
        return SNUG_OUT_OF_MEMORY;
    const snug_status status = compile(self, pattern ? pattern : gpt2_pattern, general);
    pcre2_general_context_free(general);
    return status;
}

void bpe_close(bpe *model)
{
    pcre2_match_data_free(model->match);
    pcre2_code_free(model->pattern);
}

static merge *find_merge(const bpe *model, int32_t left, int32_t right)
{
    for (uint64_t place = hash_counter((uint64_t)left << 32, (uint64_t)right);; place++) {
        merge *slot = &model->merges[place & (uint64_t)(model->slot_count - 1)];
        if (!slot->rank || (slot->left == left && slot->right == right))
            return slot;
    }
}

void bpe_add_merge(bpe *model, int32_t left, int32_t right, int32_t result)
{
    *find_merge(model, left, right) = (merge){left, right, ++model->merge_count, result};
}

/* A binary heap of candidate merges, each as its rank and then its place. */
typedef struct queue {
    uint64_t *items;
    int64_t count;
} queue;

static void offer(const bpe *model, queue *heap, const symbol *symbols, int32_t place)
{
    if (place < 0 || symbols[place].next < 0)
        return;
    const int32_t rank = find_merge(model, symbols[place].id, symbols[symbols[place].next].id)->rank;
    if (!rank)
        return;
    const uint64_t item = (uint64_t)rank << 32 | (uint64_t)place;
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

static snug_status merge_word(tokenizer *self, const char *word, int64_t length)
{
    bpe *model = &self->bpe;
    const int32_t whole = model->takes_whole_words ? tokenizer_find(self, word, length) : NO_TOKEN;
    if (whole != NO_TOKEN)
        return tokenizer_emit(self, whole);
    TRY(buffer_reserve(self->memory, &model->symbols, length * (int64_t)sizeof(symbol)));
    TRY(buffer_reserve(self->memory, &model->queue, 2 * length * (int64_t)sizeof(uint64_t)));
    symbol *symbols = model->symbols.data;
    queue heap = {model->queue.data, 0};
    int32_t count = 0;
    for (int64_t i = 0; i < length; i++) {
        symbols[count] = (symbol){model->byte_ids[(uint8_t)word[i]], count - 1, count + 1};
        count += symbols[count].id != NO_TOKEN;
    }
    if (count == 0)
        return SNUG_OK;
    symbols[count - 1].next = -1;
    for (int32_t place = 0; place < count; place++)
        offer(model, &heap, symbols, place);
    while (heap.count) {
        const uint64_t best = take_best(&heap);
        const int32_t place = (int32_t)(best & UINT32_MAX);
        symbol *left = &symbols[place];
        const merge *rule = left->next < 0 ? NULL : find_merge(model, left->id, symbols[left->next].id);
        if (!rule || (uint64_t)rule->rank != best >> 32) /* an earlier merge has used one of the two */
            continue;
        symbol *right = &symbols[left->next];
        *left = (symbol){rule->result, left->previous, right->next};
        right->next = -1;
        if (left->next >= 0)
            symbols[left->next].previous = place;
        offer(model, &heap, symbols, left->previous);
        offer(model, &heap, symbols, place);
    }
    for (int32_t place = 0; place >= 0; place = symbols[place].next)
        TRY(tokenizer_emit(self, symbols[place].id));
    return SNUG_OK;
}

/* Text that the pattern passes over is a word too. */
static snug_status find_word_end(const tokenizer *self, const char *text, int64_t length, int64_t start,
                                 int64_t *out_end)
{
    const bpe *model = &self->bpe;
    const uint32_t flags = PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY;
    int result =
        pcre2_match(model->pattern, (PCRE2_SPTR)text, (size_t)length, (size_t)start, flags, model->match, NULL);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(model->pattern, (PCRE2_SPTR)text, (size_t)length, (size_t)start, flags | PCRE2_NO_JIT,
                             model->match, NULL);
    if (result == PCRE2_ERROR_NOMEMORY)
        return SNUG_OUT_OF_MEMORY;
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        return REFUSE(self->memory->host, "the pattern of the tokenizer in %s takes too long on this text",
                      self->folder);
    const PCRE2_SIZE *span = pcre2_get_ovector_pointer(model->match);
    *out_end = result < 0 ? length : (int64_t)((int64_t)span[0] > start ? span[0] : span[1]);
    return SNUG_OK;
}

snug_status bpe_encode(tokenizer *self, const char *text, int64_t length, int64_t stop, int64_t *out_used)
{
    for (*out_used = 0; *out_used < stop;) {
        int64_t end;
        TRY(find_word_end(self, text, length, *out_used, &end));
        if (end > stop && (*out_used > 0 || text != self->pending.data))
            break;
        for (int64_t place = *out_used; place < end; place += MAX_WORD_BYTES)
            TRY(merge_word(self, text + place, snug_min(end - place, MAX_WORD_BYTES)));
        *out_used = end;
    }
    return SNUG_OK;
}
