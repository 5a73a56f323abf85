/* The mean and standard deviation of a column, gathered a value at a time. */
#ifndef CSV_SCALES_H
#define CSV_SCALES_H

#include <snug/base.h>

enum { FEW_VALUES = 3 };

/* All zeros is an empty one. */
typedef struct moments {
    int64_t count;
    double mean, squares;
    double values[FEW_VALUES]; /* the first distinct ones */
    int32_t distinct;          /* up to FEW_VALUES + 1 */
    double last;
    bool breaks_count; /* some value is not a whole number above the one before */
} moments;

void moments_add(moments *column, double value);
/* 1 for a column that is constant but for rounding errors, which dividing by their size would blow up. */
double moments_deviation(const moments *column);

#endif
