/* Templates do not mark the assistant's text. A reply starts where the messages before it end, rendered as a prompt,
 * and it ends where the messages through it do. Some templates rewrite earlier turns, so that those are no prefixes of
 * the whole. The reply is then found by rendering the whole again with something else in its place. */
#include "replies.h"

#include "../keys.h"
#include "data/shared/check.h"
#include "data/shared/sequences.h"
#include "messages.h"

#include <inttypes.h>

enum { NOT_FOUND = -1, MAX_CLOSING_TOKENS = 8 };

typedef struct marker {
    chat_template *template;
    const conversation *chat;
    faults *bad;
    const int32_t *ids; /* of the whole */
    int64_t count;
} marker;

static snug_status encode_into(const chat_template *template, span text, buffer *ids)
{
    ids->bytes = 0;
    return tokenizer_encode(template->tokenizer, text, PLACE_START, ids);
}

snug_status encode_prompt(chat_template *template, const conversation *chat, int64_t count, faults *bad,
                          buffer *out_ids)
{
    span text;
    TRY(template_render(template, chat, count, true, &text));
    if (!text.text)
        return template_blame(template, bad);
    TRY(encode_into(template, text, out_ids));
    return out_ids->bytes ? SNUG_OK : fault(bad, "the chat template makes nothing of it");
}

static int64_t common_start(const marker *self, const buffer *other)
{
    const int32_t *ids = other->data;
    int64_t same = 0;
    while (same < self->count && same < BUFFER_COUNT(*other, int32_t) && ids[same] == self->ids[same])
        same++;
    return same;
}

/* How many tokens of the whole the first `count` messages are, if their text starts it. */
static snug_status measure_prefix(const marker *self, int64_t count, bool prompts, int64_t *out_tokens)
{
    chat_template *template = self->template;
    span text;
    *out_tokens = NOT_FOUND;
    TRY(template_render(template, self->chat, count, prompts, &text));
    if (!text.text || !span_starts_with(span_in(&template->whole), text))
        return SNUG_OK;
    TRY(encode_into(template, text, &template->other_ids));
    *out_tokens = common_start(self, &template->other_ids);
    return SNUG_OK;
}

/* Renders the whole with a plain reply in the place of the messages from `index` to before `end`. */
static snug_status render_replaced(const marker *self, int64_t index, int64_t end, span *out_text)
{
    conversation other = *self->chat;
    other.messages = json_copy(other.messages);
    snug_status status = check_json(
        self->bad->host,
        other.messages && !json_array_set_new(other.messages, (size_t)index,
                                              json_pack("{ss ss}", "role", "assistant", "content", "\u2042~")));
    while (!status && --end > index)
        json_array_remove(other.messages, (size_t)end);
    if (!status)
        status = template_render(self->template, &other, (int64_t)json_array_size(other.messages), false, out_text);
    json_decref(other.messages);
    return status;
}

static bool ends_turn(const marker *self, int64_t place)
{
    return place < self->count && tokenizer_is_end(self->template->tokenizer, self->ids[place]);
}

/* The tokens of the whole that change if the reply does. A template may refuse a tool's result that answers no call.
 * The rest of the exchange is then replaced as well, and the reply runs to the first end of a turn. */
static snug_status find_difference(const marker *self, int64_t index, int64_t *out_start, int64_t *out_end)
{
    chat_template *template = self->template;
    span text;
    TRY(render_replaced(self, index, index + 1, &text));
    const bool is_alone = text.text != NULL;
    if (!is_alone)
        TRY(render_replaced(self, index, next_question(self->chat, index), &text));
    const bool differs = text.text && !span_equals(text, span_in(&template->whole));
    TRY(encode_into(template, differs ? text : span_of(""), &template->other_ids));
    const int32_t *ids = template->other_ids.data;
    int64_t other_end = BUFFER_COUNT(template->other_ids, int32_t);
    *out_start = common_start(self, &template->other_ids);
    *out_end = is_alone ? self->count : *out_start;
    for (; *out_end > *out_start && other_end > *out_start && ids[other_end - 1] == self->ids[*out_end - 1];
         other_end--)
        --*out_end;
    while (!is_alone && *out_end < self->count && !ends_turn(self, *out_end))
        ++*out_end;
    if (!differs || (!is_alone && *out_end == self->count))
        return fault(self->bad, "the chat template does not show where the reply in message %" PRId64 " lies",
                     index + 1);
    return SNUG_OK;
}

