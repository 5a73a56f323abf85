/* Error propagation and integer arithmetic, for C and C++. */
#ifndef COMMON_UTIL_H
#define COMMON_UTIL_H

#include <snug/util.h>

#define TRY SNUG_TRY

static inline int64_t clamp(int64_t value, int64_t low, int64_t high)
{
    return snug_max(low, snug_min(value, high));
}

/* For a dividend of either sign and a positive divisor. */
static inline int64_t ceil_div(int64_t value, int64_t divisor)
{
    return value > 0 ? (value + divisor - 1) / divisor : value / divisor;
}

static inline int64_t round_up(int64_t value, int64_t unit)
{
    return ceil_div(value, unit) * unit;
}

#endif
