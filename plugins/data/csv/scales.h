/* The mean and standard deviation of a column, gathered a value at a time. */
#ifndef CSV_SCALES_H
#define CSV_SCALES_H

#include <snug/base.h>

enum { FEW_VALUES = 3 };
enum { MANY_ROWS = 20 }; /* that no measurement counts up in by chance */

/* All zeros is an empty one. */
typedef struct moments {
    int64_t count;
    double mean, squares;
    double values[FEW_VALUES]; /* the first distinct ones */
    int32_t distinct;          /* up to FEW_VALUES + 1 */
    double last;
    bool breaks_count; /* some value is not a whole number above the one before */
} moments;

/* Whether a column's first whole numbers come again, which shows an identifier with no room for all its values. */
typedef struct recurrence {
    double first[MANY_ROWS];
    int32_t count;
    uint32_t recurs;        /* a bit for each of those */
    bool has_other_numbers; /* that are negative, or not whole */
} recurrence;

void recurrence_add(recurrence *column, double value);
/* The share of the first numbers that no other row has. */
double recurrence_unique_share(const recurrence *column);

void moments_add(moments *column, double value);
/* 1 for a column that is constant but for rounding errors, which dividing by their size would blow up. */
double moments_deviation(const moments *column);

#endif
