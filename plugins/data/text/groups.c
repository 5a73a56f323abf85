/* Each text of a group is encoded as an example of its own would be, and the group is saved once it is whole. */
#include "groups.h"

#include "chat/messages.h"
#include "data/shared/check.h"

#include <inttypes.h>
#include <snug/loss.h>

snug_status group_choose(corpus *text, const snug_data_context *context)
{
    snug_host *host = text->tokenizer->memory->host;
    const uint32_t flags = target_flags(context);
    const snug_model_input *input = model_input(context, "input_ids");
    const snug_model_info described = model_described(context);
    const bool embeds = input && input->type.rank == 3;
    if ((flags & SNUG_LOSS_OF_EMBEDDINGS) && !embeds)
        return REFUSE(host, "the loss compares embeddings, but the model gives none; set model.pooling to \"mean\"");
    if ((flags & SNUG_LOSS_OF_PREFERENCES) && !described.takes_packed_samples)
        return REFUSE(host, "preference pairs need a language model of huggingface or the zoo, without LongRoPE");
    text->group.kind = flags & SNUG_LOSS_OF_EMBEDDINGS    ? GROUP_EMBEDDINGS
                       : flags & SNUG_LOSS_OF_PREFERENCES ? GROUP_PREFERENCES
                                                          : GROUP_NONE;
    if (embeds)
        text->task = TASK_LABEL;
    if (text->group.kind == GROUP_PREFERENCES) {
        text->task = TASK_COMPLETION;
        if (described.max_length > 1) /* the two share a row */
            text->max_length = snug_min(text->max_length, described.max_length / 2);
    }
    return SNUG_OK;
}

snug_status group_refuse_unasked(const corpus *text, const json_t *example)
{
    const key_names *keys = &text->keys;
    const char *loss = key_get(keys, example, KEY_REJECTED) ? "dpo"
                       : key_get(keys, example, KEY_ANCHOR) ? "contrastive"
                                                            : NULL;
    if (!loss || !text->has_labels || key_get(keys, example, KEY_TEXT) || key_get(keys, example, KEY_COMPLETION) ||
        is_chat(keys, example))
        return SNUG_OK;
    return REFUSE(text->bad.host, "%s holds pairs; to train on them, set \"loss\" to \"%s\"", text->bad.path, loss);
}

/* ---- Texts to embed ---- */

static snug_status add_text_to_embed(corpus *text, json_t *example, key_role role)
{
    span words;
    TRY(key_require_text(&text->keys, example, role, &text->bad, &words));
    return words.length ? corpus_add_line(text, words) : fault(&text->bad, "\"%s\" is empty", text->keys.names[role]);
}

static snug_status add_texts_to_embed(corpus *text, json_t *example)
{
    const json_t *negatives = key_get(&text->keys, example, KEY_NEGATIVE);
    TRY(add_text_to_embed(text, example, KEY_ANCHOR));
    TRY(add_text_to_embed(text, example, KEY_POSITIVE));
    if (!negatives && json_object_get(example, "negative_1"))
        return fault(&text->bad, "it has \"negative_1\"; give its negatives as a list, in \"negative\"");
    if (!json_is_array(negatives))
        return negatives || text->keys.is_given[KEY_NEGATIVE] ? add_text_to_embed(text, example, KEY_NEGATIVE)
                                                              : SNUG_OK;
    if (json_array_size(negatives) > MAX_GROUP_TEXTS - 2)
        return fault(&text->bad, "it has more than the limit of %d negatives", MAX_GROUP_TEXTS - 2);
    for (size_t i = 0; i < json_array_size(negatives); i++) {
        const span words = span_of_json(json_array_get(negatives, i));
        TRY(words.length ? corpus_add_line(text, words)
                         : fault(&text->bad, "negative %zu is empty, or no string", i + 1));
    }
    return SNUG_OK;
}

/* ---- Preferences ---- */

static snug_status add_reply(corpus *text, json_t *example, json_t *reply)
{
    const char *const *names = text->keys.names;
    json_auto_t *alone = json_copy(example);
    TRY(check_json(text->bad.host, alone && !json_object_set(alone, names[KEY_COMPLETION], reply)));
    json_object_del(alone, names[KEY_CHOSEN]);
    json_object_del(alone, names[KEY_REJECTED]);
    return corpus_add_object(text, alone);
}

