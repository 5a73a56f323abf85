/* Constant folding: runs nodes on the host, with the kernels that are the oracle. */
#pragma once

#include "graph/graph.h"

/* Turns the outputs of a node that is being added into constants, if they are small and its inputs are known. */
bool fold_if_small(graph *graph, const snug_node *node);
/* The contents of a value that depends on constants alone, else NULL. */
const void *fold_value(graph *graph, snug_value id);
