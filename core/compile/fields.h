/* What a graph needs of a batch's fields: their shapes, and the ranges of those that are indexes. */
#pragma once

#include "compile/step_graph.h"

/* The field in the type that `reader`, such as "the loss", wants. */
snug_value read_field(step_graph *step, int32_t field, const char *name, const snug_type *given,
                      const snug_type *wanted, const char *reader);
void find_index_ranges(step_graph *step);
