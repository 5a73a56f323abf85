#include "keys.h"

#include "data/shared/check.h"

#include <stdio.h>

static const char *const usual_names[KEY_COUNT] = {"text",        "text_pair",     "label", "prompt", "completion",
                                                   "messages",    "conversations", "tools", "system", "history",
                                                   "instruction", "input",         "output"};

snug_status keys_read(snug_host *host, key_names *out_keys)
{
    const snug_attr *option = snug_attr_get(host->options, "keys"), *given = option->data;
    *out_keys = (key_names){0};
    memcpy(out_keys->names, usual_names, sizeof usual_names);
    for (int32_t i = 0; i < option->count; i++) {
        key_role named = KEY_COUNT;
        for (key_role role = 0; role < KEY_COUNT; role++) {
            named = strcmp(given[i].name, usual_names[role]) == 0 ? role : named;
            if (!out_keys->is_given[role] && strcmp(given[i].data, usual_names[role]) == 0)
                out_keys->names[role] = NULL;
        }
        if (named == KEY_COUNT)
            return REFUSE(host,
                          "\"keys\" has \"%s\", but takes only text, text_pair, label, prompt, completion, messages, "
                          "tools, system, history, instruction, input and output",
                          given[i].name);
        out_keys->names[named] = given[i].data;
        out_keys->is_given[named] = true;
    }
    return SNUG_OK;
}

json_t *key_get(const key_names *keys, const json_t *example, key_role role)
{
    json_t *value = json_object_get(example, keys->names[role]);
    return json_is_null(value) ? NULL : value;
}

snug_status key_require(const key_names *keys, json_t *example, key_role role, faults *bad, json_t **out_value)
{
    if ((*out_value = json_object_get(example, keys->names[role])))
        return SNUG_OK;
    char found[160] = "";
    size_t used = 0;
    for (void *item = json_object_iter(example); item && used < sizeof found;
         item = json_object_iter_next(example, item))
        used += (size_t)snprintf(found + used, sizeof found - used, "%s\"%s\"", used ? ", " : "",
                                 json_object_iter_key(item));
    return fault(bad, "it has no \"%s\" among its keys (%s); to use another, set \"keys\": {\"%s\": ...}",
                 keys->names[role] ? keys->names[role] : usual_names[role], found, usual_names[role]);
}

snug_status key_require_text(const key_names *keys, json_t *example, key_role role, faults *bad, span *out_text)
{
    json_t *value;
    TRY(key_require(keys, example, role, bad, &value));
    *out_text = span_of_json(value);
    return json_is_string(value) ? SNUG_OK : fault(bad, "\"%s\" is not a string", keys->names[role]);
}

snug_status key_optional_text(const key_names *keys, json_t *example, key_role role, faults *bad, span *out_text)
{
    *out_text = (span){0};
    const json_t *value = json_object_get(example, keys->names[role]);
    return json_is_null(value) || (!value && !keys->is_given[role])
               ? SNUG_OK
               : key_require_text(keys, example, role, bad, out_text);
}

snug_status check_json(snug_host *host, bool succeeded)
{
    return succeeded ? SNUG_OK : (host->fail(host, SNUG_OUT_OF_MEMORY, "out of memory"), SNUG_OUT_OF_MEMORY);
}

snug_status parse_sample(snug_host *host, span text, size_t flags, json_t **out_value, json_error_t *out_error)
{
    *out_value = json_loadb(text.text, (size_t)text.length, flags | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, out_error);
    return check_json(host, *out_value || json_error_code(out_error) != json_error_out_of_memory);
}
