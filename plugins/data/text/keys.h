/* The keys of an example, or the columns of a table. Each has a usual name, and the option "keys" may give another. */
#ifndef TEXT_KEYS_H
#define TEXT_KEYS_H

#include "characters.h"
#include "data/shared/faults.h"

#include <jansson.h>

typedef enum key_role {
    KEY_TEXT,
    KEY_TEXT_PAIR,
    KEY_LABEL,
    KEY_PROMPT,
    KEY_COMPLETION,
    KEY_MESSAGES,
    KEY_CONVERSATIONS, /* ShareGPT's name for the messages */
    KEY_TOOLS,
    KEY_SYSTEM,
    KEY_HISTORY, /* this and the next three are Alpaca's */
    KEY_INSTRUCTION,
    KEY_INPUT,
    KEY_OUTPUT,
    KEY_COUNT
} key_role;

typedef struct key_names {
    const char *names[KEY_COUNT]; /* NULL where another role has taken the usual name */
    bool is_given[KEY_COUNT];
} key_names;

snug_status keys_read(snug_host *host, key_names *out_keys);
/* NULL if it is absent or null. */
json_t *key_get(const key_names *keys, const json_t *example, key_role role);
/* These two report a bad sample if it is absent, or no string. */
snug_status key_require(const key_names *keys, json_t *example, key_role role, faults *bad, json_t **out_value);
snug_status key_require_text(const key_names *keys, json_t *example, key_role role, faults *bad, span *out_text);
/* One that the option does not name may be absent, and then has a NULL text. */
snug_status key_optional_text(const key_names *keys, json_t *example, key_role role, faults *bad, span *out_text);

static inline span span_of_json(const json_t *string)
{
    return json_is_string(string) ? (span){json_string_value(string), (int64_t)json_string_length(string)}
                                  : span_of("");
}

/* Parses JSON as samples have it. `*out_value` is NULL, and the reason in `out_error`, if it is not that. */
snug_status parse_sample(snug_host *host, span text, size_t flags, json_t **out_value, json_error_t *out_error);
/* Takes the result of a jansson call that allocates. */
snug_status check_json(snug_host *host, bool succeeded);

#endif
