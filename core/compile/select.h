/* Kernel selection, node by node in order, so that layouts propagate. Views become offsets and strides, and the
 * copies and casts that a kernel needs become tasks of their own. */
#pragma once

#include "compile/operands.h"

/* `layout` is NULL, or for a copy the strides that its output must get. */
snug_status lower_node(lowering *lowering, const snug_node *node, const snug_tensor *layout);
/* Makes `*id` a value with the same contents, in the type and strides of `wanted`. */
snug_status conform(lowering *lowering, snug_value *id, const snug_tensor *wanted);
snug_status add_copy(lowering *lowering, snug_value id, const snug_tensor *layout, snug_value *out_copy);
