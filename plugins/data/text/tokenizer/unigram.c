/* Unigram: of all ways to cover a word with pieces, the one with the highest sum of scores, by Viterbi's algorithm. */
#include "model.h"

#include "data/shared/check.h"

#include <math.h>

static const double UNKNOWN_PENALTY = 10;

/* The best way to cover the word up to a place. */
typedef struct node {
    double score;
    int32_t id, length; /* of its last piece; no length if there is no way yet */
    int32_t next;       /* on the best way over the whole word: where the next piece ends */
} node;

snug_status unigram_finish(model *self)
{
    double least = INFINITY;
    for (int64_t id = 0; id < BUFFER_COUNT(self->scores, double); id++)
        least = fmin(least, ((const double *)self->scores.data)[id]);
    self->unknown_score = least - UNKNOWN_PENALTY;
    return vocabulary_index_prefixes(self->memory, &self->words);
}

static bool improve(node *from, int64_t length, int32_t id, double score)
{
    node *to = from + length;
    const bool is_better = !to->length || score + from->score > to->score;
    if (is_better)
        *to = (node){score + from->score, id, (int32_t)length, 0};
    return is_better;
}

static snug_status find_best_ways(const model *self, span word, node *nodes)
{
    for (int64_t start = 0, end = 0; start < word.length; start = end) {
        prefix_search search = {.words = &self->words, .text = span_part(word, start, word.length)};
        bool knows_character = false;
        next_character(word, &end);
        while (next_prefix(&search)) {
            improve(&nodes[start], search.length, search.id, ((const double *)self->scores.data)[search.id]);
            knows_character |= search.length == end - start;
        }
        if (!knows_character && improve(&nodes[start], end - start, self->unknown, self->unknown_score) &&
            self->unknown == NO_TOKEN)
            return REFUSE(self->memory->host, "%s has neither \"%.*s\" nor a token for what is unknown", self->path,
                          (int)(end - start), word.text + start);
    }
    return SNUG_OK;
}

static snug_status append_unknown(const model *self, span run, buffer *ids)
{
    const int32_t id = vocabulary_find(&self->words, run);
    bool is_spelt = false;
    if (id == NO_TOKEN && self->falls_back_to_bytes)
        TRY(vocabulary_spell_bytes(self->memory, &self->words, run, ids, &is_spelt));
    return is_spelt ? SNUG_OK : append_id(self->memory, ids, id == NO_TOKEN ? self->unknown : id);
}

snug_status unigram_encode(model *self, span word, buffer *ids)
{
    const int64_t bytes = (word.length + 1) * (int64_t)sizeof(node);
    TRY(buffer_reserve(self->memory, &self->work, bytes));
    node *nodes = memset(self->work.data, 0, (size_t)bytes);
    TRY(find_best_ways(self, word, nodes));
    for (int32_t end = (int32_t)word.length; end > 0; end -= nodes[end].length)
        nodes[end - nodes[end].length].next = end;
    for (int64_t start = 0, end; start < word.length; start = end) {
        end = nodes[start].next;
        if (nodes[end].id != self->unknown) {
            TRY(append_id(self->memory, ids, nodes[end].id));
            continue;
        }
        while (end < word.length && nodes[nodes[end].next].id == self->unknown)
            end = nodes[end].next;
        TRY(append_unknown(self, span_part(word, start, end), ids));
    }
    return SNUG_OK;
}
