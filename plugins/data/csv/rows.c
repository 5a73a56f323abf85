/* From cells to numbers. A cell that could be read in two ways is refused unless the file or the manifest decides. */
#include "numbers.h"
#include "table.h"

#include "data/shared/check.h"

#include <inttypes.h>
#include <math.h>
#include <strings.h>

snug_status table_rewind(table *sheet)
{
    line_reader *lines = &sheet->records.lines;
    text_line line = {.text = ""};
    sums_restart(&sheet->sums);
    for (lines_rewind(lines); line.text && lines->number < sheet->first_line;)
        TRY(lines_next(lines, &line));
    return SNUG_OK;
}

/* Where the columns are named by numbers, a row like the header is a sample. */
static bool repeats_header(const table *sheet)
{
    for (int32_t i = 0; i < sheet->header_count; i++)
        if (strcmp(records_cell(&sheet->records, i), sheet->header[i]) != 0)
            return false;
    for (int32_t value = 0; value < sheet->width; value++)
        if (!parse_number(sheet->header[table_column(sheet, value)], sheet->c_locale, &(written_number){0}))
            return true;
    return false;
}

/* A row that starts with # is a sample if it is full, or if that is an id such as #12. */
static bool is_comment(const table *sheet)
{
    const record_reader *records = &sheet->records;
    const char *first = records_cell(records, 0);
    return *first == '#' && !(first[1] >= '0' && first[1] <= '9') && sheet->header_count > 1 &&
           (records->count < sheet->header_count || records->filled == 1);
}

/* Passes over comments, and over the headers of files that were joined end to end. */
static snug_status next_record(table *sheet, faults *bad)
{
    const record_reader *records = &sheet->records;
    do
        TRY(records_next(&sheet->records, bad));
    while (records->count && (repeats_header(sheet) || is_comment(sheet)));
    if (records->count && (records->filled > sheet->header_count || records->count < sheet->header_count))
        return fault(bad, "the row has %d cells, but the header has %d%s",
                     (int)snug_max(records->filled, snug_min(records->count, sheet->header_count)), sheet->header_count,
                     records->filled > sheet->header_count && records->separator == ','
                         ? "; a cell that holds a comma, such as 1,234 or 0,5, needs quotes"
                         : "");
    return SNUG_OK;
}

static void note_mark(decimal_marks *marks, const written_number *number, int64_t line)
{
    marks->doubtful |= number->ambiguous;
    if (!number->decimal || number->ambiguous)
        return;
    const int which = number->decimal == ',';
    if (marks->votes[which]++ == 0)
        marks->lines[which] = line;
    marks->grouped |= number->grouped;
}

static void choose_mark(decimal_marks *marks)
{
    if (!marks->chosen && (marks->votes[0] || marks->votes[1]))
        marks->chosen = marks->votes[1] > marks->votes[0] ? ',' : '.';
}

static const char *cell_of(const table *sheet, int32_t value)
{
    return records_cell(&sheet->records, table_column(sheet, value));
}

static bool is_boolean(const char *cell)
{
    return strcasecmp(cell, "true") == 0 || strcasecmp(cell, "false") == 0;
}

static bool lacks_target(const table *sheet)
{
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++)
        for (int32_t i = 0; field->is_label && !classes_are_listed(&sheet->classes) && i < field->count; i++)
            if (sheet->records.count && is_gap(cell_of(sheet, field->first + i)))
                return true;
    return false;
}

/* Passes over bad rows, which are reported when they are read. */
static snug_status survey_next(table *sheet, bool *out_found)
{
    faults quiet = {.host = sheet->bad.host, .path = sheet->bad.path, .skip = true};
    snug_status status;
    do
        status = next_record(sheet, &quiet);
    while (status == SAMPLE_SKIPPED || (status == SNUG_OK && lacks_target(sheet)));
    sheet->bad.line = quiet.line;
    *out_found = status == SNUG_OK && sheet->records.count > 0;
    return status == UNCLOSED_QUOTE ? SNUG_OK : status;
}

