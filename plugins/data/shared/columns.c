#include "data/shared/columns.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <fnmatch.h>

enum { EXACT, LOOSE };

static bool is_digit(char letter)
{
    return letter >= '0' && letter <= '9';
}

static bool is_ascii(const char *text)
{
    while (*text && (uint8_t)*text < 0x80)
        text++;
    return !*text;
}

/* A minus before a number counts, and so does a gap between two: t-1 is not t1, nor is x1_1 x11. */
const char *loose_spelling(const char *name, char room[MAX_NAME_BYTES])
{
    char folded[MAX_NAME_BYTES], *out = room;
    const char *in = is_ascii(name) || !respell(name, true, folded) ? name : folded;
    if (strlen(in) >= MAX_NAME_BYTES)
        return name;
    for (in += *in == '#'; *in;) { /* numpy.savetxt starts a header with # */
        const char *word = in;
        while (space_bytes(word) || *word == '_' || *word == '-')
            word += snug_max(space_bytes(word), 1);
        if (word > in && is_digit(*word) && (word[-1] == '-' || (out > room && is_digit(out[-1]))))
            *out++ = word[-1] == '-' ? '-' : ' ';
        if (*word)
            *out++ = *word >= 'A' && *word <= 'Z' ? (char)(*word - 'A' + 'a') : *word;
        in = word + (*word != '\0');
    }
    *out = '\0';
    return room;
}

snug_status index_claim(header_index *index, const char *name)
{
    return names_add(index->memory, &index->claimed, name, (int64_t)strlen(name), &(int32_t){0});
}

static snug_status add_spelling(header_index *index, int how, const char *spelling, int32_t cell)
{
    int32_t number;
    if (!*spelling)
        return SNUG_OK;
    TRY(names_add(index->memory, &index->spellings[how], spelling, (int64_t)strlen(spelling), &number));
    if (number == BUFFER_COUNT(index->matches[how], cell_match))
        return buffer_append(index->memory, &index->matches[how], &(cell_match){cell, -1}, sizeof(cell_match));
    ((cell_match *)index->matches[how].data)[number].twin = cell;
    return SNUG_OK;
}

static void forget_cells(header_index *index)
{
    for (int how = EXACT; how <= LOOSE; how++) {
        names_free(index->memory, &index->spellings[how]);
        buffer_free(index->memory, &index->matches[how]);
    }
}

snug_status index_set_cells(header_index *index, const char *const *cells, int32_t count)
{
    char room[MAX_NAME_BYTES];
    forget_cells(index);
    index->cells = cells;
    index->count = count;
    for (int32_t i = 0; i < count; i++) {
        TRY(add_spelling(index, EXACT, cells[i], i));
        if (names_find(&index->claimed, cells[i], (int64_t)strlen(cells[i])) < 0)
            TRY(add_spelling(index, LOOSE, loose_spelling(cells[i], room), i));
    }
    return SNUG_OK;
}

static cell_match find_spelling(const header_index *index, int how, const char *spelling)
{
    const int32_t number = names_find(&index->spellings[how], spelling, (int64_t)strlen(spelling));
    return number >= 0 ? ((const cell_match *)index->matches[how].data)[number] : (cell_match){-1, -1};
}

cell_match index_find_alike(const header_index *index, const char *name)
{
    char room[MAX_NAME_BYTES];
    return find_spelling(index, LOOSE, loose_spelling(name, room));
}

cell_match index_find(const header_index *index, const char *name)
{
    const cell_match exact = find_spelling(index, EXACT, name);
    return exact.cell >= 0 ? exact : index_find_alike(index, name);
}

/* In a loose pattern only * is special, so that "time [s]*" means what it says. */
static const char *loose_pattern(const char *pattern, char room[2 * MAX_NAME_BYTES])
{
    char spelling[MAX_NAME_BYTES], *out = room;
    if (loose_spelling(pattern, spelling) == pattern)
        return pattern;
    for (const char *in = spelling; *in; *out++ = *in++)
        if (strchr("[?\\", *in))
            *out++ = '\\';
    *out = '\0';
    return room;
}

bool index_match(const header_index *index, const char *pattern, bool *out_matches)
{
    char room[MAX_NAME_BYTES], pattern_room[2 * MAX_NAME_BYTES];
    bool any = false;
    for (int how = EXACT; how <= LOOSE && !any; how++) {
        pattern = how == EXACT ? pattern : loose_pattern(pattern, pattern_room);
        for (int32_t i = 0; i < index->count; i++) {
            const char *cell = index->cells[i];
            const bool matches = *cell && fnmatch(pattern, how == EXACT ? cell : loose_spelling(cell, room), 0) == 0;
            if (matches && out_matches)
                out_matches[i] = true;
            any |= matches;
        }
    }
    return any;
}

void index_free(header_index *index)
{
    forget_cells(index);
    names_free(index->memory, &index->claimed);
}
