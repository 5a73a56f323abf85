/* The state of the plugin `csv`. */
#ifndef CSV_CSV_H
#define CSV_CSV_H

#include "data/shared/spool.h"
#include "scales.h"
#include "table.h"

/* A row is its line number and then the table's values, all as doubles. */
typedef struct csv {
    ledger memory;
    table sheet;
    field_list fields;                   /* a role is an index into the table's fields */
    snug_model_input inputs[MAX_FIELDS]; /* the model's for each role, or zeros */
    bool transposed[MAX_FIELDS];
    bool has_windows;
    int64_t window, horizon, span; /* rows of a sample's inputs, from the last to its label, and in all */
    int64_t row_bytes;
    moments *seen;                    /* of each value */
    recurrence *recurrences;          /* likewise, until the start is over; NULL if the weights decide the readings */
    double *mean, *std;               /* by which each is scaled */
    double *target_mean, *target_std; /* also when predicting, where rows have no target */
    int32_t target_count;
    bool derives; /* some scale, fill or category comes from the rows */
    double *rows; /* room for one sample */
    int64_t run;  /* good rows since the last bad one */
    int64_t samples;
    spool parsed, firsts; /* the good rows, and the number of each sample's first row as an int64_t */
} csv;

static inline const table_field *target_field(const table *sheet)
{
    for (const table_field *field = sheet->fields; field < sheet->fields + sheet->field_count; field++)
        if (field->is_label)
            return field;
    return NULL;
}

static inline const json_t *saved_part(const json_t *saved, const char *field, const char *key)
{
    return json_object_get(json_object_get(json_object_get(saved, "fields"), field), key);
}

#endif