/* Returns whether the row has only numbers where the survey decides. */
static bool count_cells(table *sheet, int64_t *words_over_numbers)
{
    bool is_plain = true;
    for (int32_t value = 0; value < sheet->width; value++) {
        reading *column = &sheet->readings[value];
        const char *cell = cell_of(sheet, value);
        written_number number;
        const bool is_number = parse_number(cell, sheet->c_locale, &number);
        if (is_number && !column->is_listed && column->kind != COLUMN_CATEGORY)
            note_mark(&sheet->marks, &number, sheet->bad.line);
        if (value == sheet->label_value && *cell)
            *words_over_numbers += is_number ? -1 : 1;
        if (is_number || is_boolean(cell))
            reading_count_number(column, cell);
        else if (is_gap(cell))
            column->counts.gaps++;
        else if (column->is_open || column->kind == COLUMN_DATE)
            reading_count_word(column, cell);
        is_plain &= !column->is_open || (column->counts.numbers > column->counts.packed + column->counts.short_packed &&
                                         !column->is_listed && !column->counts.gaps);
    }
    return is_plain;
}

static snug_status choose_readings(table *sheet, int64_t rows)
{
    const char *order = snug_attr_string(sheet->bad.host->options, "date_order");
    bool found = false;
    for (reading *column = sheet->readings; column < sheet->readings + sheet->width; column++) {
        const char *name = sheet->header[table_column(sheet, (int32_t)(column - sheet->readings))];
        TRY(reading_choose_kind(sheet->memory, column, name));
        found |= column->lacks_categories;
        if (order && column->kind == COLUMN_DATE)
            column->order = strcmp(order, "dmy") == 0 ? DAY_FIRST : MONTH_FIRST;
    }
    TRY(table_rewind(sheet));
    for (int64_t row = 0; found && row < rows; row++) {
        TRY(survey_next(sheet, &found));
        for (int32_t value = 0; found && value < sheet->width; value++)
            if (sheet->readings[value].lacks_categories)
                TRY(reading_add_category(sheet->memory, &sheet->readings[value], cell_of(sheet, value)));
    }
    for (int32_t value = 0; value < sheet->width; value++)
        if (sheet->readings[value].is_open)
            TRY(reading_settle(sheet->memory, &sheet->readings[value], sheet->bad.path,
                               sheet->header[table_column(sheet, value)]));
    return SNUG_OK;
}

snug_status table_survey(table *sheet)
{
    const char *given = snug_attr_string(sheet->bad.host->options, "decimal");
    decimal_marks *marks = &sheet->marks;
    int64_t words_over_numbers = 0, rows = 0;
    TRY(sums_create(sheet->memory, sheet->width, &sheet->sums));
    if (!(sheet->summands = ledger_allocate(sheet->memory, sheet->width * (int64_t)sizeof(double))))
        return SNUG_OUT_OF_MEMORY;
    TRY(table_rewind(sheet));
    for (bool knows_enough = false, found; !table_is_pipe(sheet) || (rows < PIPE_SURVEY_ROWS && !knows_enough);
         rows++) {
        TRY(survey_next(sheet, &found));
        if (!found)
            break;
        knows_enough = count_cells(sheet, &words_over_numbers) && !marks->doubtful &&
                       (sheet->label_value < 0 || words_over_numbers != 0);
        for (int32_t value = 0; value < sheet->width; value++) {
            reading *column = &sheet->readings[value];
            if (column->is_open && (column->counts.words || column->is_listed))
                TRY(reading_gather(sheet->memory, column, cell_of(sheet, value)));
        }
    }
    if (given)
        *marks = (decimal_marks){.chosen = *given, .grouped = true};
    choose_mark(marks);
    sheet->has_words = sheet->classes.origin ? sheet->classes.names.count > 0 : words_over_numbers > 0;
    return choose_readings(sheet, rows);
}

