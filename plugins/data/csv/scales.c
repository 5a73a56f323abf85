#include "scales.h"

#include <float.h>
#include <math.h>

/* Welford's method. */
void moments_add(moments *column, double value)
{
    const double step = value - column->mean;
    column->breaks_count = column->breaks_count || value != floor(value) || (column->count && value <= column->last);
    column->last = value;
    column->mean += step / (double)++column->count;
    column->squares += step * (value - column->mean);
    if (column->distinct > FEW_VALUES)
        return;
    int32_t place = 0;
    while (place < column->distinct && place < FEW_VALUES && column->values[place] != value)
        place++;
    if (place == column->distinct && column->distinct++ < FEW_VALUES)
        column->values[place] = value;
}

/* Numbers that went through float32 have its larger errors. Precise data, such as times, can vary as little, but has
 * many values or whole ones. */
double moments_deviation(const moments *column)
{
    const double deviation = column->count ? sqrt(column->squares / (double)column->count) : 0;
    bool has_fraction = false;
    for (int32_t i = 0; i < column->distinct && i < FEW_VALUES; i++)
        has_fraction |= column->values[i] != floor(column->values[i]);
    const double error = column->distinct <= FEW_VALUES && has_fraction ? 2 * FLT_EPSILON : 64 * DBL_EPSILON;
    return deviation <= error * fabs(column->mean) ? 1 : deviation;
}

void recurrence_add(recurrence *column, double value)
{
    if (column->has_other_numbers || column->recurs == (1U << MANY_ROWS) - 1)
        return;
    column->has_other_numbers = value < 0 || value != floor(value);
    uint32_t same = 0;
    for (int32_t i = 0; i < column->count; i++)
        same |= (uint32_t)(column->first[i] == value) << i;
    column->recurs |= same;
    if (column->count < MANY_ROWS) {
        column->recurs |= (uint32_t)(same != 0) << column->count;
        column->first[column->count++] = value;
    }
}

double recurrence_unique_share(const recurrence *column)
{
    return column->count ? 1 - (double)__builtin_popcount(column->recurs) / column->count : 0;
}