/* Drops what follows the token that ends the turn: a line break, or a second end token. */
static int64_t end_within(const marker *self, int64_t start, int64_t end)
{
    int64_t last = end - 1;
    while (last >= start && !ends_turn(self, last))
        last--;
    if (last < start)
        return end + ends_turn(self, end);
    for (int64_t place = last - 1; place >= start; place--) {
        if (ends_turn(self, place))
            last = place;
        else if (place < last - 1 || tokenizer_is_special(self->template->tokenizer, self->ids[place]))
            break;
    }
    return last + 1;
}

/* Goes on from the reply's own text to the token that ends its turn. */
static int64_t end_after(const marker *self, int64_t start, int64_t end)
{
    for (int64_t place = snug_max(end - 1, start); place < end + MAX_CLOSING_TOKENS; place++)
        if (ends_turn(self, place))
            return place + 1;
    return end;
}

static snug_status locate_reply(const marker *self, int64_t index, int64_t *out_start, int64_t *out_end)
{
    int64_t through = self->count, first = 0, last = 0;
    TRY(measure_prefix(self, index, true, out_start));
    if (index + 1 < (int64_t)json_array_size(self->chat->messages))
        TRY(measure_prefix(self, index + 1, false, &through));
    if (*out_start == NOT_FOUND || through == NOT_FOUND)
        TRY(find_difference(self, index, &first, &last));
    *out_start = *out_start == NOT_FOUND ? first : *out_start;
    *out_end = through == NOT_FOUND ? end_after(self, *out_start, last) : end_within(self, *out_start, through);
    return SNUG_OK;
}

snug_status encode_replies(chat_template *template, const conversation *chat, int64_t room, faults *bad,
                           buffer *out_ids, bool *out_is_cut)
{
    tokenizer *coder = template->tokenizer;
    const int64_t messages = (int64_t)json_array_size(chat->messages);
    span text;
    TRY(template_render(template, chat, messages, false, &text));
    if (!text.text)
        return template_blame(template, bad);
    template->whole.bytes = out_ids->bytes = 0;
    TRY(append_span(coder->memory, &template->whole, text));
    TRY(encode_into(template, text, &template->whole_ids));
    const marker self = {template, chat, bad, template->whole_ids.data, BUFFER_COUNT(template->whole_ids, int32_t)};
    int64_t start = 0, end = 0, kept = 0;
    for (int64_t index = 0; index < messages && end <= room; index++) {
        if (!is_counted(chat, index))
            continue;
        TRY(locate_reply(&self, index, &start, &end));
        if (end <= start && index == messages - 1)
            return fault(bad, "it has no target: the chat template leaves its last reply out");
        for (int64_t i = BUFFER_COUNT(*out_ids, int32_t); i < end; i++) {
            TRY(append_id(coder->memory, out_ids, self.ids[i] | (i < start ? TOKEN_UNSCORED : 0)));
            kept = i >= start && i > 0 && i < room ? i + 1 : kept;
        }
    }
    /* A model must learn to stop, even if its template leaves that to the next message. */
    if (end > 0 && end < room && !ends_turn(&self, end - 1) && coder->end_of_text != NO_TOKEN) {
        TRY(append_id(coder->memory, out_ids, coder->end_of_text));
        kept = BUFFER_COUNT(*out_ids, int32_t);
    }
    *out_is_cut = end > room;
    out_ids->bytes = kept * (int64_t)sizeof(int32_t);
    return SNUG_OK;
}
