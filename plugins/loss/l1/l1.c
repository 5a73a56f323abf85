#include "loss/shared/terms.h"

static void emit(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out_terms)
{
    count_every_element(graph, emit_unary(graph, "abs", difference(host, graph, output, target, out_terms)), out_terms);
}

LOSS_PLUGIN("l1", "The mean of the absolute errors", SNUG_LOSS_OF_VALUES, NULL, target_like_output, emit)
