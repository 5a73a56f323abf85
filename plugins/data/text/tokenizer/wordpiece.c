/* WordPiece: the longest piece that fits, again and again. A word that cannot be covered is unknown as a whole. */
#include "model.h"

#include "data/shared/check.h"

snug_status wordpiece_finish(model *self)
{
    if (self->unknown == NO_TOKEN)
        return REFUSE(self->memory->host, "%s has no token for unknown words, such as [UNK]", self->path);
    return vocabulary_index_prefixes(self->memory, &self->words);
}

snug_status wordpiece_encode(model *self, span word, buffer *ids)
{
    if (word.length > self->max_word_characters && count_characters(word) > self->max_word_characters)
        return append_id(self->memory, ids, self->unknown);
    self->spelling.bytes = 0;
    TRY(append_span(self->memory, &self->spelling, self->prefix));
    TRY(append_span(self->memory, &self->spelling, word));
    char *copy = (char *)self->spelling.data + self->prefix.length;
    const int64_t before = ids->bytes;
    for (int64_t start = 0; start < word.length;) {
        /* The prefix is written over what is covered already. */
        const int64_t prefix = start ? self->prefix.length : 0;
        memcpy(copy + start - prefix, self->prefix.text, (size_t)prefix);
        prefix_search search = {.words = &self->words, .text = {copy + start - prefix, word.length - start + prefix}};
        while (next_prefix(&search))
            continue;
        if (search.length <= prefix) {
            ids->bytes = before;
            return append_id(self->memory, ids, self->unknown);
        }
        TRY(append_id(self->memory, ids, search.id));
        start += search.length - prefix;
    }
    return SNUG_OK;
}
