#include "loss/shared/terms.h"

static void emit(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out_terms)
{
    const snug_value error = difference(host, graph, output, target, out_terms);
    count_every_element(graph, emit_binary(graph, "mul", error, error), out_terms);
}

LOSS_PLUGIN("mse", "The mean of the squared errors", SNUG_LOSS_OF_VALUES, NULL, target_like_output, emit)
