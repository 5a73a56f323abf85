/* The header is the first row that has all the wanted columns, and the separator is the one that reveals it. That
 * passes over titles and notes with no guessing. */
#include "numbers.h"
#include "table.h"

#include "data/shared/check.h"
#include "data/shared/unicode.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAX_ROWS_ABOVE = 256 };

/* The row that came nearest to being the header, for the message if none is. */
typedef struct nearest_row {
    int64_t score, line;
    const char *missing;
    char cells[240];
} nearest_row;

typedef struct search {
    const snug_attr *names; /* the option that stands in for a header */
    buffer text, cells;
    nearest_row nearest;
    faults unread;    /* of a row that cannot be read, and so may have been the header */
    int64_t too_wide; /* the line of a row with too many cells */
    int64_t line;     /* of the header */
    bool found;
} search;

static bool has_match(const table *sheet, const table_field *field, const char *name)
{
    if (index_find(&sheet->index, name).cell >= 0 || is_exclusion(field, name))
        return true;
    return is_pattern(field, name) && sheet->header_count > 1 && index_match(&sheet->index, name, NULL);
}

static bool is_header(const table *sheet, int64_t line, nearest_row *nearest)
{
    const char *missing = NULL;
    int64_t found = 0;
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++) {
        for (int32_t i = 0; i < field->wanted_count && (found || !missing || i < 8); i++) {
            if (has_match(sheet, field, field->wanted[i]))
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
    return index_set_cells(&sheet->index, sheet->header, sheet->header_count);
}

static int32_t count_numbers(const table *sheet)
{
    int32_t count = 0;
    for (int32_t i = 0; i < sheet->records.filled; i++)
        count += parse_number(records_cell(&sheet->records, i), sheet->c_locale, &(written_number){0});
    return count;
}

/* A spreadsheet pads a title with empty cells. */
static bool fits_names(const table *sheet)
{
    const record_reader *records = &sheet->records;
    const bool is_title = records->filled == 1 && sheet->header_count > 1 && count_numbers(sheet) == 0;
    return records->filled <= sheet->header_count && records->count >= sheet->header_count && !is_title;
}

static snug_status try_separator(table *sheet, char separator, int64_t rows, search *state)
{
    record_reader *records = &sheet->records;
    faults quiet = {.host = sheet->bad.host, .path = sheet->bad.path, .skip = true};
    lines_rewind(&records->lines);
    records->separator = separator;
    sheet->first_line = 0;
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
        if (state->names->count) { /* a row that is mostly numbers is data, even if it has the wrong length */
            state->found = fits_names(sheet);
            if (!sheet->first_line && (state->found || 2 * count_numbers(sheet) > records->filled))
                sheet->first_line = quiet.line;
            continue;
        }
        if ((state->found = pending && records->filled == sheet->header_count))
            break;
        if (records->filled > MAX_COLUMNS) {
            state->too_wide = quiet.line;
            break;
        }
        sheet->first_line = records->lines.number;
        state->line = quiet.line;
        TRY(keep_as_header(sheet, &state->text, &state->cells));
        pending = is_header(sheet, quiet.line, &state->nearest);
        state->found = pending && separator != ' ';
    }
    return SNUG_OK;
}

static snug_status explain_failure(const table *sheet, const search *state)
{
    snug_host *host = sheet->bad.host;
    if (state->unread.skipped)
        return REFUSE(host, "%s", state->unread.first);
    if (state->too_wide)
        return REFUSE(host, "%s line %" PRId64 " has more than the limit of %d columns", sheet->bad.path,
                      state->too_wide, MAX_COLUMNS);
    if (state->names->count)
        return REFUSE(host, "%s has no row with a cell for each of the %d \"names\"", sheet->bad.path,
                      state->names->count);
    if (!state->nearest.missing)
        return REFUSE(host, "%s has no header: it is empty, or it is not a table in text", sheet->bad.path);
    return REFUSE(host,
                  "%s has no column \"%s\"; line %" PRId64 " has %s. Mend \"columns\", or set \"separator\", or give "
                  "\"names\" if there is no header",
                  sheet->bad.path, state->nearest.missing, state->nearest.line, state->nearest.cells);
}

/* A number that "columns" names, or that counts the columns as pandas does, is a name. */
static bool has_stray_numbers(const table *sheet)
{
    bool counts_columns = sheet->header_count > 2;
    for (int32_t i = 0; i < sheet->header_count; i++) {
        const char *cell = sheet->header[i];
        written_number number;
        if (names_find(&sheet->index.claimed, cell, (int64_t)strlen(cell)) >= 0)
            return false;
        counts_columns &=
            !*cell || (parse_number(cell, sheet->c_locale, &number) && number.value == i - !**sheet->header);
    }
    return !counts_columns;
}

/* A row of samples must be taken neither for a title nor for the header. It may have one word, its label. */
static snug_status refuse_lost_samples(table *sheet, int64_t header_line)
{
    record_reader *records = &sheet->records;
    faults quiet = {.host = sheet->bad.host, .path = sheet->bad.path, .skip = true};
    lines_rewind(&records->lines);
    while (records->lines.number <= header_line) {
        TRY(records_next(records, &quiet));
        const int32_t numbers = count_numbers(sheet), words = records->filled - numbers;
        const bool like_sample = records->count >= sheet->header_count && records->filled <= sheet->header_count &&
                                 words <= 1 && numbers > words;
        if (records->count == 0)
            break;
        if (like_sample && quiet.line < header_line)
            return REFUSE(quiet.host,
                          "%s line %" PRId64 " looks like a sample, but lies above the header on line %" PRId64
                          "; move or remove it, or give \"names\" if there is no header",
                          quiet.path, quiet.line, header_line);
        if (like_sample && has_stray_numbers(sheet))
            return REFUSE(quiet.host,
                          "%s line %" PRId64 " looks like a sample and not a header; give \"names\" if there is no "
                          "header, or else name one of its columns in \"columns\"",
                          quiet.path, quiet.line);
    }
    return SNUG_OK;
}

snug_status table_find_header(table *sheet)
{
    snug_host *host = sheet->bad.host;
    const char *given = snug_attr_string(host->options, "separator");
    search state = {.names = snug_attr_get(host->options, "names")};
    if (given && (strlen(given) != 1 || *given == '"'))
        return REFUSE(host, "\"separator\" must be one character, such as \";\" or \"\\t\"");
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++)
        for (int32_t i = 0; i < field->wanted_count; i++)
            TRY(index_claim(&sheet->index, field->wanted[i] + is_exclusion(field, field->wanted[i])));
    if (state.names->count && state.names->data) {
        sheet->header = (const char **)state.names->data;
        sheet->header_count = state.names->count;
        TRY(index_set_cells(&sheet->index, sheet->header, sheet->header_count));
        if (!is_header(sheet, 0, &state.nearest))
            return REFUSE(host, "\"columns\" asks for \"%s\", which is not in \"names\"", state.nearest.missing);
    }
    /* Looking a little further each time keeps a slow pipe from being asked for rows that are not needed. */
    for (int64_t rows = 1; rows <= MAX_ROWS_ABOVE && !state.found; rows *= 2)
        for (const char *separator = given ? given : ",;\t| "; *separator && !state.found; separator++)
            TRY(try_separator(sheet, *separator, rows, &state));
    if (!state.found)
        return explain_failure(sheet, &state);
    const bool has_one_column = sheet->header_count == 1 && sheet->records.count == 1;
    TRY(refuse_lost_samples(sheet, state.line));
    if (!given && has_one_column)
        sheet->records.separator = '\n';
    return SNUG_OK;
}