static snug_status measure_completions(corpus *text, json_t *example)
{
    span prompt, completion;
    TRY(key_require_text(&text->keys, example, KEY_PROMPT, &text->bad, &prompt));
    for (key_role role = KEY_CHOSEN; role <= KEY_REJECTED; role++) {
        TRY(key_require_text(&text->keys, example, role, &text->bad, &completion));
        text->ids.bytes = 0;
        TRY(tokenizer_encode(text->tokenizer, completion, prompt.length ? PLACE_CONTINUATION : PLACE_START,
                             &text->ids));
        const int64_t count = BUFFER_COUNT(text->ids, int32_t) + (text->tokenizer->end_of_text != NO_TOKEN);
        text->group.reply_room = snug_max(text->group.reply_room, count);
    }
    return SNUG_OK;
}

/* Where each reply is a whole chat, the prompt is the messages with which both start. */
static snug_status split_off_prompt(corpus *text, json_t *example, json_t *chosen, json_t *rejected)
{
    json_t *given = key_get(&text->keys, example, KEY_PROMPT), *prompt = json_array();
    size_t shared = 0;
    bool is_made = prompt != NULL;
    while (is_made && shared + 1 < json_array_size(chosen) && shared + 1 < json_array_size(rejected) &&
           json_equal(json_array_get(chosen, shared), json_array_get(rejected, shared)))
        is_made = !json_array_append(prompt, json_array_get(chosen, shared++));
    for (size_t left = shared; left > 0; left--) {
        json_array_remove(chosen, left - 1);
        json_array_remove(rejected, left - 1);
    }
    if (!shared && json_is_string(given))
        is_made = is_made && !json_array_append_new(prompt, json_pack("{ss sO}", "role", "user", "content", given));
    const bool has_prompt = json_array_size(prompt) > 0;
    TRY(check_json(text->bad.host, !json_object_set_new(example, text->keys.names[KEY_PROMPT], prompt) && is_made));
    return has_prompt ? SNUG_OK
                      : fault(&text->bad, "it has no prompt, and its two chats start with different messages");
}

static snug_status add_preference(corpus *text, json_t *example)
{
    json_t *chosen, *rejected;
    TRY(key_require(&text->keys, example, KEY_CHOSEN, &text->bad, &chosen));
    TRY(key_require(&text->keys, example, KEY_REJECTED, &text->bad, &rejected));
    const bool has_messages = json_is_array(key_get(&text->keys, example, KEY_PROMPT));
    if (!text->keys.names[KEY_PROMPT] || !text->keys.names[KEY_COMPLETION])
        return REFUSE(text->bad.host,
                      "for preference pairs, \"keys\" may not give \"prompt\" or \"completion\" another role");
    if (json_is_array(chosen) != json_is_array(rejected) || (has_messages && !json_is_array(chosen)))
        return fault(&text->bad, "it mixes strings and lists of messages; give both replies in the prompt's form");
    text->task = json_is_array(chosen) ? TASK_CHAT : TASK_COMPLETION;
    if (text->task == TASK_COMPLETION)
        TRY(measure_completions(text, example));
    else if (!has_messages)
        TRY(split_off_prompt(text, example, chosen, rejected));
    TRY(add_reply(text, example, key_get(&text->keys, example, KEY_CHOSEN)));
    return add_reply(text, example, key_get(&text->keys, example, KEY_REJECTED));
}

/* ---- Either ---- */

snug_status group_add(corpus *text, json_t *example)
{
    text_group *group = &text->group;
    const bool embeds = group->kind == GROUP_EMBEDDINGS;
    const int64_t cut = text->cut, without_target = text->without_target;
    group->count = group->reply_room = 0;
    TRY(keys_respell(&text->keys, example, &text->bad));
    const snug_status status = embeds ? add_texts_to_embed(text, example) : add_preference(text, example);
    const bool is_cut = text->cut > cut, lacks_target = text->without_target > without_target;
    text->cut = cut;
    text->without_target = without_target + (lacks_target && !status);
    if (status || lacks_target)
        return status;
    if (group->size && group->count != group->size)
        return fault(&text->bad, "it has %" PRId64 " negatives, but the first example has %" PRId64, group->count - 2,
                     group->size - 2);
    group->size = group->count;
    text->cut += is_cut;
    text->longest = snug_max(text->longest, group_row_length(group->kind, group->texts, group->size));
    return spool_append(text->bad.host, &text->examples, group->texts, group->size * (int64_t)sizeof(sequence));
}
