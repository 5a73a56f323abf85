/* Constant folding. */
#pragma once

#include "graph/graph.h"

bool fold_if_small(graph *graph, const snug_node *node);
/* The contents of a value that depends on constants alone, else NULL. */
const void *constant_data(snug_graph *public, snug_value id);
