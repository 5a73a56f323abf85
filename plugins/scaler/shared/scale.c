#include "scaler/shared/scale.h"

static snug_value scalar_state(snug_graph *graph, const char *name, snug_dtype dtype, double fill)
{
    const snug_state_spec spec = {
        .size = sizeof spec, .role = SNUG_STATE_POLICY, .name = name, .type = {.dtype = dtype}, .fill = fill};
    return graph->state(graph, &spec);
}

snug_value scale_state(snug_graph *graph, double first_value)
{
    return scalar_state(graph, "scaler.scale", SNUG_F32, first_value);
}

snug_value counter_state(snug_graph *graph, const char *name)
{
    return scalar_state(graph, name, SNUG_I64, 0);
}

snug_value out_of_patience(snug_host *host, snug_graph *graph, snug_value stuck)
{
    const snug_value counter = counter_state(graph, "scaler.stuck_steps");
    const snug_value longer = emit_with_scalar(graph, "add", counter, 1);
    const snug_value run = emit_where(graph, stuck, longer, emit_scalar(graph, SNUG_I64, 0));
    graph->assign(graph, counter, run);
    const double patience = (double)snug_attr_int(host->options, "patience");
    return emit_binary(graph, "less", emit_scalar(graph, SNUG_I64, patience), run);
}
