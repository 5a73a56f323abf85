/* Values as text: Python's str, repr and json.dumps. */
#ifndef JINJA_PRINT_H
#define JINJA_PRINT_H

#include "value.h"

void write_value(machine *vm, value x);
span text_of(machine *vm, value x);
/* Takes the arguments of transformers' filter `tojson`. */
value to_json(machine *vm, value x, const arguments *given);

#endif
