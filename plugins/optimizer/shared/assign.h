#ifndef OPTIMIZER_SHARED_ASSIGN_H
#define OPTIMIZER_SHARED_ASSIGN_H

#include <snug/optimizer.h>

/* Gives the states a node's outputs in turn, up to the first that is left out. */
static inline void assign_outputs(snug_graph *graph, snug_values states, snug_value first_output)
{
    for (int32_t i = 0; i < states.count && first_output && states.items[i]; i++)
        graph->assign(graph, states.items[i], first_output + i);
}

#endif
