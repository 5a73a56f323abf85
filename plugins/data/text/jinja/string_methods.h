/* Python's str. */
#ifndef JINJA_STRING_METHODS_H
#define JINJA_STRING_METHODS_H

#include "value.h"

/* The method is the arguments' callee. */
value call_string_method(machine *vm, span text, const arguments *given);
/* For a method that takes no argument, such as "lower". */
value apply_string_method(machine *vm, span text, const char *name);
value split_lines(machine *vm, span text);
value format_with_percent(machine *vm, span text, const list *items);

#endif
