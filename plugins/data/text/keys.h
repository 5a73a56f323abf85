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
    KEY_ANCHOR, /* this and the next two are sentence-transformers' */
    KEY_POSITIVE,
    KEY_NEGATIVE,
    KEY_CHOSEN,
    KEY_REJECTED,
    KEY_CONVERSATION, /* from here on, other names for parts of a chat */
    KEY_SYSTEM_PROMPT,
    KEY_QUESTION,
    KEY_QUERY,
    KEY_CONTEXT,
    KEY_RESPONSE,
    KEY_ANSWER,
    KEY_COUNT
} key_role;

typedef uint32_t key_set;
#define KEY_BIT(role) ((key_set)1 << (role))
#define LIST_KEYS (KEY_BIT(KEY_MESSAGES) | KEY_BIT(KEY_CONVERSATIONS) | KEY_BIT(KEY_CONVERSATION))
#define SYSTEM_KEYS (KEY_BIT(KEY_SYSTEM) | KEY_BIT(KEY_SYSTEM_PROMPT))
#define QUESTION_KEYS (KEY_BIT(KEY_INSTRUCTION) | KEY_BIT(KEY_QUESTION) | KEY_BIT(KEY_QUERY) | KEY_BIT(KEY_INPUT))
#define REPLY_KEYS (KEY_BIT(KEY_OUTPUT) | KEY_BIT(KEY_RESPONSE) | KEY_BIT(KEY_ANSWER))
/* What a reply rests on. */
#define PREMISE_KEYS \
    (SYSTEM_KEYS | KEY_BIT(KEY_HISTORY) | KEY_BIT(KEY_INSTRUCTION) | KEY_BIT(KEY_INPUT) | KEY_BIT(KEY_CONTEXT))

typedef struct key_names {
    const char *names[KEY_COUNT]; /* NULL where another role has taken the usual name, or the option drops it */
    const char *loose[KEY_COUNT]; /* as loose_spelling has them */
    bool is_given[KEY_COUNT];
} key_names;

snug_status keys_read(ledger *memory, key_names *out_keys);
const char *usual_name(key_role role);
/* Whatever its case, and however its words are parted. KEY_COUNT if it has none. */
key_role role_of_key(const key_names *keys, const char *key);
/* Respells the example's keys as `names` has them, which the functions below expect. */
snug_status keys_respell(const key_names *keys, json_t *example, faults *bad);
/* The one that the option names, or else the first that is filled, or else present, or else KEY_COUNT. */
key_role key_choose(const key_names *keys, const json_t *example, key_set roles);
/* Whether it is more than null, blanks or an empty list. */
bool is_filled(const json_t *value);
/* If the object has a number there, it becomes its digits. */
snug_status spell_number(json_t *object, const char *key, faults *bad);
/* NULL if it is absent or null. */
json_t *key_get(const key_names *keys, const json_t *example, key_role role);
/* These two report a bad sample if it is absent, or no string. In a chat or a completion, a number is one. */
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
