#include "scaler/shared/scale.h"

#define DEFAULT_SCALE 65536

static snug_status check_options(snug_host *host)
{
    if (snug_attr_float(host->options, "scale") > SCALE_CEILING)
        host->log(host, SNUG_LOG_WARNING, "scaler.scale is above 2^100, so unscaling may turn gradients into zeros");
    return SNUG_OK;
}

static snug_value stored_scale(snug_host *host, snug_graph *graph)
{
    const snug_attr *given = snug_attr_get(host->options, "scale");
    return scale_state(graph, given->type ? given->real : DEFAULT_SCALE);
}

static snug_value current_scale(snug_host *host, snug_graph *graph)
{
    const snug_attr *given = snug_attr_get(host->options, "scale");
    return given->type ? emit_scalar(graph, SNUG_F32, given->real) : stored_scale(host, graph);
}

static snug_value adjust(snug_host *host, snug_graph *graph, snug_value finite)
{
    /* A scale that was given replaces one that a swap carried in, so that the next scaler starts from it. */
    if (snug_attr_get(host->options, "scale")->type)
        graph->assign(graph, stored_scale(host, graph), current_scale(host, graph));
    return out_of_patience(host, graph, emit_unary(graph, "not", finite));
}

static const snug_option options[] = {
    SNUG_OPTION("scale", FLOAT, NULL, .help = "the factor; if absent, the scale in use before a swap, or else 65536",
                SCALE_BOUNDS),
    PATIENCE_OPTION("overflows in a row that are skipped; the next one fails the step"),
    {0}};

static const snug_scaler scaler = {sizeof(snug_scaler), current_scale, adjust};

static const snug_entry entry = {.size = sizeof(snug_entry),
                                 .kind = "scaler",
                                 .name = "static",
                                 .summary = "Multiplies the loss by a fixed scale, and skips a step that overflows",
                                 .options = options,
                                 .table = &scaler,
                                 .create = check_options};

SNUG_PLUGIN(&entry)
