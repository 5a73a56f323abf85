/* Builds the graph of one plan, pass by pass. */
#pragma once

#include "compile/step_graph.h"

/* Release `step->graph.pool` afterwards, even after a failure. A probe stops once it knows `needs`. */
snug_status step_graph_build(step_graph *step, const step_request *request, bool probe);
/* Builds a graph and drops it, for what that settles of the model. With `out_needs` it is a probe. */
snug_status step_graph_dry_run(step_request request, field_need *out_needs);
