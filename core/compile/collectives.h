/* Lowers collectives and the pipeline's pause, which the core itself runs. */
#pragma once

#include "compile/operands.h"

bool is_ordered(const snug_node *node);
/* `ids` stand for the node's inputs, and are dense and row-major. */
snug_status add_ordered_task(lowering *lowering, const snug_node *node, const snug_value *ids);
