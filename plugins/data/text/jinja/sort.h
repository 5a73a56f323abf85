#ifndef JINJA_SORT_H
#define JINJA_SORT_H

#include "value.h"

/* The places of the keys in sorted order. Equal keys keep their order, also in reverse. */
const int64_t *sorted_order(machine *vm, const list *keys, bool reverses);

#endif
