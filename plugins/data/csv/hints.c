#include "hints.h"

#include "data/shared/columns.h"

#include <snug/names.h>

static bool is_lower(char letter)
{
    return letter >= 'a' && letter <= 'z';
}

static bool is_upper(char letter)
{
    return letter >= 'A' && letter <= 'Z';
}

/* Moves past the next word, which a mark or a capital ends, and returns whether it is one of `words`. */
static bool take_word(const char **text, const char *words)
{
    char word[16] = "";
    const char *at = *text + strspn(*text, "_-. ");
    for (size_t length = 0; *at && !strchr("_-. ", *at) && !(length && is_upper(*at) && is_lower(at[-1])); at++)
        if (length < sizeof word - 1)
            word[length++] = is_upper(*at) ? (char)(*at - 'A' + 'a') : *at;
    *text = at + strspn(at, "_-. ");
    return *word && snug_is_one_of(word, words);
}

bool is_named_like_identifier(const char *name)
{
    char room[MAX_NAME_BYTES];
    const char *rest = name;
    if (strcmp(name, "NO") == 0) /* nitric oxide */
        return false;
    bool found = take_word(&rest, "id");
    const bool starts_with_id = found;
    while (*rest)
        found = take_word(&rest, "id|uid|uuid|guid|key|no|nr|#");
    return found || starts_with_id || !*name ||
           snug_is_one_of(loose_spelling(name, room), "idx|index|row|rowid|rowno|rownumber|no|no.|nr|#|unnamed:0|uid|"
                                                      "uuid|guid|identifier|userid|customerid|serial|serialnumber");
}

bool is_named_like_date(const char *name)
{
    bool found = false;
    while (*name && !found)
        found = take_word(&name, "date|datetime|datekey|dt|day|month|period|dob|ym|ymd|yearmonth|yyyymm|yyyymmdd");
    return found;
}
