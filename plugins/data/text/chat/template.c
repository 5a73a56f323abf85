#include "template.h"

#include "../keys.h"
#include "data/shared/check.h"
#include "data/shared/file.h"
#include "data/shared/unicode.h"

static template_variant *variant_for(chat_template *self, const conversation *chat)
{
    return chat->tools && self->with_tools.source.text ? &self->with_tools : &self->plain;
}

const template_variant *template_for(const chat_template *self, const conversation *chat)
{
    return variant_for((chat_template *)self, chat);
}

static bool set_special_tokens(const tokenizer *coder, json_t *variables)
{
    const char *key;
    json_t *value;
    json_object_foreach (coder->config, key, value) {
        const char *content = configured_content(value);
        if (content && span_ends_with(span_of(key), span_of("_token")) &&
            json_object_set_new(variables, key, json_string(content)))
            return false;
    }
    json_object_foreach (json_object_get(coder->config, "extra_special_tokens"), key, value)
        if (configured_content(value) && json_object_set_new(variables, key, json_string(configured_content(value))))
            return false;
    return true;
}

static bool set_variables(const chat_template *self, const conversation *chat, int64_t count, bool prompts,
                          json_t *variables)
{
    json_t *messages = json_array();
    bool is_made = set_special_tokens(self->tokenizer, variables) &&
                   !json_object_set_new(variables, "documents", json_null()) &&
                   (!chat->settings || !json_object_update(variables, chat->settings));
    for (int64_t i = 0; i < count && is_made; i++)
        is_made = !json_array_append(messages, json_array_get(chat->messages, (size_t)i));
    return !json_object_set_new(variables, "messages", messages) && is_made &&
           !json_object_set(variables, "tools", chat->tools ? chat->tools : json_null()) &&
           !json_object_set_new(variables, "add_generation_prompt", json_boolean(prompts));
}

snug_status template_render(chat_template *self, const conversation *chat, int64_t count, bool prompts, span *out_text)
{
    snug_host *host = self->tokenizer->memory->host;
    template_variant *variant = variant_for(self, chat);
    json_t *variables = json_object();
    snug_status status = check_json(host, variables && set_variables(self, chat, count, prompts, variables));
    variant->compiled.machine.now = self->now ? self->now : time(NULL);
    if (!status)
        status = jinja_render(&variant->compiled, variables, out_text);
    json_decref(variables);
    self->has_read_clock |= variant->compiled.machine.has_read_clock;
    if (status != SNUG_BAD_INPUT)
        return status ? status : host->poll_cancel(host);
    self->failed = variant;
    *out_text = (span){0};
    return SNUG_OK;
}

snug_status template_blame(const chat_template *self, faults *bad)
{
    return fault(bad, "the chat template in %s fails at its %s; mend the chat, or give another \"chat_template\"",
                 self->failed->path, self->failed->compiled.machine.error);
}

/* ---- Finding it ---- */

static snug_status compile(chat_template *self, template_variant *variant, span source, const char *path)
{
    ledger *memory = self->tokenizer->memory;
    variant->source = source;
    variant->path = path;
    if (valid_utf8_bytes(source.text, source.length) < source.length)
        return REFUSE(memory->host, "%s is not UTF-8 text; save it as that", path);
    const snug_status status = jinja_compile(memory, source, &variant->compiled);
    return status == SNUG_BAD_INPUT
               ? REFUSE(memory->host,
                        "the chat template in %s cannot be read at its %s; mend it, or give another \"chat_template\"",
                        path, variant->compiled.machine.error)
               : status;
}

static snug_status compile_file(chat_template *self, template_variant *variant, const char *path)
{
    ledger *memory = self->tokenizer->memory;
    data_file file;
    if (!path)
        return SNUG_OUT_OF_MEMORY;
    TRY(file_open(memory->host, path, &file));
    const int64_t bytes = file.bytes;
    char *text = bytes <= MAX_TEMPLATE_BYTES ? ledger_allocate(memory, bytes + 1) : NULL;
    const snug_status status = text ? file_read(memory->host, &file, 0, text, bytes) : SNUG_OUT_OF_MEMORY;
    file_close(&file);
    if (bytes > MAX_TEMPLATE_BYTES)
        return REFUSE(memory->host, "%s is larger than the limit of %d MiB", path, MAX_TEMPLATE_BYTES >> 20);
    TRY(status);
    const span source = {text, bytes}, mark = span_of("\uFEFF");
    return compile(self, variant, span_part(source, span_starts_with(source, mark) ? mark.length : 0, bytes), path);
}

