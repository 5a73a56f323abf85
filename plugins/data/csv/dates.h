/* Dates and times as people write them: 2024-01-31, 31.01.2024, 1/31/24, 31-Jan-2024, January 31, 2024 or Jan 2024,
 * Jan-24 or 20240131, with or without a time such as 17:05, 5:05:30 PM or T17:05:30.5+01:00; or a time alone. */
#ifndef CSV_DATES_H
#define CSV_DATES_H

#include <snug/base.h>

typedef enum date_order { ORDER_UNKNOWN, DAY_FIRST, MONTH_FIRST, ORDER_COUNT } date_order;

/* A month's name and a short number, which is taken for the year. The month is 0 for any other date. */
typedef struct short_year {
    int month, number;
    bool has_one_digit; /* so it is a day, and no date */
    bool is_usual;      /* Mar-23 or Mar '23 */
} short_year;

/* Days since 1970 began, in UTC if the cell names a zone, under each order; NaN where that gives no date. Under
 * ORDER_UNKNOWN it is NaN unless the spelling leaves no doubt. */
typedef struct written_date {
    double days[ORDER_COUNT];
    short_year short_year;
} written_date;

/* How many digits a cell starts with, if a date with no marks could have as many; else 0. */
int packed_digits(const char *cell);
/* Returns whether it is a date under any order. */
bool parse_date(const char *cell, written_date *out_date);

#endif
