#include "loss/shared/terms.h"

#include <inttypes.h>

void target_like_output(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type)
{
    (void)host;
    *out_type = *snug_type_of(graph, output);
    out_type->dtype = SNUG_F32;
    if (offered && out_type->rank == 2 && out_type->shape[1] > 1 && snug_type_elements(offered) == out_type->shape[0])
        graph->fail(graph, SNUG_BAD_INPUT,
                    "the model gives %" PRId64 " values for each sample, and the target has one; for classes use "
                    "cross_entropy, and for a number give the model one output",
                    out_type->shape[1]);
}

snug_value difference(snug_host *host, snug_graph *graph, snug_value output, snug_value target,
                      snug_loss_terms *out_terms)
{
    const snug_type *type = snug_type_of(graph, output);
    meter_observe(host, graph, METER_VALUES, snug_type_elements(type) / type->shape[0], output, target, out_terms);
    return emit_binary(graph, "sub", emit_cast(graph, output, SNUG_F32), target);
}

snug_value total(snug_graph *graph, snug_value x)
{
    return emit_reduce(graph, "sum", emit_cast(graph, x, SNUG_F32), UINT32_MAX, false);
}

void count_every_element(snug_graph *graph, snug_value losses, snug_loss_terms *out_terms)
{
    out_terms->sum = total(graph, losses);
    out_terms->count = emit_scalar(graph, SNUG_F32, (double)snug_type_elements(snug_type_of(graph, losses)));
}
