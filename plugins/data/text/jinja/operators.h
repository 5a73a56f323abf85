/* Arithmetic, comparisons, attributes, indexes and slices. */
#ifndef JINJA_OPERATORS_H
#define JINJA_OPERATORS_H

#include "value.h"

/* `sign` is one of + - * / // % ** ~ */
value calculate(machine *vm, span sign, value a, value b);
/* `sign` is one of == != < <= > >= in */
bool holds(machine *vm, span sign, value a, value b);

/* x.name prefers an attribute, and x[key] an item. Each falls back on the other. */
value get_attribute(machine *vm, value x, span name);
value get_item(machine *vm, value x, value key);
/* Only a true attribute. */
value get_own_attribute(machine *vm, value x, span name);
/* The start, the stop and the step, each of which may be none. */
value get_slice(machine *vm, value x, const value bounds[3]);

#endif
