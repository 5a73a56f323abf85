/* Tells a spreadsheet's row of totals from a sample that happens to start with such a word: it adds up. */
#ifndef CSV_TOTALS_H
#define CSV_TOTALS_H

#include "data/shared/memory.h"

typedef struct running_sum {
    double all, part; /* since the start, and since the last total */
} running_sum;

typedef struct column_sums {
    running_sum *columns;
    int32_t width;
    int64_t rows, part_rows;
    bool word_is_data; /* a sample has started with such a word */
} column_sums;

snug_status sums_create(ledger *memory, int32_t width, column_sums *out_sums);
void sums_restart(column_sums *sums);
/* Returns whether the row is a total, and else adds it. A value that is no number is NaN. If rows were skipped the sums
 * prove nothing, so the word decides. */
bool sums_take_row(column_sums *sums, const char *first_cell, const double *values, bool rows_were_skipped);

#endif
