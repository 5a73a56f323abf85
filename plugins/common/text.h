/* Text for messages, and the patterns that manifests use. */
#ifndef COMMON_TEXT_H
#define COMMON_TEXT_H

#include <snug/base.h>

/* Such as "float32[2, 3]". Use `.text` within the expression that made it. */
typedef struct type_text {
    char text[200];
} type_text;
type_text describe_type(const snug_type *type);

bool ends_with(const char *text, const char *end);
/* `names` is like "a|b|c". */
bool is_one_of(const char *name, const char *names);

/* Whether one pattern, less any leading `!`, covers the whole name. */
bool pattern_matches(const char *pattern, const char *name);
/* Whether a list of strings selects the name: the last pattern that matches decides, and `!` excludes. */
bool patterns_select(const snug_attr *patterns, const char *name);

#endif
