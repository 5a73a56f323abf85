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

bool resembles_chat(const key_names *keys, const json_t *example)
{
    return key_choose(keys, example, LIST_KEYS) < KEY_COUNT ||
           (key_choose(keys, example, QUESTION_KEYS) < KEY_COUNT &&
            key_choose(keys, example, REPLY_KEYS | KEY_BIT(KEY_COMPLETION)) < KEY_COUNT);
}

/* The lower case of a key that messages have, or NULL. */
static const char *message_key(const char *key)
{
    static const char *const known[] = {"role",      "content",    "from",         "value",         "name",
                                        "weight",    "tool_calls", "tool_call_id", "function_call", "reasoning_content",
                                        "reasoning", "thinking"};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strcasecmp(key, known[i]) == 0)
            return known[i];
    return NULL;
}

bool is_message(json_t *value)
{
    bool has_role = false, has_content = false;
    for (void *item = json_object_iter(value); item; item = json_object_iter_next(value, item)) {
        const char *key = json_object_iter_key(item);
        has_role |= strcasecmp(key, "role") == 0 || strcasecmp(key, "from") == 0;
        has_content |= strcasecmp(key, "content") == 0 || strcasecmp(key, "value") == 0;
    }
    return has_role && has_content;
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

static bool is_python_literal(span text)
{
    const size_t opening = strspn(text.text, "[({ \n");
    return opening > 0 && (text.text[opening] == '\'' || memchr(text.text, '(', opening) ||
                           !strncmp(text.text + opening, "array(", 6));
}

/* Tables, and some data sets, hold JSON in a string. Gives a new reference. */
static snug_status read_nested(const reader *self, json_t *given, const char *name, json_t **out_value)
{
    json_error_t error;
    *out_value = json_is_string(given) ? NULL : json_incref(given);
    if (!json_is_string(given))
        return SNUG_OK;
    TRY(parse_sample(self->bad->host, span_of_json(given), 0, out_value, &error));
    if (!*out_value && is_python_literal(span_of_json(given)))
        return fault(self->bad,
                     "\"%s\" is written as Python prints it, which is not JSON; in pandas, save the table with "
                     "to_json(path, orient=\"records\", lines=True), or apply json.dumps to that column",
                     name);
    return *out_value ? SNUG_OK
                      : fault(self->bad, "\"%s\" is a string that holds no JSON list or object: %s", name, error.text);
}

/* ---- One message ---- */

/* NULL for a role of the template's own. */
static const char *usual_role(const reader *self, const char *name)
{
    static const char *const roles[][2] = {{"user", "user"},           {"human", "user"},
                                           {"assistant", "assistant"}, {"gpt", "assistant"},
                                           {"chatgpt", "assistant"},   {"bing", "assistant"},
                                           {"bard", "assistant"},      {"bot", "assistant"},
                                           {"model", "assistant"},     {"function_call", "assistant"},
                                           {"system", "system"},       {"tool", "tool"},
                                           {"observation", "tool"},    {"function_response", "tool"}};
    if (strcasecmp(name, "developer") == 0) /* OpenAI's newer name for the system */
        return template_mentions(self, span_of("'developer'")) || template_mentions(self, span_of("\"developer\""))
                   ? "developer"
                   : "system";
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

static snug_status respell_message(const reader *self, json_t *message, size_t number)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (message, next, key, value) {
        const char *usual = message_key(key);
        if (!usual || strcmp(key, usual) == 0)
            continue;
        if (is_filled(value) && is_filled(json_object_get(message, usual)))
            return fault(self->bad, "message %zu has both \"%s\" and \"%s\"; rename one", number, usual, key);
        if (!is_filled(json_object_get(message, usual)))
            TRY(check(self, !json_object_set(message, usual, value)));
        json_object_del(message, key);
    }
    return SNUG_OK;
}

static snug_status check_extras(const reader *self, const json_t *message, size_t number)
{
    static const char *const extras[] = {"reasoning_content", "reasoning", "thinking", "function_call"};
    for (size_t i = 0; i < sizeof extras / sizeof *extras; i++)
        if (is_filled(json_object_get(message, extras[i])) && !template_mentions(self, span_of(extras[i])))
            return fault(self->bad,
                         "message %zu has \"%s\", which the chat template in %s would drop; move it into \"content\", "
                         "remove it, or give a \"chat_template\" that has it",
                         number, extras[i], template_for(self->template, self->chat)->path);
    return SNUG_OK;
}

static snug_status add_message(const reader *self, json_t *message)
{
    const size_t number = json_array_size(self->chat->messages) + 1;
    TRY(respell_message(self, message, number));
    drop_nulls(message);
    TRY(check_extras(self, message, number));
    const bool is_sharegpt = !json_object_get(message, "role");
    const span name = span_of_json(json_object_get(message, is_sharegpt ? "from" : "role"));
    const char *role = usual_role(self, name.text);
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
    if (!role || strcmp(role, "tool") != 0)
        TRY(spell_number(message, "content", self->bad));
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
    self->chat->used_keys |= KEY_BIT(role);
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
    self->chat->used_keys |= KEY_BIT(KEY_HISTORY);
    if (!is_filled(key_get(self->keys, self->example, KEY_HISTORY)))
        return SNUG_OK;
    TRY(read_nested(self, key_get(self->keys, self->example, KEY_HISTORY), "history", &history));
    snug_status status = json_is_array(history) ? SNUG_OK : fault(self->bad, "\"history\" is not a list");
    for (size_t i = 0; i < 2 * json_array_size(history) && !status; i++) {
        const json_t *pair = json_array_get(history, i / 2), *text = json_array_get(pair, i % 2);
        status = json_array_size(pair) == 2 && json_is_string(text)
                     ? add_text(self, i % 2 ? "assistant" : "user", span_of_json(text))
                     : fault(self->bad, "\"history\" is not a list of pairs of strings");
    }
    json_decref(history);
    return status;
}

/* The parts of the question, with an empty line between them. Alpaca's two always count, and others unless they repeat.
 */
static snug_status join_question(const reader *self, buffer *joined)
{
    static const key_role parts[] = {KEY_INSTRUCTION, KEY_QUESTION, KEY_QUERY, KEY_INPUT, KEY_CONTEXT};
    ledger *memory = self->template->tokenizer->memory;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        span part;
        self->chat->used_keys |= KEY_BIT(parts[i]);
        TRY(key_optional_text(self->keys, self->example, parts[i], self->bad, &part));
        if (!part.length || (parts[i] != KEY_INPUT && span_find(span_in(joined), part, 0) >= 0))
            continue;
        TRY(append_span(memory, joined, span_of(joined->bytes ? "\n\n" : "")));
        TRY(append_span(memory, joined, part));
    }
    return SNUG_OK;
}

