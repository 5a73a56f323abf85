/* Dead-code elimination and a topological sort, with no recursion that a deep graph could overflow. */
#pragma once

#include "graph/graph.h"

/* Also counts uses afresh, and makes each node's `position` its index. Every pass takes a pruned graph. */
snug_status graph_prune(graph *graph);
