#include "messages.h"

#include "data/shared/check.h"

#include <inttypes.h>
#include <strings.h>

typedef struct reader {
    const chat_template *template;
    const key_names *keys;
    json_t *example;
    faults *bad;
    conversation *chat;
} reader;

bool is_chat(const key_names *keys, const json_t *example)
{
    const bool is_completion = key_get(keys, example, KEY_PROMPT) && key_get(keys, example, KEY_COMPLETION);
    return key_get(keys, example, KEY_MESSAGES) || key_get(keys, example, KEY_CONVERSATIONS) ||
           (key_get(keys, example, KEY_INSTRUCTION) && !is_completion &&
            (key_get(keys, example, KEY_OUTPUT) || !key_get(keys, example, KEY_TEXT)));
}

static span role_at(const conversation *chat, int64_t index)
{
    return span_of_json(json_object_get(json_array_get(chat->messages, (size_t)index), "role"));
}

bool is_reply(const conversation *chat, int64_t index)
{
    return span_is(role_at(chat, index), "assistant");
}

int64_t next_question(const conversation *chat, int64_t index)
{
    while (index < (int64_t)json_array_size(chat->messages) && !span_is(role_at(chat, index), "user"))
        index++;
    return index;
}

/* OpenAI's format leaves a reply out with a weight of 0. */
bool is_counted(const conversation *chat, int64_t index)
{
    const json_t *weight = json_object_get(json_array_get(chat->messages, (size_t)index), "weight");
    return index >= chat->first_counted && is_reply(chat, index) &&
           !(json_is_number(weight) && json_number_value(weight) == 0);
}

static snug_status check(const reader *self, bool succeeded)
{
    return check_json(self->bad->host, succeeded);
}

static bool template_mentions(const reader *self, span word)
{
    return span_find(template_for(self->template, self->chat)->source, word, 0) >= 0;
}

/* Tables, and some data sets, hold JSON in a string. Gives a new reference. */
static snug_status read_nested(const reader *self, json_t *given, const char *name, json_t **out_value)
{
    json_error_t error;
    *out_value = json_is_string(given) ? NULL : json_incref(given);
    if (!json_is_string(given))
        return SNUG_OK;
    TRY(parse_sample(self->bad->host, span_of_json(given), 0, out_value, &error));
    return *out_value ? SNUG_OK
                      : fault(self->bad, "\"%s\" is a string that holds no JSON list or object: %s", name, error.text);
}

/* ---- One message ---- */

/* NULL for a role of the template's own. */
static const char *usual_role(const char *name)
{
    static const char *const roles[][2] = {{"user", "user"},           {"human", "user"},
                                           {"assistant", "assistant"}, {"gpt", "assistant"},
                                           {"chatgpt", "assistant"},   {"bing", "assistant"},
                                           {"bard", "assistant"},      {"bot", "assistant"},
                                           {"model", "assistant"},     {"function_call", "assistant"},
                                           {"system", "system"},       {"tool", "tool"},
                                           {"observation", "tool"},    {"function_response", "tool"}};
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (strcasecmp(name, roles[i][0]) == 0)
            return roles[i][1];
    return NULL;
}

/* A content that is a list of text parts becomes one string, which is all that most templates take. */
static snug_status join_parts(const reader *self, json_t *message)
{
    ledger *memory = self->template->tokenizer->memory;
    const json_t *parts = json_object_get(message, "content");
    buffer joined = {0};
    snug_status status = SNUG_OK;
    for (size_t i = 0; i < json_array_size(parts) && !status; i++) {
        const json_t *text = json_object_get(json_array_get(parts, i), "text");
        status = json_is_string(text) ? append_span(memory, &joined, span_of_json(text))
                                      : fault(self->bad, "a message has a part that is not text");
    }
    if (!status)
        status = check(
            self, !json_object_set_new(message, "content", json_stringn(span_in(&joined).text, (size_t)joined.bytes)));
    buffer_free(memory, &joined);
    return status;
}

/* ShareGPT has a tool call as a message, whose content is the call or a list of them. */
static snug_status content_to_calls(const reader *self, json_t *message)
{
    json_t *given, *calls = NULL;
    TRY(read_nested(self, json_object_get(message, "content"), "value", &given));
    bool is_made = !json_object_set_new(message, "tool_calls", calls = json_array());
    for (size_t i = 0; i < (json_is_array(given) ? json_array_size(given) : given != NULL) && is_made; i++)
        is_made = !json_array_append_new(calls, json_pack("{ss sO}", "type", "function", "function",
                                                          json_is_array(given) ? json_array_get(given, i) : given));
    json_decref(given);
    return check(self, is_made && !json_object_set_new(message, "content", json_string("")));
}

