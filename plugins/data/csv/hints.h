/* What a column's name says of numbers that could be read in two ways. */
#ifndef CSV_HINTS_H
#define CSV_HINTS_H

#include <snug/base.h>

/* Such as "id", "PassengerId", "order_no" or pandas' "Unnamed: 0". */
bool is_named_like_identifier(const char *name);
/* Such as "date", "OrderDate" or "month". */
bool is_named_like_date(const char *name);

#endif
