#ifndef COMMON_UNIT_LENGTH_H
#define COMMON_UNIT_LENGTH_H

#include "common/emit.h"

/* Scales each vector along the last axis to a length of 1, as PyTorch's `normalize` does. */
static inline snug_value emit_unit_length(snug_graph *graph, snug_value x)
{
    const uint32_t last_axis = 1U << snug_type_of(graph, x)->rank >> 1;
    const snug_value squares = emit_reduce(graph, "sum", emit_with_scalar(graph, "pow", x, 2), last_axis, true);
    const snug_value length = emit_unary(graph, "sqrt", emit_with_scalar(graph, "maximum", squares, 1e-24));
    return emit_binary(graph, "div", x, length);
}

#endif