static snug_status add_instruction(const reader *self, bool needs_reply)
{
    key_role reply = key_choose(self->keys, self->example, REPLY_KEYS);
    buffer question = {0};
    span output;
    TRY(add_history(self));
    const snug_status joining = join_question(self, &question),
                      status = joining ? joining : add_text(self, "user", span_in(&question));
    buffer_free(self->template->tokenizer->memory, &question);
    if (status || !needs_reply)
        return status;
    if (reply == KEY_COUNT)
        reply = key_get(self->keys, self->example, KEY_COMPLETION) ? KEY_COMPLETION : KEY_OUTPUT;
    self->chat->used_keys |= KEY_BIT(reply);
    TRY(key_require_text(self->keys, self->example, reply, self->bad, &output));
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
    const key_role list = key_choose(keys, self->example, LIST_KEYS),
                   question = key_choose(keys, self->example, QUESTION_KEYS);
    const bool has_list = list < KEY_COUNT && (keys->is_given[list] || is_filled(key_get(keys, self->example, list)));
    if (keys->is_given[KEY_INSTRUCTION] || (!has_list && question < KEY_COUNT))
        return add_instruction(self, needs_reply);
    return add_list(self, list < KEY_COUNT ? list : KEY_MESSAGES);
}

static snug_status add_system(const reader *self)
{
    conversation *chat = self->chat;
    const key_role role = key_choose(self->keys, self->example, SYSTEM_KEYS);
    span system = {0};
    if (role < KEY_COUNT)
        TRY(key_optional_text(self->keys, self->example, role, self->bad, &system));
    if (!system.length || span_is(role_at(chat, 0), "system"))
        return SNUG_OK;
    chat->used_keys |= KEY_BIT(role);
    chat->first_counted++;
    return check(self, !json_array_insert_new(chat->messages, 0, new_message("system", system)));
}

snug_status conversation_read(const chat_template *template, const key_names *keys, json_t *example, bool needs_reply,
                              faults *bad, conversation *out_chat)
{
    const reader self = {template, keys, example, bad, out_chat};
    json_t *settings = json_object_get(example, "chat_template_kwargs");
    *out_chat = (conversation){json_array(), .used_keys = KEY_BIT(KEY_TOOLS),
                               .settings = json_is_object(settings) ? settings : NULL};
    TRY(check(&self, out_chat->messages != NULL));
    TRY(read_tools(&self));
    TRY(add_messages(&self, needs_reply));
    TRY(add_system(&self));
    int64_t count = (int64_t)json_array_size(out_chat->messages);
    out_chat->ends_unanswered = !is_reply(out_chat, count - 1);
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
