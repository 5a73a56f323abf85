/* Pieces of messages. */
#pragma once

#include "base/context.h"

#include <snug/names.h>

/* Use `.text` within the expression that made it. */
typedef struct short_text {
    char text[256];
} short_text;

short_text format_short(const char *format, ...) SNUG_PRINTF(1);
short_text describe_bytes(int64_t bytes);

/* Names joined by commas, ending in "..." when there are too many to show. */
typedef struct name_list {
    int32_t count;
    size_t length;
    char text[MESSAGE_BYTES / 3];
} name_list;

void name_list_add(name_list *list, const char *format, ...) SNUG_PRINTF(2);

/* Collects the valid names in order to say which was probably meant. */
typedef struct suggestion {
    const char *given;
    int32_t distance;
    short_text nearest;
    name_list valid;
} suggestion;

void suggestion_consider(suggestion *suggestion, const char *name);
/* `names` is like "a|b|c", or NULL. */
void suggestion_consider_all(suggestion *suggestion, const char *names);
/* Such as `did you mean "batch"? Valid: batch, steps`. It lasts as long as the suggestion. */
const char *suggestion_text(suggestion *suggestion);