/* The config has one template, or a list of them by name. */
static const json_t *configured_template(const tokenizer *coder, const char *name)
{
    const json_t *given = json_object_get(coder->config, "chat_template");
    for (size_t i = 0; i < json_array_size(given); i++)
        if (span_is(span_of_json(json_object_get(json_array_get(given, i), "name")), name))
            return json_object_get(json_array_get(given, i), "template");
    return strcmp(name, "default") == 0 ? given : NULL;
}

static snug_status find_variant(chat_template *self, template_variant *variant, const char *file, const char *name)
{
    const tokenizer *coder = self->tokenizer;
    snug_host *host = coder->memory->host;
    if (tokenizer_has_file(coder, "chat_template.jinja"))
        return tokenizer_has_file(coder, file) ? compile_file(self, variant, path_in(host, coder->folder, file))
                                               : SNUG_OK;
    const json_t *source = configured_template(coder, name);
    const char *path = path_in(host, coder->folder, "tokenizer_config.json");
    return !path                    ? SNUG_OUT_OF_MEMORY
           : json_is_string(source) ? compile(self, variant, span_of_json(source), path)
                                    : SNUG_OK;
}

/* ---- Learning its ways ---- */

#define REPLY "Reply"
#define NEXT "Next"
#define ARGUMENTS "{\"key\":  1}"

/* Takes `messages`. */
static snug_status render_trial(chat_template *self, json_t *messages, span *out_text)
{
    const conversation trial = {.messages = messages};
    snug_status status = check_json(self->tokenizer->memory->host, messages != NULL);
    if (!status)
        status = template_render(self, &trial, (int64_t)json_array_size(messages), false, out_text);
    json_decref(messages);
    return status;
}

/* If none of the folder's end tokens comes between a reply and the next message, the first special token there ends a
 * turn. Gemma's <end_of_turn> is one, in a folder with no generation_config.json. */
static snug_status learn_end_of_turn(chat_template *self)
{
    span text;
    TRY(render_trial(self,
                     json_pack("[{ssss} {ssss} {ssss}]", "role", "user", "content", "Hello", "role", "assistant",
                               "content", REPLY, "role", "user", "content", NEXT),
                     &text));
    int64_t start = -1;
    for (int64_t found; text.text && (found = span_find(text, span_of(REPLY), start + 1)) >= 0;)
        start = found;
    const int64_t end = start < 0 ? -1 : span_find(text, span_of(NEXT), start);
    if (end < 0)
        return SNUG_OK;
    self->other_ids.bytes = 0;
    TRY(tokenizer_encode(self->tokenizer, span_part(text, start, end), PLACE_INSIDE, &self->other_ids));
    const int32_t *ids = self->other_ids.data;
    int32_t special = NO_TOKEN;
    for (int64_t i = BUFFER_COUNT(self->other_ids, int32_t) - 1; i >= 0; i--) {
        if (tokenizer_is_end(self->tokenizer, ids[i]))
            return SNUG_OK;
        special = tokenizer_is_special(self->tokenizer, ids[i]) ? ids[i] : special;
    }
    return tokenizer_add_end(self->tokenizer, special);
}

/* OpenAI's format has the arguments as JSON text, and most templates expect an object. */
static snug_status learn_arguments(chat_template *self)
{
    span text;
    TRY(render_trial(self,
                     json_pack("[{ssss} {ssss s[{ssss s{ssss}}]}]", "role", "user", "content", "Hello", "role",
                               "assistant", "content", "", "tool_calls", "id", "123456789", "type", "function",
                               "function", "name", "call", "arguments", ARGUMENTS),
                     &text));
    self->parses_arguments = !text.text || span_find(text, span_of(ARGUMENTS), 0) < 0;
    return SNUG_OK;
}

snug_status template_load(chat_template *self)
{
    const tokenizer *coder = self->tokenizer;
    const char *given = snug_attr_string(coder->memory->host->options, "chat_template");
    if (self->is_loaded)
        return SNUG_OK;
    if (given) {
        TRY(compile_file(self, &self->plain, given));
    } else {
        TRY(find_variant(self, &self->plain, "chat_template.jinja", "default"));
        TRY(find_variant(self, &self->with_tools, "additional_chat_templates/tool_use.jinja", "tool_use"));
    }
    if (!self->plain.source.text)
        return REFUSE(coder->memory->host,
                      "%s has no chat template, in chat_template.jinja or tokenizer_config.json; use a model that is "
                      "tuned for chats, or give the data plugin \"text\" a \"chat_template\", a Jinja file",
                      coder->folder);
    TRY(learn_end_of_turn(self));
    TRY(learn_arguments(self));
    self->is_loaded = true;
    return SNUG_OK;
}
