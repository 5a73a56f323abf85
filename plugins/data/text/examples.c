/* From an example to its tokens: a document, a labelled sentence or pair, a prompt with its completion, or a chat. */
#include "corpus.h"

#include "chat/messages.h"
#include "chat/replies.h"
#include "data/shared/check.h"
#include "data/shared/spelling.h"
#include "data/shared/unicode.h"
#include "label_lists.h"
#include "leftovers.h"

#include <inttypes.h>
#include <stdio.h>

static int64_t count_ids(const buffer *ids)
{
    return BUFFER_COUNT(*ids, int32_t);
}

static snug_status save_ids(corpus *text, const buffer *ids, int64_t first, int64_t count)
{
    return count ? spool_append(text->bad.host, &text->tokens, (const int32_t *)ids->data + first,
                                count * (int64_t)sizeof(int32_t))
                 : SNUG_OK;
}

static snug_status save_example(corpus *text, const buffer *ids, int64_t first, int64_t count, double label)
{
    const sequence example = {spool_bytes(&text->tokens) / (int64_t)sizeof(int32_t), count, text->bad.line, label};
    TRY(save_ids(text, ids, first, count));
    if (text->group.kind) {
        text->group.texts[text->group.count++] = example;
        return SNUG_OK;
    }
    text->longest = snug_max(text->longest, count);
    return spool_append(text->bad.host, &text->examples, &example, sizeof example);
}

static snug_status check_rest(corpus *text, json_t *example, sample_texts sample)
{
    if (!text->has_labels)
        sample.used |= REPLY_KEYS | KEY_BIT(KEY_COMPLETION) | KEY_BIT(KEY_LABEL);
    return check_leftovers(&text->keys, example, &sample, &text->bad, &text->has_named_leftovers);
}

/* ---- Running text ---- */

static bool frame_closes(const frame *single)
{
    return single->items[single->count - 1].id >= 0;
}

bool corpus_expects_sentences(const corpus *text)
{
    const tokenizer *coder = text->tokenizer;
    return coder->model.kind == MODEL_WORDPIECE ||
           (coder->model.kind == MODEL_UNIGRAM && frame_opening(&coder->single) && frame_closes(&coder->single));
}

/* A language model's start token opens each document. An encoder's frame is for sentences. */
snug_status corpus_begin_document(corpus *text)
{
    text->ids.bytes = 0;
    tokenizer_begin(text->tokenizer, PLACE_START);
    return frame_closes(&text->tokenizer->single) ? SNUG_OK : tokenizer_open_text(text->tokenizer, &text->ids);
}

snug_status corpus_write_document(corpus *text, span part, bool is_last)
{
    TRY(tokenizer_write(text->tokenizer, part, &text->ids));
    if (is_last)
        TRY(tokenizer_end(text->tokenizer, &text->ids));
    TRY(save_ids(text, &text->ids, 0, count_ids(&text->ids)));
    text->ids.bytes = 0;
    return SNUG_OK;
}

static snug_status add_document(corpus *text, span words)
{
    const int32_t end = text->tokenizer->end_of_text;
    TRY(corpus_begin_document(text));
    TRY(corpus_write_document(text, words, true));
    return end == NO_TOKEN ? SNUG_OK : spool_append(text->bad.host, &text->tokens, &end, sizeof end);
}

/* ---- Sentences ---- */

/* The longer loses its end first, as in the `tokenizers` library. */
static void share_room(int64_t room, int64_t counts[2])
{
    const int shorter = counts[0] > counts[1];
    counts[shorter] = snug_min(counts[shorter], room / 2);
    counts[!shorter] = room - counts[shorter];
}

/* Leaves the ids in `framed`. `second` has a NULL text unless they are a pair. */
static snug_status frame_sentences(corpus *text, span first, span second)
{
    tokenizer *coder = text->tokenizer;
    const frame *layout = second.text ? &coder->pair : &coder->single;
    const int64_t room = text->max_length - (layout->count - (second.text ? 2 : 1));
    const buffer *ids[] = {&text->ids, &text->second_ids};
    if (room < 1)
        return REFUSE(text->bad.host, "\"max_length\" is %" PRId64 ", which the tokens around a text fill; raise it",
                      text->max_length);
    text->ids.bytes = text->second_ids.bytes = text->framed.bytes = 0;
    TRY(tokenizer_encode(coder, first, PLACE_START, &text->ids));
    TRY(tokenizer_encode(coder, second, PLACE_START, &text->second_ids));
    int64_t counts[] = {count_ids(ids[0]), count_ids(ids[1])};
    if (counts[0] + counts[1] > room)
        share_room(room, counts);
    for (const frame_item *item = layout->items; item < layout->items + layout->count; item++) {
        const int32_t mark = item->token_type << TOKEN_TYPE_SHIFT, which = item->id == SECOND_TEXT;
        if (item->id >= 0)
            TRY(append_id(coder->memory, &text->framed, item->id | mark));
        for (int64_t i = 0; item->id < 0 && i < counts[which]; i++)
            TRY(append_id(coder->memory, &text->framed, ((const int32_t *)ids[which]->data)[i] | mark));
    }
    return text->framed.bytes ? SNUG_OK : fault(&text->bad, "the text is empty");
}

