/* Runs the passes of rewrite plugins, or the fusion passes of kernel plugins, to a fixed point. */
#pragma once

#include "graph/graph.h"

snug_status run_passes(graph *graph, const instance_list *plugins, bool kernels);
