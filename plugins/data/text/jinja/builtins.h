/* What a template can call. In each case the name is the arguments' callee. */
#ifndef JINJA_BUILTINS_H
#define JINJA_BUILTINS_H

#include "value.h"

/* filters.c */
value apply_filter(machine *vm, value x, const arguments *given);

/* functions.c */
bool apply_test(machine *vm, value x, const arguments *given);
bool is_global_function(span name);
value call_function(machine *vm, const arguments *given);
value call_method(machine *vm, value owner, const arguments *given);

#endif