static snug_status read_label(corpus *text, json_t *example, double *out_mark)
{
    json_t *label;
    char name[MAX_NAME_BYTES];
    TRY(key_require(&text->keys, example, KEY_LABEL, &text->bad, &label));
    if (text->label_lists.bytes || is_label_list(text, label))
        return label_list_read(text, label, out_mark);
    if (json_is_number(label)) {
        text->has_fractions |= !store_real(SNUG_I64, &(int64_t){0}, 0, json_number_value(label));
        return classes_mark_number(text->classes, json_number_value(label), &text->bad, out_mark);
    }
    if (json_is_boolean(label))
        return classes_mark_name(text->classes, json_is_true(label) ? "true" : "false", &text->bad, out_mark);
    if (!json_is_string(label) || json_string_length(label) >= sizeof name)
        return fault(&text->bad, "\"%s\" is not a number or a class name", text->keys.names[KEY_LABEL]);
    snprintf(name, sizeof name, "%s", json_string_value(label));
    return classes_mark_text(text->classes, trim_spaces(name), &text->bad, out_mark);
}

/* `example` is NULL if there is no label to read. */
static snug_status add_sentences(corpus *text, span first, span second, json_t *example)
{
    double mark = 0;
    TRY(frame_sentences(text, first, second));
    if (example)
        TRY(read_label(text, example, &mark));
    const int64_t count = count_ids(&text->framed),
                  around = second.text ? text->tokenizer->pair.count - 2 : text->tokenizer->single.count - 1;
    text->cut += count - around < count_ids(&text->ids) + count_ids(&text->second_ids);
    return save_example(text, &text->framed, 0, count, mark);
}

/* ---- Completions ---- */

/* The two are encoded apart, as they are when the model completes a prompt. One that is too long loses the start of
 * its prompt, down to half the length, and then the end of its completion. That has a NULL text when predicting. */
static snug_status add_completion(corpus *text, span prompt, span completion)
{
    tokenizer *coder = text->tokenizer;
    buffer *ids = &text->ids;
    ids->bytes = 0;
    TRY(tokenizer_open_text(coder, ids));
    const int64_t opening = count_ids(ids), room = text->max_length + text->has_labels;
    TRY(tokenizer_encode(coder, prompt, PLACE_START, ids));
    const int64_t unscored = count_ids(ids);
    TRY(tokenizer_encode(coder, completion, prompt.length ? PLACE_CONTINUATION : PLACE_START, ids));
    if (completion.text && coder->end_of_text != NO_TOKEN)
        TRY(append_id(coder->memory, ids, coder->end_of_text));
    const int64_t count = count_ids(ids);
    if (count <= text->has_labels || (text->has_labels && count == unscored))
        return fault(&text->bad, "the text is empty");
    const int64_t reply = snug_max(count - unscored, text->group.reply_room);
    const int64_t kept = snug_min(unscored, snug_max(room - reply, room / 2)), first = unscored - kept;
    int32_t *all = ids->data;
    memmove(all + first, all, kept > opening ? (size_t)opening * sizeof *all : 0);
    for (int64_t i = first; i < unscored; i++)
        all[i] |= TOKEN_UNSCORED;
    text->cut += count > room;
    return save_example(text, ids, first, snug_min(room, count - first), 0);
}

/* ---- Chats ---- */

static snug_status add_chat_to_train(corpus *text, const conversation *chat)
{
    bool is_cut;
    TRY(encode_replies(text->template, chat, text->max_length + 1, &text->bad, &text->ids, &is_cut));
    text->cut += is_cut && text->ids.bytes;
    text->without_target += !text->ids.bytes;
    return text->ids.bytes ? save_example(text, &text->ids, 0, count_ids(&text->ids), 0) : SNUG_OK;
}

/* The model gets what comes before the last reply, or as much of its end as fits. */
static snug_status add_chat_to_predict(corpus *text, const conversation *chat)
{
    const int64_t count = (int64_t)json_array_size(chat->messages);
    TRY(encode_prompt(text->template, chat, count - is_reply(chat, count - 1), &text->bad, &text->ids));
    const int64_t first = snug_max(count_ids(&text->ids) - text->max_length, 0);
    text->cut += first > 0;
    return save_example(text, &text->ids, first, count_ids(&text->ids) - first, 0);
}

/* Beside a reply, an "answer" is usually its bare result. A reply that the option names settles which one is meant. */
static key_set essential_keys(const corpus *text, const conversation *chat)
{
    const key_set replies = (REPLY_KEYS | KEY_BIT(KEY_COMPLETION)) & ~(chat->ends_unanswered ? 0 : KEY_BIT(KEY_ANSWER));
    return PREMISE_KEYS | (text->keys.is_given[KEY_OUTPUT] ? 0 : replies);
}

