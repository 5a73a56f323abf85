#include "leftovers.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

enum { MAX_SEARCHES = 32 }; /* so that time does not grow with keys times text */

/* Data sets often repeat a part of the example under another key, or the whole as it is rendered. */
static bool repeats(span text, span kept, bool may_be_whole)
{
    kept = without_spaces(kept);
    return kept.length && (span_find(kept, text, 0) >= 0 || (may_be_whole && span_find(text, kept, 0) >= 0));
}

static bool is_repeated(const sample_texts *sample, span text, key_role role)
{
    const bool may_be_whole = role == KEY_TEXT || role == KEY_PROMPT;
    const size_t count = json_array_size(sample->messages);
    for (size_t i = 0; i < count; i++)
        if (repeats(text, span_of_json(json_object_get(json_array_get(sample->messages, i), "content")),
                    may_be_whole && i + 2 >= count))
            return true;
    return (sample->first.text && repeats(text, sample->first, may_be_whole)) ||
           (sample->second.text && repeats(text, sample->second, may_be_whole));
}

/* What a question is about, in forms that have no one way into a prompt. */
static bool names_material(const char *key)
{
    static const char *const names[] = {"choices",  "options",   "passage", "passages", "paragraph", "contexts",
                                        "document", "documents", "article", "image",    "images"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcasecmp(key, names[i]) == 0)
            return true;
    return false;
}

/* Unlike an id or a tag, it has spaces, or is in a script that may have none. */
static bool is_prose(const json_t *value)
{
    const span text = without_spaces(span_of_json(json_is_array(value) ? json_array_get(value, 0) : value));
    return span_find(text, span_of(" "), 0) >= 0 || count_characters(text) < text.length;
}

static snug_status refuse_leftover(faults *bad, const char *key, key_role role)
{
    if (role == KEY_COUNT)
        return fault(bad,
                     "its \"%s\" would be left out of the sample; write it into the question, or remove the key. One "
                     "string can also be named in \"keys\", as the \"context\" of an instruction",
                     key);
    return fault(bad,
                 "its \"%s\" would be left out of the sample; move that text into the keys that are read, or set "
                 "\"keys\": {\"%s\": \"\"} to do without it",
                 key, usual_name(role));
}

snug_status check_leftovers(const key_names *keys, json_t *example, const sample_texts *sample, faults *bad,
                            bool *has_warned)
{
    char names[200] = "";
    int32_t searches = 0;
    const char *key;
    json_t *value;
    json_object_foreach (example, key, value) {
        const key_role role = role_of_key(keys, key);
        const bool has_role = role < KEY_COUNT, is_essential = has_role ? sample->essential & KEY_BIT(role)
                                                                        : !sample->expects_notes && names_material(key);
        const bool is_used =
            has_role && (!keys->names[role] || (sample->used & KEY_BIT(role) && !strcmp(key, keys->names[role])));
        if (is_used || !is_filled(value) || (*has_warned && !is_essential))
            continue;
        const span text = without_spaces(span_of_json(value));
        if (!has_role && !is_essential && (sample->expects_notes || !is_prose(value)))
            continue;
        if (text.length && searches++ < MAX_SEARCHES && is_repeated(sample, text, role))
            continue;
        if (is_essential)
            return refuse_leftover(bad, key, role);
        const size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s\"%s\"", length ? ", " : "", key);
    }
    if (*names) {
        make_printable(names);
        bad->host->log(bad->host, SNUG_LOG_WARNING,
                       "%s line %" PRId64
                       ": the text in %s is no part of the sample; if it should be, give it a role in \"keys\"",
                       bad->path, bad->line, names);
        *has_warned = true;
    }
    return SNUG_OK;
}
