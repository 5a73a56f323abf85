#include "base/text.h"

#include <ctype.h>

short_text format_short(const char *format, ...)
{
    short_text out;
    WITH_ARGUMENTS(vsnprintf(out.text, sizeof out.text, format, arguments));
    return out;
}

short_text describe_bytes(int64_t bytes)
{
    if (bytes < 1 << 20)
        return format_short("%" PRId64 " bytes", bytes);
    return format_short("%" PRId64 " bytes (%.1f MiB)", bytes, (double)bytes / (1 << 20));
}

void name_list_add(name_list *list, const char *format, ...)
{
    char name[512];
    WITH_ARGUMENTS(vsnprintf(name, sizeof name, format, arguments));
    const size_t room = sizeof list->text - list->length;
    const char *comma = list->count++ ? ", " : "";
    if (room > sizeof name + sizeof ", ...")
        list->length += (size_t)snprintf(list->text + list->length, room, "%s%s", comma, name);
    else
        snprintf(list->text + list->length, room, ", ...");
}

static int32_t edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 128 };
    const int32_t columns = (int32_t)strnlen(b, LONGEST);
    int32_t row[LONGEST + 1];
    for (int32_t j = 0; j <= columns; j++)
        row[j] = j;
    for (int32_t i = 0; i < LONGEST && a[i]; i++) {
        int32_t diagonal = row[0]++;
        for (int32_t j = 1; j <= columns; j++) {
            const int32_t changed = diagonal + (tolower((unsigned char)a[i]) != tolower((unsigned char)b[j - 1]));
            diagonal = row[j];
            row[j] = MIN(changed, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[columns];
}

static bool are_initials(const char *initials, const char *words)
{
    for (const char *word = words; word; word = strchr(word, '_') ? strchr(word, '_') + 1 : NULL)
        if (!*word || *initials++ != *word)
            return false;
    return !*initials;
}

void suggestion_consider(suggestion *suggestion, const char *name)
{
    const short_text candidate = format_short("%s", name);
    const char *given = suggestion->given;
    int32_t distance = edit_distance(given, candidate.text);
    /* People write learning_rate for lr, alpha for lora_alpha, and batch_size for batch. */
    const bool abridged = are_initials(candidate.text, given) || (strlen(given) > 3 && strstr(candidate.text, given));
    distance = MIN(distance, abridged ? 2 : strstr(given, candidate.text) ? 3 : distance);
    if (suggestion->valid.count == 0 || distance < suggestion->distance) {
        suggestion->distance = distance;
        suggestion->nearest = candidate;
    }
    name_list_add(&suggestion->valid, "%s", candidate.text);
}

void suggestion_consider_all(suggestion *suggestion, const char *names)
{
    for (int length; names && *names; names += length + (names[length] == '|'))
        suggestion_consider(suggestion, format_short("%.*s", length = (int)strcspn(names, "|"), names).text);
}

const char *suggestion_text(suggestion *suggestion)
{
    const name_list valid = suggestion->valid;
    if (valid.count == 0)
        return "there are none to choose from";
    snprintf(suggestion->valid.text, sizeof valid.text, "did you mean \"%s\"? Valid: %s", suggestion->nearest.text,
             valid.text);
    return suggestion->valid.text;
}