static const char *advice_for(const char *cell)
{
    const bool has_digit = strpbrk(cell, "0123456789") != NULL;
    const char *minus = strrchr(cell, '-');
    if (*cell == '#' && cell[1] >= 'A' && cell[1] <= 'Z')
        return "mend the spreadsheet's formula, or write a missing value as NA";
    if (strchr(cell, '%'))
        return "write a percentage as a plain number";
    if (has_digit && minus && !minus[1])
        return "write the minus sign first";
    if (strstr(cell, "\xEF\xBC")) /* how full-width digits start */
        return "write it with the plain digits 0 to 9";
    return has_digit ? "write it with no unit, currency or brackets"
                     : "write a missing value as NA, or list a column of categories in \"categories\"";
}

static snug_status refuse_cell(table *sheet, const char *cell, const char *column)
{
    return fault(&sheet->bad, "column \"%.60s\" has \"%.60s\", which is not a finite number; %s", column, cell,
                 advice_for(cell));
}

static snug_status read_number(table *sheet, const char *cell, const char *column, double *out_value)
{
    decimal_marks *marks = &sheet->marks;
    written_number number;
    if (!parse_number(cell, sheet->c_locale, &number)) {
        *out_value = strcasecmp(cell, "true") == 0;
        return is_boolean(cell) ? SNUG_OK : refuse_cell(sheet, cell, column);
    }
    *out_value = number.value;
    if (!marks->chosen) { /* a pipe may show its mark late */
        note_mark(marks, &number, sheet->bad.line);
        choose_mark(marks);
    }
    if (!number.decimal || number.decimal == marks->chosen ||
        (!marks->chosen && number.decimal == '.' && sheet->records.separator == ','))
        return SNUG_OK;
    if (number.ambiguous && marks->chosen && marks->grouped) {
        *out_value = number.as_whole;
        return SNUG_OK;
    }
    if (number.ambiguous) /* never skipped: it would drop just the large or the exact numbers */
        return REFUSE(sheet->bad.host,
                      "%s line %" PRId64
                      ": column \"%s\" has \"%s\", which is ambiguous: it could be %.0f or %.3f; set "
                      "\"decimal\" to \".\" or \",\" to say which is the decimal mark",
                      sheet->bad.path, sheet->bad.line, column, cell, number.as_whole, number.value);
    const int64_t line = marks->lines[marks->chosen == ','];
    return line ? fault(&sheet->bad,
                        "column \"%.60s\" has \"%.60s\", but the decimal mark on line %" PRId64 " is \"%c\"", column,
                        cell, line, marks->chosen)
                : fault(&sheet->bad, "column \"%.60s\" has \"%.60s\", but \"decimal\" is \"%c\"", column, cell,
                        marks->chosen);
}

static snug_status read_date(table *sheet, const reading *how, const char *cell, const char *column, double *out_value)
{
    written_date date;
    if (!parse_date(cell, &date))
        return fault(&sheet->bad, "column \"%.60s\" has \"%.60s\", which is not a date", column, cell);
    if (!isnan(*out_value = date.days[how->order]))
        return SNUG_OK;
    if (how->order)
        return fault(&sheet->bad, "column \"%.60s\" has \"%.60s\", but its dates have the %s first", column, cell,
                     how->order == DAY_FIRST ? "day" : "month");
    return REFUSE(sheet->bad.host,
                  "%s line %" PRId64 ": column \"%s\" has \"%s\", which is ambiguous; set \"date_order\" to \"dmy\" "
                  "or \"mdy\" to say whether the day or the month comes first",
                  sheet->bad.path, sheet->bad.line, column, cell);
}

