/* The sequence of PyTorch's GradScaler, between a floor and a ceiling. */
#include "scaler/shared/scale.h"

static double option(const snug_host *host, const char *name)
{
    return snug_attr_float(host->options, name);
}

static snug_status check_options(snug_host *host)
{
    if (option(host, "growth_factor") <= 1)
        return host->fail(host, SNUG_BAD_INPUT, "scaler.growth_factor must be above 1");
    if (option(host, "backoff_factor") <= 0 || option(host, "backoff_factor") >= 1)
        return host->fail(host, SNUG_BAD_INPUT, "scaler.backoff_factor must be above 0 and below 1");
    if (option(host, "init_scale") < option(host, "min_scale"))
        return host->fail(host, SNUG_BAD_INPUT, "scaler.init_scale is %g, which is below scaler.min_scale, %g",
                          option(host, "init_scale"), option(host, "min_scale"));
    return SNUG_OK;
}

static snug_value at_least_floor(snug_host *host, snug_graph *graph, snug_value scale)
{
    return emit_with_scalar(graph, "maximum", scale, option(host, "min_scale"));
}

/* A scale that a swap carried in may lie below this scaler's floor. */
static snug_value current_scale(snug_host *host, snug_graph *graph)
{
    return at_least_floor(host, graph, scale_state(graph, option(host, "init_scale")));
}

static snug_value adjust(snug_host *host, snug_graph *graph, snug_value finite)
{
    const snug_value scale = current_scale(host, graph), good_steps = counter_state(graph, "scaler.good_steps");
    const snug_value streak = emit_with_scalar(graph, "add", good_steps, 1);
    const snug_value waiting =
        emit_with_scalar(graph, "less", streak, (double)snug_attr_int(host->options, "growth_interval"));
    const snug_value counting = emit_binary(graph, "and", finite, waiting);
    graph->assign(graph, good_steps, emit_where(graph, counting, streak, emit_scalar(graph, SNUG_I64, 0)));

    const snug_value larger = emit_with_scalar(graph, "mul", scale, option(host, "growth_factor"));
    const snug_value if_finite =
        emit_with_scalar(graph, "minimum", emit_where(graph, waiting, scale, larger), SCALE_CEILING);
    const snug_value smaller = emit_with_scalar(graph, "mul", scale, option(host, "backoff_factor"));
    const snug_value next = emit_where(graph, finite, if_finite, at_least_floor(host, graph, smaller));
    graph->assign(graph, scale_state(graph, option(host, "init_scale")), next);

    const snug_value at_floor = emit_with_scalar(graph, "less_equal", scale, option(host, "min_scale"));
    return out_of_patience(host, graph, emit_binary(graph, "and", emit_unary(graph, "not", finite), at_floor));
}

static const snug_option options[] = {
    SNUG_OPTION("init_scale", FLOAT, "65536", .help = "the first scale, unless a swap carries one in", SCALE_BOUNDS),
    SNUG_OPTION("growth_factor", FLOAT, "2", .help = "multiplies the scale after `growth_interval` good steps",
                .max = FLT_MAX),
    SNUG_OPTION("backoff_factor", FLOAT, "0.5", .help = "multiplies the scale after an overflow"),
    SNUG_OPTION("growth_interval", INT, "2000", .help = "good steps in a row before the scale grows", .min = 1,
                .max = INT32_MAX),
    SNUG_OPTION("min_scale", FLOAT, "1", .help = "the floor, below which the scale never falls", .min = FLT_MIN,
                .max = SCALE_CEILING),
    PATIENCE_OPTION("overflows in a row at the floor that are skipped; the next one fails the step"),
    {0}};

static const snug_scaler scaler = {sizeof(snug_scaler), current_scale, adjust};

static const snug_entry entry = {.size = sizeof(snug_entry),
                                 .kind = "scaler",
                                 .name = "dynamic",
                                 .summary =
                                     "Lowers the loss scale on overflow, and raises it after a run of good steps",
                                 .options = options,
                                 .table = &scaler,
                                 .create = check_options};

SNUG_PLUGIN(&entry)
