#include "added.h"

#include "classes.h"
#include "data/shared/check.h"

static added_token *token_at(const added_set *set, int32_t place)
{
    return place == NO_TOKEN ? NULL : (added_token *)set->tokens.data + place;
}

const added_token *added_find(const added_set *set, span content)
{
    return token_at(set, vocabulary_find(&set->contents, content));
}

snug_status added_put(ledger *memory, added_set *set, span content, added_token token)
{
    added_token *known = token_at(set, vocabulary_find(&set->contents, content));
    if (known) {
        *known = token;
        return SNUG_OK;
    }
    TRY(vocabulary_add(memory, &set->contents, content, set->contents.pieces.count));
    return buffer_append(memory, &set->tokens, &token, sizeof token);
}

snug_status added_finish(ledger *memory, added_set *set, normalizer *stage)
{
    for (int32_t place = 0; place < set->contents.pieces.count; place++) {
        const bool is_normalized = token_at(set, place)->is_normalized;
        span spelling = vocabulary_piece(&set->contents, place);
        if (is_normalized)
            TRY(normalize(stage, spelling, false, &spelling));
        TRY(vocabulary_add(memory, &set->ids, (span){(const char *)&token_at(set, place)->id, sizeof(int32_t)}, place));
        token_at(set, place)->spelling = -1;
        if (spelling.length == 0)
            continue;
        set->first_bytes[is_normalized][(uint8_t)*spelling.text] = true;
        TRY(vocabulary_add(memory, &set->spellings[is_normalized], spelling, place));
        token_at(set, place)->spelling =
            names_find(&set->spellings[is_normalized].pieces, spelling.text, spelling.length);
    }
    TRY(vocabulary_index_prefixes(memory, &set->spellings[false]));
    return vocabulary_index_prefixes(memory, &set->spellings[true]);
}

const added_token *added_with_id(const added_set *set, int32_t id)
{
    return token_at(set, vocabulary_find(&set->ids, (span){(const char *)&id, sizeof id}));
}

span added_spelling(const added_set *set, const added_token *token)
{
    return token->spelling < 0 ? span_of("") : vocabulary_piece(&set->spellings[token->is_normalized], token->spelling);
}

static bool touches_word(span text, int64_t start, int64_t end)
{
    return (start > 0 && is_word_character(previous_character(text, &start))) ||
           (end < text.length && is_word_character(next_character(text, &end)));
}

void next_added(added_search *search)
{
    const added_set *set = search->set;
    const span text = search->text;
    const bool *first_bytes = set->first_bytes[search->is_normalized];
    for (int64_t start = search->scanned, end; start < text.length; start = end) {
        end = start + 1;
        if (!first_bytes[(uint8_t)text.text[start]])
            continue;
        prefix_search longest = {&set->spellings[search->is_normalized], span_part(text, start, text.length),
                                 .id = NO_TOKEN};
        while (next_prefix(&longest))
            end = start + longest.length;
        const added_token *token = token_at(set, longest.id);
        if (!token || (token->is_single_word && touches_word(text, start, end)))
            continue;
        search->before = span_part(text, search->taken, snug_max(start, search->taken));
        if (token->strips_left)
            search->before = without_trailing(search->before, is_white_space);
        search->id = token->id;
        search->scanned = search->taken = end;
        if (token->strips_right)
            search->taken = without_leading(span_part(text, end, text.length), is_white_space).text - text.text;
        return;
    }
    search->before = span_part(text, search->taken, text.length);
    search->id = NO_TOKEN;
}
