/* A CSV file as rows of numbers: only the wanted columns, field after field. */
#ifndef CSV_TABLE_H
#define CSV_TABLE_H

#include "data/shared/classes.h"
#include "data/shared/columns.h"
#include "data/shared/fields.h"
#include "data/shared/records.h"
#include "readings.h"
#include "totals.h"

#include <locale.h>

#define MAX_COLUMNS 100000

/* A run of a row's values that goes to one of the model's inputs, or to the loss. */
typedef struct table_field {
    const char *name;
    const char *const *wanted; /* column names and patterns */
    const char *const *saved;  /* the columns that the weights were trained on */
    int32_t wanted_count, saved_count;
    int32_t first, count;
    int32_t features; /* that they become */
    bool is_label;
    bool is_as_saved; /* it has those very columns */
} table_field;

/* Where each decimal mark was first seen beyond doubt, as a line number. Index 0 is the point and 1 the comma. */
typedef struct decimal_marks {
    int64_t lines[2], votes[2];
    bool grouped;  /* some number has the other mark between its thousands */
    bool doubtful; /* some number could be read in two ways */
    char chosen;   /* or 0 */
} decimal_marks;

typedef struct table {
    ledger *memory;
    record_reader records;
    faults bad;
    locale_t c_locale;

    table_field fields[MAX_FIELDS];
    int32_t field_count;
    const char **header;
    int32_t header_count;
    header_index index; /* until the columns are chosen */
    int64_t first_line; /* of the data */
    buffer columns;     /* int32_t: for each value of a row, its cell */
    int32_t width;      /* values in a row */

    decimal_marks marks;
    class_set classes;
    int32_t label_value; /* which value is a lone label, and so may be a word; or -1 */
    bool has_words;
    column_sums sums;
    reading *readings; /* of each value */
    double *summands;  /* a row's plain numbers, with NaN for its other values */
    bool fills_bad_cells;
} table;

/* header.c: finds the separator and the header. */
snug_status table_find_header(table *sheet);

/* choice.c: resolves each field's columns. */
snug_status table_choose_columns(table *sheet);
/* Appends the names of the header that are alike, so that none takes another's place in a later file. */
snug_status table_list_lookalikes(const table *sheet, json_t *out_names);

/* rows.c: looks over the rows, or a pipe's first rows, to learn the decimal mark, whether labels are words, and
 * how to read the columns that are open. */
snug_status table_survey(table *sheet);
snug_status table_rewind(table *sheet);
/* Gives the next good row, with its label as a mark for classes_label, and its line in `bad.line`. */
snug_status table_next_row(table *sheet, double *out_values, bool *out_found);

/* How many rows of a pipe are looked at before it is read, when that is needed. */
#define PIPE_SURVEY_ROWS 1000

/* A saved name is never a pattern. */
static inline bool is_pattern(const table_field *field, const char *name)
{
    return field->wanted != field->saved && strchr(name, '*');
}

static inline bool is_exclusion(const table_field *field, const char *name)
{
    return field->wanted != field->saved && name[0] == '!';
}

static inline bool table_is_pipe(const table *sheet)
{
    return sheet->records.lines.file.is_pipe;
}

static inline int32_t table_column(const table *sheet, int32_t value)
{
    return ((const int32_t *)sheet->columns.data)[value];
}

#endif
