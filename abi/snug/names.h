/* Inline helpers for names as a manifest gives them, and for types in messages. */
#ifndef SNUG_NAMES_H
#define SNUG_NAMES_H

#include "base.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* `names` is like "a|b|c", or NULL. */
static inline bool snug_is_one_of(const char *name, const char *names)
{
    for (size_t length; names && *names; names += length + (names[length] == '|'))
        if ((length = strcspn(names, "|")) == strlen(name) && strncmp(name, names, length) == 0)
            return true;
    return false;
}

/* Whether one pattern, less any leading `!`, covers the whole name. */
static inline bool snug_pattern_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern + (pattern[0] == '!'), name, 0) == 0;
}

/* Whether a list of patterns selects the name: the last that matches decides, and `!` excludes. */
static inline bool snug_patterns_select(const snug_attr *patterns, const char *name)
{
    const char *const *items = (const char *const *)patterns->data;
    for (int32_t i = patterns->count - 1; i >= 0; i--)
        if (snug_pattern_matches(items[i], name))
            return items[i][0] != '!';
    return false;
}

/* Of a SNUG_ATTR_*, as in "expected a number". */
static inline const char *snug_attr_type_name(int32_t type)
{
    static const char *const names[] = {"a known type",      "true or false",     "a whole number",
                                        "a number",          "a string",          "a list of whole numbers",
                                        "a list of numbers", "a list of strings", "an object"};
    return names[type > 0 && type <= SNUG_ATTR_MAP ? type : 0];
}

typedef struct snug_type_text {
    char text[256];
} snug_type_text;

/* Such as "float32[any, 3]". Use `.text` within the expression that made it. */
static inline snug_type_text snug_show_type(const snug_type *type)
{
    snug_type_text out;
    size_t used = (size_t)snprintf(out.text, sizeof out.text, "%s[", snug_dtype_name(type->dtype));
    for (int32_t axis = 0; axis < type->rank && axis < SNUG_MAX_RANK; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used,
                                 type->shape[axis] < 0 ? "%sany" : "%s%" PRId64, axis ? ", " : "", type->shape[axis]);
    snprintf(out.text + used, sizeof out.text - used, "]");
    return out;
}

#endif