static snug_status read_gap(table *sheet, reading *how, const char *cell, const char *column, double *out_value)
{
    *out_value = NAN;
    how->unknown += !how->has_flag;
    /* The survey passed over a row with no target, which is the fault to name. */
    if (how->has_flag || isfinite(how->fill) || (how->is_open && lacks_target(sheet)))
        return SNUG_OK;
    const char *cause = how->is_narrow ? ", and the model has no input to flag that; leave its width to the data" : "";
    return *cell ? fault(&sheet->bad, "column \"%.60s\" has \"%s\" for a missing value%s", column, cell, cause)
                 : fault(&sheet->bad, "column \"%.60s\" is empty%s", column, cause);
}

static snug_status read_cell(table *sheet, int32_t value, double *out_value)
{
    reading *how = &sheet->readings[value];
    const char *cell = cell_of(sheet, value), *column = sheet->header[table_column(sheet, value)];
    if (how->kind == COLUMN_CATEGORY) {
        *out_value = reading_key(how, cell);
        how->unknown += !how->is_open && reading_category(how, *out_value) < 0;
        return SNUG_OK;
    }
    if (is_gap(cell))
        return read_gap(sheet, how, cell, column, out_value);
    const bool fills = sheet->fills_bad_cells && isfinite(how->fill);
    sheet->bad.skip |= fills;
    const snug_status status = how->kind == COLUMN_DATE ? read_date(sheet, how, cell, column, out_value)
                                                        : read_number(sheet, cell, column, out_value);
    if (!fills)
        return status;
    sheet->bad.skip = false;
    sheet->bad.skipped = 0;
    return status == SAMPLE_SKIPPED ? read_gap(sheet, how, cell, column, out_value) : status;
}

static snug_status read_label(table *sheet, const char *cell, const char *column, double *out_mark)
{
    written_number number;
    if (!classes_are_listed(&sheet->classes)) {
        if (is_gap(cell))
            return fault(&sheet->bad, "column \"%.60s\" has no label%s%s", column,
                         *cell ? ", unless \"classes\" lists " : "", cell);
        if (parse_number(cell, sheet->c_locale, &number))
            return fault(&sheet->bad,
                         "column \"%.60s\" has the number %.60s among words; if it is a name, list all in \"classes\"",
                         column, cell);
    }
    return classes_are_listed(&sheet->classes) ? classes_mark_text(&sheet->classes, cell, &sheet->bad, out_mark)
                                               : classes_mark_name(&sheet->classes, cell, &sheet->bad, out_mark);
}

static snug_status read_row(table *sheet, double *values)
{
    TRY(next_record(sheet, &sheet->bad));
    if (sheet->records.count == 0)
        return SNUG_OK;
    const int32_t word = sheet->has_words ? sheet->label_value : -1;
    for (int32_t value = 0; value < sheet->width; value++) {
        values[value] = NAN;
        if (value != word)
            TRY(read_cell(sheet, value, &values[value]));
        sheet->summands[value] = sheet->readings[value].kind == COLUMN_NUMBER ? values[value] : NAN;
    }
    const char *first = records_cell(&sheet->records, 0);
    if ((word < 0 || table_column(sheet, word) != 0) &&
        sums_take_row(&sheet->sums, first, sheet->summands, sheet->bad.skipped))
        return fault(&sheet->bad, "the row starts with \"%s\" and sums up those above, so it is no sample; remove it",
                     first);
    if (word < 0) /* this only counts the classes that the numbers may stand for */
        return sheet->label_value < 0
                   ? SNUG_OK
                   : classes_mark_number(&sheet->classes, values[sheet->label_value], &sheet->bad, &(double){0});
    const int32_t cell = table_column(sheet, word); /* last, so that a bad row adds no class */
    return read_label(sheet, records_cell(&sheet->records, cell), sheet->header[cell], &values[word]);
}

snug_status table_next_row(table *sheet, double *out_values, bool *out_found)
{
    snug_status status;
    do
        status = read_row(sheet, out_values);
    while (status == SAMPLE_SKIPPED);
    *out_found = sheet->records.count > 0;
    return status == UNCLOSED_QUOTE ? refuse_unclosed_quote(&sheet->bad) : status;
}
