#include "loss/shared/terms.h"

/* The axes after the sample's, less those of length 1. */
static snug_type squeezed_sample(const snug_type *type)
{
    snug_type result = {0};
    for (int32_t axis = 1; axis < type->rank; axis++)
        if (type->shape[axis] != 1)
            result.shape[result.rank++] = type->shape[axis];
    return result;
}

void accept_unit_axes(const snug_type *offered, snug_type *wanted)
{
    if (!offered || offered->rank == 0 || wanted->rank == 0)
        return;
    const snug_type given = squeezed_sample(offered), needed = squeezed_sample(wanted);
    if (!snug_type_same_shape(&given, &needed))
        return;
    snug_type accepted = *offered;
    accepted.dtype = wanted->dtype;
    accepted.shape[0] = wanted->shape[0];
    *wanted = accepted;
}

void target_like_output(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type)
{
    (void)host;
    *out_type = *snug_type_of(graph, output);
    out_type->dtype = SNUG_F32;
    accept_unit_axes(offered, out_type);
}

snug_value reshape_like(snug_graph *graph, snug_value x, snug_value model)
{
    const snug_type *type = snug_type_of(graph, model);
    return emit_reshape(graph, x, type->shape, type->rank);
}

snug_value difference(snug_graph *graph, snug_value output, snug_value target)
{
    const snug_value wide = emit_cast(graph, output, SNUG_F32);
    return emit_binary(graph, "sub", wide, reshape_like(graph, target, output));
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