static snug_status add_chat(corpus *text, json_t *example)
{
    conversation chat;
    TRY(template_load(text->template));
    snug_status status = conversation_read(text->template, &text->keys, example, text->has_labels, &text->bad, &chat);
    if (!status)
        status = check_rest(text, example,
                            (sample_texts){.messages = chat.messages,
                                           .used = chat.used_keys,
                                           .essential = essential_keys(text, &chat)});
    if (!status)
        status = text->has_labels ? add_chat_to_train(text, &chat) : add_chat_to_predict(text, &chat);
    conversation_release(&chat);
    return status;
}

/* ---- Any example ---- */

static bool has_key(const corpus *text, const json_t *example, key_role role)
{
    return json_object_get(example, text->keys.names[role]) != NULL;
}

/* A key that the option names counts before those that only have a usual name. */
static text_task task_of(const corpus *text, const json_t *example)
{
    const bool *is_given = text->keys.is_given;
    const bool is_labelled = is_given[KEY_LABEL] || has_key(text, example, KEY_LABEL);
    const bool names_other = is_given[KEY_TEXT] || is_given[KEY_LABEL] || is_given[KEY_PROMPT];
    if (is_given[KEY_MESSAGES] || is_given[KEY_INSTRUCTION] ||
        json_is_array(key_get(&text->keys, example, KEY_PROMPT)) ||
        (!names_other && is_chat(&text->keys, example) && !(is_labelled && has_key(text, example, KEY_TEXT))))
        return TASK_CHAT;
    if (is_given[KEY_PROMPT] || (has_key(text, example, KEY_PROMPT) && !is_labelled && !is_given[KEY_TEXT]))
        return TASK_COMPLETION;
    if (is_labelled || corpus_expects_sentences(text))
        return TASK_LABEL;
    return !is_given[KEY_TEXT] && !has_key(text, example, KEY_TEXT) && resembles_chat(&text->keys, example)
               ? TASK_CHAT
               : TASK_RUNNING_TEXT;
}

snug_status corpus_add_object(corpus *text, json_t *example)
{
    TRY(keys_respell(&text->keys, example, &text->bad));
    if (is_message(example) && key_choose(&text->keys, example, ~(key_set)0) == KEY_COUNT)
        return fault(&text->bad, "it is one message, and not a whole chat; put each chat's list of messages on one "
                                 "line, or under the key \"messages\"");
    const text_task own = task_of(text, example), task = text->task ? text->task : own;
    span first, second = {0};
    if (task == TASK_CHAT) {
        text->task = task;
        return add_chat(text, example);
    }
    TRY(key_require_text(&text->keys, example, task == TASK_COMPLETION ? KEY_PROMPT : KEY_TEXT, &text->bad, &first));
    if (task == TASK_RUNNING_TEXT && text->has_labels && own == TASK_LABEL)
        return REFUSE(text->bad.host, "%s line %" PRId64 " has a label, but the first example has none", text->bad.path,
                      text->bad.line);
    text->task = task;
    if (task == TASK_COMPLETION) {
        if (text->has_labels)
            TRY(key_require_text(&text->keys, example, KEY_COMPLETION, &text->bad, &second));
        TRY(check_rest(text, example,
                       (sample_texts){first, second, .used = KEY_BIT(KEY_PROMPT) | KEY_BIT(KEY_COMPLETION),
                                      .essential = PREMISE_KEYS}));
        return add_completion(text, first, second);
    }
    TRY(key_optional_text(&text->keys, example, KEY_TEXT_PAIR, &text->bad, &second));
    TRY(check_rest(text, example,
                   (sample_texts){first, second,
                                  .used = KEY_BIT(KEY_TEXT) | KEY_BIT(KEY_TEXT_PAIR) | KEY_BIT(KEY_LABEL),
                                  .expects_notes = true}));
    if (task == TASK_LABEL)
        return add_sentences(text, first, second, text->has_labels ? example : NULL);
    return second.text ? fault(&text->bad, "it is a pair of texts, but has no label") : add_document(text, first);
}

snug_status corpus_add_messages(corpus *text, json_t *messages)
{
    const char *key = text->keys.names[KEY_MESSAGES];
    if (!key || (text->task && text->task != TASK_CHAT))
        return fault(&text->bad, "it is a list of messages, but the examples here are not chats");
    json_t *example = json_pack("{sO}", key, messages);
    text->task = TASK_CHAT;
    const snug_status status = example ? add_chat(text, example) : check_json(text->bad.host, false);
    json_decref(example);
    return status;
}

snug_status corpus_add_line(corpus *text, span line)
{
    if (text->task == TASK_COMPLETION)
        return add_completion(text, line, (span){0});
    if (text->task == TASK_LABEL)
        return add_sentences(text, line, (span){0}, NULL);
    json_t *messages = json_pack("[{ss ss%}]", "role", "user", "content", line.text, (size_t)line.length);
    const snug_status status = messages ? corpus_add_messages(text, messages) : check_json(text->bad.host, false);
    json_decref(messages);
    return status;
}
