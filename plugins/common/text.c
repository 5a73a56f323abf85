#include "common/text.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

type_text describe_type(const snug_type *type)
{
    type_text out;
    size_t used = (size_t)snprintf(out.text, sizeof out.text, "%s[", snug_dtype_name(type->dtype));
    for (int32_t axis = 0; axis < type->rank; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64, axis ? ", " : "",
                                 type->shape[axis]);
    snprintf(out.text + used, sizeof out.text - used, "]");
    return out;
}

bool ends_with(const char *text, const char *end)
{
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

bool is_one_of(const char *name, const char *names)
{
    for (size_t length; *names; names += length + (names[length] == '|'))
        if ((length = strcspn(names, "|")) == strlen(name) && strncmp(name, names, length) == 0)
            return true;
    return false;
}

bool pattern_matches(const char *pattern, const char *name)
{
    return fnmatch(pattern + (pattern[0] == '!'), name, 0) == 0;
}

bool patterns_select(const snug_attr *patterns, const char *name)
{
    const char *const *items = patterns->data;
    for (int32_t i = patterns->count - 1; i >= 0; i--)
        if (pattern_matches(items[i], name))
            return items[i][0] != '!';
    return false;
}
