/* The header is the first row that has all the wanted columns, and the separator is the one that reveals it. That
 * passes over titles and notes with no guessing. */
#include "table.h"

#include "data/shared/check.h"
#include "data/shared/spelling.h"
#include "data/shared/unicode.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>

enum { MAX_ROWS_ABOVE = 256 };

/* The row that came nearest to being the header, for the message if none is. */
typedef struct nearest_row {
    int64_t score, line;
    const char *missing;
    char cells[240];
} nearest_row;

static char next_letter(const char **name)
{
    while (space_bytes(*name) || **name == '_' || **name == '-')
        *name += snug_max(space_bytes(*name), 1);
    const char letter = **name;
    *name += letter != '\0';
    return letter >= 'A' && letter <= 'Z' ? (char)(letter - 'A' + 'a') : letter;
}

static const char *without_case(const char *name, char room[MAX_NAME_BYTES])
{
    const char *place = name;
    while (*place && (uint8_t)*place < 0x80)
        place++;
    return *place && respell(name, true, room) ? room : name;
}

bool names_are_alike(const char *a, const char *b)
{
    char rooms[2][MAX_NAME_BYTES];
    a = without_case(a, rooms[0]);
    b = without_case(b, rooms[1]);
    a += *a == '#'; /* as numpy.savetxt starts a header */
    b += *b == '#';
    for (;;) {
        const char letter = next_letter(&a);
        if (letter != next_letter(&b))
            return false;
        if (!letter)
            return true;
    }
}

static bool is_pattern(const char *name)
{
    return name[0] == '!' || strchr(name, '*');
}

/* The cell of that very name, or else the one like it; -1 if there is none. `*out_twin` is a second such cell. */
static int32_t find_cell(const table *sheet, const char *name, int32_t *out_twin)
{
    int32_t found = *out_twin = -1;
    for (int exact = 1; exact >= 0 && found < 0; exact--) {
        for (int32_t i = 0; i < sheet->header_count; i++) {
            const char *cell = sheet->header[i];
            if (*cell && (exact ? strcmp(cell, name) == 0 : names_are_alike(cell, name)))
                *(found < 0 ? &found : out_twin) = i;
        }
    }
    return found;
}

static bool has_match(const table *sheet, const char *name)
{
    int32_t twin;
    if (name[0] == '!' || find_cell(sheet, name, &twin) >= 0)
        return true;
    for (int32_t i = 0; i < sheet->header_count && is_pattern(name); i++)
        if (sheet->header_count > 1 && fnmatch(name, sheet->header[i], 0) == 0)
            return true;
    return false;
}

static bool is_header(const table *sheet, int64_t line, nearest_row *nearest)
{
    const char *missing = NULL;
    int64_t found = 0;
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++) {
        for (int32_t i = 0; i < field->wanted_count && (found || !missing || i < 8); i++) {
            if (has_match(sheet, field->wanted[i]))
                found++;
            else if (!missing)
                missing = field->wanted[i];
        }
    }
    const int64_t score = 2 * found + (sheet->header_count > 1);
    if (missing && (!nearest->missing || score > nearest->score)) {
        *nearest = (nearest_row){.score = score, .line = line, .missing = missing};
        for (size_t i = 0, used = 0; i < (size_t)sheet->header_count && used < sizeof nearest->cells; i++)
            used += (size_t)snprintf(nearest->cells + used, sizeof nearest->cells - used, "%s\"%s\"", i ? ", " : "",
                                     sheet->header[i]);
        make_printable(nearest->cells);
    }
    return !missing;
}

/* Copies the current row into `text`, since the header outlives it. */
static snug_status keep_as_header(table *sheet, buffer *text, buffer *cells)
{
    const record_reader *records = &sheet->records;
    text->bytes = 0;
    TRY(buffer_append(sheet->memory, text, records->text.data, records->text.bytes + 1));
    TRY(buffer_reserve(sheet->memory, cells, records->filled * (int64_t)sizeof *sheet->header));
    sheet->header = cells->data;
    sheet->header_count = records->filled;
    for (int32_t i = 0; i < records->filled; i++)
        sheet->header[i] = (char *)text->data + (records_cell(records, i) - (char *)records->text.data);
    return SNUG_OK;
}

typedef struct search {
    const snug_attr *names; /* the option that stands in for a header */
    buffer text, cells;
    nearest_row nearest;
    faults unread; /* of a row that cannot be read, and so may have been the header */
    bool found;
} search;

