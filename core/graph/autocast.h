/* Automatic mixed precision (AMP). */
#pragma once

#include "graph/graph.h"

/* Gives each node the input types that the precision plugin picks, and weights those in which they are held. Roots
 * keep their types. */
snug_status autocast(graph *graph, instance *precision);