static snug_status read_calls(const reader *self, json_t *calls)
{
    if (!json_is_array(calls))
        return fault(self->bad, "\"tool_calls\" is not a list");
    if (json_array_size(calls) && !template_mentions(self, span_of("tool_calls")))
        return fault(
            self->bad,
            "it has \"tool_calls\", which the chat template in %s would drop; give a \"chat_template\" that has them",
            template_for(self->template, self->chat)->path);
    for (size_t i = 0; i < json_array_size(calls) && self->template->parses_arguments; i++) {
        json_t *call = json_array_get(calls, i), *function = json_object_get(call, "function"), *arguments;
        function = function ? function : call;
        if (!json_is_string(json_object_get(function, "arguments")))
            continue;
        TRY(read_nested(self, json_object_get(function, "arguments"), "arguments", &arguments));
        TRY(check(self, !json_object_set_new(function, "arguments", arguments)));
    }
    return SNUG_OK;
}

/* Tools that save a data set give every message each key that any has, with null. Templates would take it as set. */
static void drop_nulls(json_t *message)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (message, next, key, value)
        if (json_is_null(value) && strcmp(key, "content") != 0)
            json_object_del(message, key);
}

static snug_status add_message(const reader *self, json_t *message)
{
    const size_t number = json_array_size(self->chat->messages) + 1;
    drop_nulls(message);
    const bool is_sharegpt = !json_object_get(message, "role");
    const span name = span_of_json(json_object_get(message, is_sharegpt ? "from" : "role"));
    const char *role = usual_role(name.text);
    const bool is_call = strcasecmp(name.text, "function_call") == 0;
    if (name.length == 0)
        return fault(self->bad, "message %zu is no object with \"role\" and \"content\", or \"from\" and \"value\"",
                     number);
    if (!role && !template_mentions(self, name))
        return fault(self->bad,
                     "message %zu has the role \"%s\", which the chat template does not know; the usual are system, "
                     "user, assistant and tool",
                     number, name.text);
    TRY(check(self, !json_object_set_new(message, "role", json_string(role ? role : name.text))));
    if (!json_object_get(message, "content") && json_object_get(message, "value"))
        TRY(check(self, !json_object_set(message, "content", json_object_get(message, "value"))));
    if (is_call)
        TRY(content_to_calls(self, message));
    json_t *content = json_object_get(message, "content"), *calls = json_object_get(message, "tool_calls");
    const bool is_result =
        span_is(span_of_json(json_object_get(message, "role")), "tool") && content && !json_is_null(content);
    if (json_is_array(content) && (!is_result || json_object_get(json_array_get(content, 0), "text")))
        TRY(join_parts(self, message));
    else if (!json_is_string(content) && !is_result && !(json_array_size(calls) && (!content || json_is_null(content))))
        return fault(self->bad, "message %zu has no \"content\" that is a string", number);
    if (calls)
        TRY(read_calls(self, calls));
    return check(self, !json_array_append(self->chat->messages, message));
}

static snug_status add_list(const reader *self, key_role role)
{
    json_t *given, *list;
    TRY(key_require(self->keys, self->example, role, self->bad, &given));
    TRY(read_nested(self, given, self->keys->names[role], &list));
    snug_status status =
        json_is_array(list) ? SNUG_OK : fault(self->bad, "\"%s\" is not a list of messages", self->keys->names[role]);
    for (size_t i = 0; i < json_array_size(list) && !status; i++)
        status = add_message(self, json_array_get(list, i));
    json_decref(list);
    return status;
}

static json_t *new_message(const char *role, span text)
{
    return json_pack("{ss ss%}", "role", role, "content", text.text, (size_t)text.length);
}

static snug_status add_text(const reader *self, const char *role, span text)
{
    return check(self, !json_array_append_new(self->chat->messages, new_message(role, text)));
}

/* ---- Alpaca ---- */

