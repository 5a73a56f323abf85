/* Numbers as people write them: with a decimal point or comma, and with or without marks between thousands. */
#ifndef CSV_NUMBERS_H
#define CSV_NUMBERS_H

#include <locale.h>
#include <snug/base.h>

typedef struct written_number {
    double value;
    char decimal;    /* '.' or ',' if the cell has or implies that decimal mark, and else 0 */
    bool grouped;    /* the other of those two marks stands between thousands */
    bool ambiguous;  /* like 1,234: `value` and `decimal` take the mark as decimal, but it may be between thousands */
    double as_whole; /* if it is */
} written_number;

/* `c_locale` keeps the program's own locale out of it. Returns false unless the cell is a finite number. */
bool parse_number(const char *cell, locale_t c_locale, written_number *out_number);

#endif
