/* Random operators. All draw from `dropout`, so that they share its promise: the same numbers on every device, in a
 * recomputation, and however the batch is split. Their `seed` attributes give way to the manifest's seed. */
#include "../step.h"

#include <math.h>

enum { UNIFORM_BITS = 24 };

/* In a self-test every draw gives these, as it did in PyTorch under snug_export.py. */
#define TESTED_UNIFORM 0.25
#define TESTED_NORMAL 0.5

static int64_t stream_of(const step *s, int64_t draw)
{
    return (int64_t)(path_of(s, draw) >> 33);
}

/* A file with a graph of its own for evaluation has dropout there only if the model does. */
static bool draws(const step *s)
{
    return (s->graph->mode & SNUG_MODE_TRAINING) || s->trace->model->has_evaluation_graph;
}

/* Whether coin tosses with a fixed chance are to give their mean. Only a plain export leaves that to be inferred. */
static bool averages_coins(const step *s)
{
    return !(s->graph->mode & SNUG_MODE_TRAINING) && s->trace->model->from_pytorch && !s->trace->model->exact;
}

snug_value dropped_out(const step *s, snug_value x, double rate)
{
    if (s->trace->model->is_under_test)
        return times(s->graph, x, TESTED_UNIFORM < 1 - rate ? 1 / (1 - rate) : 0);
    return draws(s) && rate > 0 ? trace_dropout(s->trace, x, rate, stream_of(s, 0)) : x;
}

static snug_value dropout(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0);
    const floats given = floats_argument(s, "ratio", 1);
    double rate = given.count ? given.at[0] : 0.5;
    require(s, rate >= 0 && rate <= 1, "its ratio must be from 0 to 1");
    /* As with batch norm, the mode decides, unless this one was off while the rest of the model trained. */
    if (s->trace->model->exported_in_training && !int_argument(s, "training_mode", 2, 1))
        rate = 0;
    snug_type shape = *input_type(s, 0);
    if (output_is_used(s, 1)) {
        /* Ones that come from x, so that the batch is traced in them as in x. */
        const snug_value all = emit_binary(g, "or", emit_cast(g, x, SNUG_BOOL), emit_scalar(g, SNUG_BOOL, 1));
        const snug_value ones = emit_cast(g, expanded(g, all, &shape), SNUG_F32);
        set_output(s, 1, emit_cast(g, dropped_out(s, ones, rate), SNUG_BOOL));
    }
    return dropped_out(s, x, rate);
}

/* In [0, 1): each bit is a coin that dropout tosses, and doubles when it keeps it. */
static snug_value uniform(const step *s, const snug_type *shape, int64_t draw)
{
    snug_graph *g = s->graph;
    if (s->trace->model->is_under_test)
        return expanded(g, emit_scalar(g, SNUG_F32, TESTED_UNIFORM), shape);
    float halves[UNIFORM_BITS];
    for (int bit = 0; bit < UNIFORM_BITS; bit++)
        halves[bit] = ldexpf(1, -bit - 2);
    snug_type coins = *shape;
    push_axis(g, &coins, UNIFORM_BITS);
    const snug_value bits = expanded(g, vector_constant(g, SNUG_F32, halves, UNIFORM_BITS), &coins);
    return emit_reduce(g, "sum", trace_dropout(s->trace, bits, 0.5, stream_of(s, draw)), 1U << shape->rank, false);
}

static snug_type shape_to_fill(const step *s)
{
    return s->variant ? *input_type(s, 0) : shape_argument(s, "shape", -1);
}

static snug_value random_uniform(const step *s)
{
    const snug_type shape = shape_to_fill(s);
    const double low = float_attribute(s, "low", 0), high = float_attribute(s, "high", 1);
    const snug_value scaled = times(s->graph, uniform(s, &shape, 0), high - low);
    return low == 0 ? scaled : emit_with_scalar(s->graph, "add", scaled, low);
}

/* Box and Muller's transform. */
static snug_value random_normal(const step *s)
{
    snug_graph *g = s->graph;
    const snug_type shape = shape_to_fill(s);
    const snug_value positive = emit_with_scalar(g, "add", times(g, uniform(s, &shape, 0), -1), 1);
    const snug_value radius = emit_unary(g, "sqrt", times(g, emit_unary(g, "log", positive), -2));
    const snug_value normal =
        s->trace->model->is_under_test
            ? expanded(g, emit_scalar(g, SNUG_F32, TESTED_NORMAL), &shape)
            : emit_binary(g, "mul", radius, emit_unary(g, "cos", times(g, uniform(s, &shape, 1), 2 * M_PI)));
    return emit_with_scalar(g, "add", times(g, normal, float_attribute(s, "scale", 1)), float_attribute(s, "mean", 0));
}

/* Stochastic depth and channel dropout arrive as Less(uniform, chance), and are then divided by the chance. */
snug_value mean_of_coins(const step *s)
{
    const onnx_node *less = s->node->inputs.at[0]->producer;
    if (!averages_coins(s) || !less || !is_operator(less, "Less") || less->inputs.count != 2 || !less->inputs.at[0] ||
        !less->inputs.at[1])
        return SNUG_NO_VALUE;
    const onnx_node *draw = less->inputs.at[0]->producer;
    const snug_value chance = less->inputs.at[1]->bound.value;
    if (!draw || !is_operator(draw, "RandomUniformLike") || !s->graph->constant_data(s->graph, chance))
        return SNUG_NO_VALUE;
    return expanded(s->graph, chance, input_type(s, 0));
}

static snug_value bernoulli(const step *s)
{
    snug_graph *g = s->graph;
    if (averages_coins(s) && g->constant_data(g, input(s, 0)))
        return input(s, 0);
    const snug_value kept = emit_binary(g, "less", uniform(s, input_type(s, 0), 0), input(s, 0));
    return emit_cast(g, kept, dtype_attribute(s, "dtype", SNUG_F32));
}

const translator random_translators[] = {
    TRANSLATOR("Dropout", dropout, 1, .constant_inputs = INPUT(1) | INPUT(2)),
    TRANSLATOR("Bernoulli", bernoulli, 1),
    TRANSLATOR("RandomNormal", random_normal, 0),
    TRANSLATOR("RandomNormalLike", random_normal, 1, .variant = "like", .type_inputs = INPUT(0)),
    TRANSLATOR("RandomUniform", random_uniform, 0),
    TRANSLATOR("RandomUniformLike", random_uniform, 1, .variant = "like", .type_inputs = INPUT(0)),
    {0},
};
