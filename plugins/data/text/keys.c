#include "keys.h"

#include "data/shared/check.h"
#include "data/shared/columns.h"

#include <stdio.h>

static const char *const usual_names[KEY_COUNT] = {
    "text",     "text_pair", "label",    "prompt",      "completion",   "messages",      "conversations",
    "tools",    "system",    "history",  "instruction", "input",        "output",        "anchor",
    "positive", "negative",  "chosen",   "rejected",    "conversation", "system_prompt", "question",
    "query",    "context",   "response", "answer"};

const char *usual_name(key_role role)
{
    return usual_names[role];
}

static snug_status name_role(snug_host *host, const char *role_name, const char *name, key_names *keys)
{
    char room[MAX_NAME_BYTES], other_room[MAX_NAME_BYTES];
    key_role named = KEY_COUNT;
    for (key_role role = 0; role < KEY_COUNT; role++) {
        const bool is_taken = role < KEY_CONVERSATION ? strcmp(name, usual_names[role]) == 0
                                                      : strcmp(loose_spelling(name, room),
                                                               loose_spelling(usual_names[role], other_room)) == 0;
        named = strcmp(role_name, usual_names[role]) == 0 ? role : named;
        if (is_taken && !keys->is_given[role])
            keys->names[role] = keys->loose[role] = NULL;
    }
    if (named == KEY_COUNT)
        return REFUSE(host,
                      "\"keys\" has \"%s\", but takes only text, text_pair, label, prompt, completion, messages, "
                      "tools, system, history, instruction, input, context, output, anchor, positive, "
                      "negative, chosen and rejected",
                      role_name);
    keys->is_given[named] = *name;
    keys->names[named] = *name ? name : NULL;
    keys->loose[named] = *name ? name : keys->loose[named];
    return SNUG_OK;
}

snug_status keys_read(ledger *memory, key_names *out_keys)
{
    const snug_attr *option = snug_attr_get(memory->host->options, "keys"), *given = option->data;
    char room[MAX_NAME_BYTES];
    *out_keys = (key_names){0};
    memcpy(out_keys->names, usual_names, sizeof usual_names);
    memcpy(out_keys->loose, usual_names, sizeof usual_names);
    for (int32_t i = 0; i < option->count; i++)
        TRY(name_role(memory->host, given[i].name, given[i].data, out_keys));
    for (const char **name = out_keys->loose; name < out_keys->loose + KEY_COUNT; name++)
        if (*name && strcmp(loose_spelling(*name, room), *name) != 0 && !(*name = ledger_format(memory, "%s", room)))
            return SNUG_OUT_OF_MEMORY;
    return SNUG_OK;
}

key_role role_of_key(const key_names *keys, const char *key)
{
    char room[MAX_NAME_BYTES];
    for (key_role role = 0; role < KEY_COUNT; role++)
        if (keys->names[role] && strcmp(key, keys->names[role]) == 0)
            return role;
    const char *loose = loose_spelling(key, room);
    key_role found = KEY_COUNT;
    for (key_role role = 0; role < KEY_COUNT; role++)
        if (keys->loose[role] && strcmp(loose, keys->loose[role]) == 0 && (found == KEY_COUNT || keys->is_given[role]))
            found = role;
    return found;
}

bool is_filled(const json_t *value)
{
    if (!json_is_string(value))
        return json_is_array(value) ? json_array_size(value) > 0 : value && !json_is_null(value);
    const span text = without_spaces(span_of_json(value));
    return text.length && !span_equals(text, span_of("[]"));
}

snug_status keys_respell(const key_names *keys, json_t *example, faults *bad)
{
    const char *others[KEY_COUNT] = {0}, *key;
    json_t *value;
    json_object_foreach (example, key, value) {
        const key_role role = role_of_key(keys, key);
        if (role == KEY_COUNT || !keys->names[role] || strcmp(key, keys->names[role]) == 0 ||
            is_filled(json_object_get(example, keys->names[role])))
            continue;
        if (!is_filled(json_object_get(example, others[role])))
            others[role] = key;
        else if (is_filled(value))
            return fault(bad, "it has both \"%s\" and \"%s\"; rename one", others[role], key);
    }
    for (key_role role = 0; role < KEY_COUNT; role++) {
        if (!others[role])
            continue;
        TRY(check_json(bad->host,
                       !json_object_set(example, keys->names[role], json_object_get(example, others[role]))));
        json_object_del(example, others[role]);
    }
    return SNUG_OK;
}

key_role key_choose(const key_names *keys, const json_t *example, key_set roles)
{
    key_role chosen = KEY_COUNT;
    for (int32_t role = 0, best = 0; role < KEY_COUNT; role++) {
        if (!(roles & KEY_BIT(role)))
            continue;
        const json_t *value = key_get(keys, example, (key_role)role);
        const int32_t rank = keys->is_given[role] ? 3 : is_filled(value) ? 2 : value != NULL;
        chosen = rank > best ? (key_role)role : chosen;
        best = rank > best ? rank : best;
    }
    return chosen;
}

snug_status spell_number(json_t *object, const char *key, faults *bad)
{
    const json_t *number = json_object_get(object, key);
    char digits[40] = "";
    if (!json_is_number(number))
        return SNUG_OK;
    /* A double keeps any 15 digits, so a number that they give back was written with them. */
    json_dumpb(number, digits, sizeof digits - 1, JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    json_t *again = json_loads(digits, JSON_DECODE_ANY, NULL);
    const bool is_exact = json_equal(number, again) && !strchr(digits, 'e');
    json_decref(again);
    if (!is_exact)
        return fault(bad, "\"%s\" is a number that may have been written in several ways; put it in quotes", key);
    return check_json(bad->host, !json_object_set_new(object, key, json_string(digits)));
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
    if (role == KEY_TEXT && !keys->is_given[role] && !keys->is_given[KEY_LABEL] && !key_get(keys, example, KEY_LABEL))
        return fault(bad,
                     "it has no \"text\", \"messages\", \"instruction\" or \"prompt\" among its keys (%s); name them "
                     "in \"keys\": {\"messages\": ...} for a list of turns, {\"instruction\": ..., \"output\": ...} "
                     "for a question and its answer, or {\"text\": ...} for one text",
                     found);
    return fault(bad, "it has no \"%s\" among its keys (%s); to use another, set \"keys\": {\"%s\": ...}",
                 keys->names[role] ? keys->names[role] : usual_names[role], found, usual_names[role]);
}

snug_status key_require_text(const key_names *keys, json_t *example, key_role role, faults *bad, span *out_text)
{
    json_t *value;
    if (role != KEY_TEXT && role != KEY_TEXT_PAIR)
        TRY(spell_number(example, keys->names[role], bad));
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