static snug_status try_separator(table *sheet, char separator, int64_t rows, search *state)
{
    record_reader *records = &sheet->records;
    faults quiet = {.host = sheet->bad.host, .path = sheet->bad.path, .skip = true};
    lines_rewind(&records->lines);
    records->separator = separator;
    bool pending = false; /* a title has spaces too, so a header parted by them needs a row like it */
    for (int64_t row = 0; row < rows + pending && !state->found; row++) {
        const snug_status status = records_next(records, &quiet);
        if (status == SAMPLE_SKIPPED) {
            state->unread = quiet;
            if (state->names->count && sheet->bad.skip)
                continue;
            break;
        }
        if (status != SNUG_OK || records->count == 0) /* quotes may only make sense with another separator */
            return status == UNCLOSED_QUOTE ? SNUG_OK : status;
        if (state->names->count) {
            sheet->first_line = quiet.line;
            state->found = records->filled == state->names->count;
            continue;
        }
        if ((state->found = pending && records->filled == sheet->header_count))
            break;
        sheet->first_line = records->lines.number;
        if (records->filled > MAX_COLUMNS)
            continue;
        TRY(keep_as_header(sheet, &state->text, &state->cells));
        pending = is_header(sheet, quiet.line, &state->nearest);
        state->found = pending && separator != ' ';
    }
    return SNUG_OK;
}

static snug_status search_for_header(table *sheet)
{
    snug_host *host = sheet->bad.host;
    const char *given = snug_attr_string(host->options, "separator");
    search state = {.names = snug_attr_get(host->options, "names")};
    if (given && (strlen(given) != 1 || *given == '"'))
        return REFUSE(host, "\"separator\" must be one character, such as \";\" or \"\\t\"");
    if (state.names->count && state.names->data) {
        sheet->header = (const char **)state.names->data;
        sheet->header_count = state.names->count;
        if (!is_header(sheet, 0, &state.nearest))
            return REFUSE(host, "\"columns\" asks for \"%s\", which is not in \"names\"", state.nearest.missing);
    }
    /* Looking a little further each time keeps a slow pipe from being asked for rows that are not needed. */
    for (int64_t rows = 1; rows <= MAX_ROWS_ABOVE && !state.found; rows *= 2)
        for (const char *separator = given ? given : ",;\t| "; *separator && !state.found; separator++)
            TRY(try_separator(sheet, *separator, rows, &state));
    if (state.found) {
        if (!given && sheet->header_count == 1 && sheet->records.count == 1)
            sheet->records.separator = '\n';
        return SNUG_OK;
    }
    if (state.unread.skipped)
        return REFUSE(host, "%s", state.unread.first);
    if (state.names->count)
        return REFUSE(host, "%s has no row with a cell for each of the %d \"names\"", sheet->bad.path,
                      state.names->count);
    if (!state.nearest.missing)
        return REFUSE(host, "%s has no header: it is empty, or it is not a table in text", sheet->bad.path);
    return REFUSE(host,
                  "%s has no column \"%s\"; line %" PRId64 " has %s. Mend \"columns\", or set \"separator\", or give "
                  "\"names\" if there is no header",
                  sheet->bad.path, state.nearest.missing, state.nearest.line, state.nearest.cells);
}

/* A pattern takes the columns that no field names outright, less those that its own field excludes. */
static bool pattern_takes(const table *sheet, const table_field *field, const char *pattern, int32_t cell)
{
    const char *name = sheet->header[cell];
    if (!*name || fnmatch(pattern, name, 0) != 0)
        return false;
    for (const table_field *other = sheet->fields; other < sheet->fields + sheet->field_count; other++) {
        for (int32_t i = 0; i < other->wanted_count; i++) {
            const char *wanted = other->wanted[i];
            if (wanted[0] == '!' ? other == field && fnmatch(wanted + 1, name, 0) == 0 : names_are_alike(wanted, name))
                return false;
        }
    }
    return true;
}

static snug_status add_column(table *sheet, int32_t cell)
{
    if (sheet->width++ == MAX_COLUMNS)
        return REFUSE(sheet->bad.host, "\"columns\" asks for more than the limit of %d", MAX_COLUMNS);
    return buffer_append(sheet->memory, &sheet->columns, &cell, sizeof cell);
}

static snug_status resolve(table *sheet, table_field *field)
{
    field->first = sheet->width;
    for (int32_t i = 0; i < field->wanted_count; i++) {
        const char *name = field->wanted[i];
        int32_t twin;
        const int32_t cell = find_cell(sheet, name, &twin);
        if (twin >= 0)
            return REFUSE(sheet->bad.host, "%s has \"%s\" as both column %d and column %d; rename one", sheet->bad.path,
                          name, cell + 1, twin + 1);
        if (cell >= 0)
            TRY(add_column(sheet, cell));
        for (int32_t other = 0; cell < 0 && name[0] != '!' && other < sheet->header_count; other++)
            if (pattern_takes(sheet, field, name, other))
                TRY(add_column(sheet, other));
    }
    field->count = sheet->width - field->first;
    if (field->count == 0)
        return REFUSE(sheet->bad.host, "\"columns\" gives \"%s\" no column of %s", field->name, sheet->bad.path);
    if (field->is_label && field->count == 1)
        sheet->label_value = field->first;
    return SNUG_OK;
}

snug_status table_find_header(table *sheet)
{
    TRY(search_for_header(sheet));
    sheet->label_value = -1;
    for (int32_t i = 0; i < sheet->field_count; i++)
        TRY(resolve(sheet, &sheet->fields[i]));
    return SNUG_OK;
}
