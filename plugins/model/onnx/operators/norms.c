#include "../step.h"

static double epsilon_of(const step *s)
{
    return float_attribute(s, "epsilon", 1e-5);
}

/* The mode in which a batch norm runs. Most files are exported for evaluation, so the graph's mode decides, unless the
 * file shows that this one was fixed in a model that trained, or that it keeps no statistics. */
static uint32_t mode_of_norm(const step *s)
{
    if (!norm_was_training(s->node))
        return s->trace->model->exported_in_training ? 0 : s->graph->mode;
    const bool keeps_none =
        s->trace->model->from_pytorch && s->graph->value(s->graph, input(s, 3))->kind != SNUG_VALUE_STATE;
    return keeps_none ? SNUG_MODE_TRAINING : s->graph->mode;
}

static snug_value batch_norm(const step *s)
{
    snug_graph *g = s->graph;
    if (!require(s, input_type(s, 0)->rank >= 2, "its input has no channels"))
        return SNUG_NO_VALUE;
    batch_norm_state state = {input(s, 1), input(s, 2), input(s, 3), input(s, 4)};
    /* In PyTorch, requires_grad=False does not fix the statistics, as the manifest's `freeze` does. */
    if (s->node->inputs.at[1]->frozen)
        state.scale = emit_unary(g, "detach", state.scale);
    const uint32_t mode = g->mode;
    g->mode = mode_of_norm(s);
    const whole_batch whole = trace_whole_batch(s->trace, input(s, 0), 1);
    const snug_value y = emit_batch_norm(g, whole.value, state, epsilon_of(s), 1 - float_attribute(s, "momentum", 0.9));
    g->mode = mode;
    set_output(s, 1, state.mean);
    set_output(s, 2, state.variance);
    return trace_regroup(s->trace, y, whole);
}

static snug_value per_channel(snug_graph *g, snug_value per_group, int64_t channels)
{
    const int64_t groups = length_of(g, per_group, 0);
    if (groups == channels || groups == 0)
        return per_group;
    return reshaped(g, expanded(g, along_axis(g, per_group, 0, 2), SHAPE(groups, channels / groups)), SHAPE(channels));
}

static snug_value group_norm(const step *s)
{
    snug_graph *g = s->graph;
    const int64_t channels = length_of(g, input(s, 0), 1);
    require(s, input_type(s, 0)->rank >= 2, "its input has no channels");
    /* Before opset 21 the scale and the bias were given for each group. */
    const snug_value scale = per_channel(g, input(s, 1), channels), bias = per_channel(g, input(s, 2), channels);
    return g->add(
        g, "group_norm", SNUG_VALUES(input(s, 0), scale, bias),
        SNUG_ATTRS(SNUG_INT("groups", int_attribute(s, "num_groups", channels)), SNUG_FLOAT("epsilon", epsilon_of(s))));
}

static snug_value layer_norm(const step *s)
{
    snug_graph *g = s->graph;
    const snug_type *type = input_type(s, 0);
    const int32_t axis = axis_attribute(s, -1);
    snug_type rows = *type, row = {0}, statistics = *type;
    rows.shape[axis] = span_of(type, axis, type->rank);
    rows.rank = axis + 1;
    push_axes(g, &row, type, axis, type->rank);

    /* A scale or bias that also varies from row to row is applied afterwards. */
    const bool fused = input_type(s, 1)->rank <= row.rank && input_type(s, 2)->rank <= row.rank;
    snug_value affine[2] = {SNUG_NO_VALUE, SNUG_NO_VALUE};
    for (int32_t i = 0; i < 2 && fused; i++)
        if (input(s, 1 + i))
            affine[i] = along_axis(g, expanded(g, input(s, 1 + i), &row), 0, 1);
    const snug_value first = g->add(g, "layer_norm", SNUG_VALUES(reshaped(g, input(s, 0), &rows), affine[0], affine[1]),
                                    SNUG_ATTRS(SNUG_FLOAT("epsilon", epsilon_of(s)), SNUG_FLAG("center", !s->variant)));
    for (int32_t i = axis; i < type->rank; i++)
        statistics.shape[i] = 1;
    for (int32_t k = 1; k < 3; k++)
        if (output_is_used(s, k))
            set_output(s, k, reshaped(g, first + k, &statistics));

    snug_value y = reshaped(g, first, type);
    for (int32_t i = 0; i < 2 && !fused; i++)
        if (input(s, 1 + i))
            y = emit_binary(g, i ? "add" : "mul", y, input(s, 1 + i));
    return y;
}

static snug_value lp_norm(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value norm = norm_over(g, input(s, 0), 1U << axis_attribute(s, -1), true, int_attribute(s, "p", 2));
    const snug_value is_zero = emit_with_scalar(g, "equal", norm, 0);
    return emit_binary(g, "div", input(s, 0), emit_where(g, is_zero, scalar_like(g, norm, 1), norm));
}

static snug_value mean_variance_norm(const step *s)
{
    snug_graph *g = s->graph;
    const ints given = ints_argument(s, "axes", -1), usual = {(const int64_t[]){0, 2, 3}, 3};
    const uint32_t axes = axis_mask(s, given.count ? given : usual, input_type(s, 0)->rank);
    const snug_value centred = emit_binary(g, "sub", input(s, 0), mean_over(g, input(s, 0), axes, true));
    const snug_value deviation =
        emit_unary(g, "sqrt", mean_over(g, emit_binary(g, "mul", centred, centred), axes, true));
    return emit_binary(g, "div", centred, emit_with_scalar(g, "add", deviation, float_attribute(s, "epsilon", 1e-9)));
}

const translator norm_translators[] = {
    TRANSLATOR("BatchNormalization", batch_norm, 5),
    TRANSLATOR("GroupNormalization", group_norm, 3),
    TRANSLATOR("InstanceNormalization", group_norm, 3),
    TRANSLATOR("LayerNormalization", layer_norm, 1),
    TRANSLATOR("RMSNormalization", layer_norm, 1, .variant = "rms"),
    TRANSLATOR("LpNormalization", lp_norm, 1),
    TRANSLATOR("MeanVarianceNormalization", mean_variance_norm, 1),
    {0},
};