static snug_status add_history(const reader *self)
{
    json_t *history;
    TRY(read_nested(self, key_get(self->keys, self->example, KEY_HISTORY), "history", &history));
    snug_status status = SNUG_OK;
    for (size_t i = 0; i < 2 * json_array_size(history) && !status; i++) {
        const json_t *pair = json_array_get(history, i / 2), *text = json_array_get(pair, i % 2);
        status = json_array_size(pair) == 2 && json_is_string(text)
                     ? add_text(self, i % 2 ? "assistant" : "user", span_of_json(text))
                     : fault(self->bad, "\"history\" is not a list of pairs of strings");
    }
    json_decref(history);
    return status;
}

static snug_status add_instruction(const reader *self, bool needs_reply)
{
    span instruction, input, output;
    TRY(add_history(self));
    TRY(key_require_text(self->keys, self->example, KEY_INSTRUCTION, self->bad, &instruction));
    TRY(key_optional_text(self->keys, self->example, KEY_INPUT, self->bad, &input));
    TRY(check(self, !json_array_append_new(self->chat->messages,
                                           json_pack("{ss ss%++%}", "role", "user", "content", instruction.text,
                                                     (size_t)instruction.length,
                                                     instruction.length && input.length ? "\n\n" : "",
                                                     input.text ? input.text : "", (size_t)input.length))));
    if (!needs_reply)
        return SNUG_OK;
    TRY(key_require_text(self->keys, self->example, KEY_OUTPUT, self->bad, &output));
    return add_text(self, "assistant", output);
}

/* ---- The whole ---- */

static snug_status read_tools(const reader *self)
{
    conversation *chat = self->chat;
    json_t *given = key_get(self->keys, self->example, KEY_TOOLS);
    if (json_is_string(given) && !json_string_length(given))
        return SNUG_OK;
    TRY(read_nested(self, given, "tools", &chat->tools));
    if (chat->tools && !json_is_array(chat->tools))
        return fault(self->bad, "\"tools\" is not a list");
    if (json_array_size(chat->tools) == 0) {
        json_decref(chat->tools);
        chat->tools = NULL;
    }
    if (chat->tools && !template_mentions(self, span_of("tools")))
        return fault(
            self->bad,
            "it has \"tools\", which the chat template in %s would drop; give a \"chat_template\" that has them",
            template_for(self->template, chat)->path);
    return SNUG_OK;
}

static snug_status add_messages(const reader *self, bool needs_reply)
{
    const key_names *keys = self->keys;
    if (json_is_array(key_get(keys, self->example, KEY_PROMPT))) {
        TRY(add_list(self, KEY_PROMPT));
        self->chat->first_counted = (int64_t)json_array_size(self->chat->messages);
        return needs_reply ? add_list(self, KEY_COMPLETION) : SNUG_OK;
    }
    const bool has_messages = keys->is_given[KEY_MESSAGES] || key_get(keys, self->example, KEY_MESSAGES);
    if (keys->is_given[KEY_INSTRUCTION] || (!has_messages && !key_get(keys, self->example, KEY_CONVERSATIONS) &&
                                            key_get(keys, self->example, KEY_INSTRUCTION)))
        return add_instruction(self, needs_reply);
    return add_list(self, !has_messages && key_get(keys, self->example, KEY_CONVERSATIONS) ? KEY_CONVERSATIONS
                                                                                           : KEY_MESSAGES);
}

snug_status conversation_read(const chat_template *template, const key_names *keys, json_t *example, bool needs_reply,
                              faults *bad, conversation *out_chat)
{
    const reader self = {template, keys, example, bad, out_chat};
    json_t *settings = json_object_get(example, "chat_template_kwargs");
    span system;
    *out_chat = (conversation){json_array(), .settings = json_is_object(settings) ? settings : NULL};
    TRY(check(&self, out_chat->messages != NULL));
    TRY(read_tools(&self));
    TRY(add_messages(&self, needs_reply));
    TRY(key_optional_text(keys, example, KEY_SYSTEM, bad, &system));
    if (system.length && !span_is(role_at(out_chat, 0), "system")) {
        TRY(check(&self, !json_array_insert_new(out_chat->messages, 0, new_message("system", system))));
        out_chat->first_counted++;
    }
    int64_t count = (int64_t)json_array_size(out_chat->messages);
    while (needs_reply && count > 0 && !is_counted(out_chat, count - 1))
        json_array_remove(out_chat->messages, (size_t)--count);
    return count ? SNUG_OK
                 : fault(bad, needs_reply ? "it has no target: no message is a reply of the assistant"
                                          : "it has no messages");
}

void conversation_release(conversation *chat)
{
    json_decref(chat->messages);
    json_decref(chat->tools);
}
