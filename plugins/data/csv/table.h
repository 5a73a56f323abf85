/* A CSV file as rows of numbers: only the wanted columns, field after field. */
#ifndef CSV_TABLE_H
#define CSV_TABLE_H

#include "data/shared/classes.h"
#include "data/shared/fields.h"
#include "data/shared/records.h"

#include <locale.h>

#define MAX_COLUMNS 100000

/* A run of a row's values that goes to one of the model's inputs, or to the loss. */
typedef struct table_field {
    const char *name;
    const char *const *wanted; /* column names and patterns */
    int32_t wanted_count;
    int32_t first, count;
    bool is_label;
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
    int64_t first_line; /* of the data */
    buffer columns;     /* int32_t: for each value of a row, its cell */
    int32_t width;      /* values in a row */

    decimal_marks marks;
    class_set classes;
    int32_t label_value; /* which value is a lone label, and so may be a word; or -1 */
    bool has_words;
} table;

/* header.c: finds the separator and the header, and resolves each field's columns. */
snug_status table_find_header(table *sheet);
/* Whether two column names are equal but for case, and for how words are parted. */
bool names_are_alike(const char *a, const char *b);

/* rows.c: looks over the rows, or a pipe's first rows, to learn the decimal mark and whether labels are words. */
snug_status table_survey(table *sheet);
snug_status table_rewind(table *sheet);
/* Gives the next good row, with its label as a mark for classes_label, and its line in `bad.line`. */
snug_status table_next_row(table *sheet, double *out_values, bool *out_found);

/* How many rows of a pipe are looked at before it is read, when that is needed. */
#define PIPE_SURVEY_ROWS 1000

static inline bool table_is_pipe(const table *sheet)
{
    return sheet->records.lines.file.is_pipe;
}

static inline int32_t table_column(const table *sheet, int32_t value)
{
    return ((const int32_t *)sheet->columns.data)[value];
}

#endif
