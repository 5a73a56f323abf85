#include "activations.h"

#include <strings.h>

static snug_value is_above(snug_graph *g, snug_value x, double bound)
{
    return emit_binary(g, "less", scalar_like(g, x, bound), x);
}

static snug_value affine(snug_graph *g, snug_value x, double alpha, double beta)
{
    return emit_with_scalar(g, "add", times(g, x, alpha), beta);
}

/* The exponential sees no positive input, whose overflow would make the gradient NaN. */
static snug_value exponential_below_zero(snug_graph *g, snug_value x, double alpha, double rate)
{
    const snug_value positive = is_above(g, x, 0), rest = emit_where(g, positive, scalar_like(g, x, 0), x);
    const snug_value curve = emit_with_scalar(g, "sub", emit_unary(g, "exp", times(g, rest, rate)), 1);
    return emit_where(g, positive, x, times(g, curve, alpha));
}

static snug_value hard_sigmoid(snug_graph *g, snug_value x, double alpha, double beta)
{
    const snug_value floored = bounded(g, affine(g, x, alpha, beta), scalar_like(g, x, 0), true, false);
    return bounded(g, floored, scalar_like(g, x, 1), false, false);
}

static snug_value scaled_tanh(snug_graph *g, snug_value x, double alpha, double beta)
{
    return times(g, emit_unary(g, "tanh", times(g, x, beta)), alpha);
}

static snug_value selu(snug_graph *g, snug_value x, double alpha, double gamma)
{
    return times(g, exponential_below_zero(g, x, alpha, 1), gamma);
}

#define ACTIVATION(name, formula)                                                  \
    static snug_value name(snug_graph *g, snug_value x, double alpha, double beta) \
    {                                                                              \
        (void)alpha, (void)beta;                                                   \
        return formula;                                                            \
    }

ACTIVATION(celu, exponential_below_zero(g, x, alpha, 1 / alpha))
ACTIVATION(elu, exponential_below_zero(g, x, alpha, 1))
ACTIVATION(hard_swish, emit_binary(g, "mul", x, hard_sigmoid(g, x, 1.0 / 6, 0.5)))
ACTIVATION(hyperbolic, emit_unary(g, "tanh", x))
ACTIVATION(leaky_relu, emit_where(g, is_above(g, x, 0), x, times(g, x, alpha)))
ACTIVATION(mish, emit_binary(g, "mul", x, emit_unary(g, "tanh", emit_unary(g, "softplus", x))))
ACTIVATION(relu, emit_unary(g, "relu", x))
ACTIVATION(sigmoid, emit_unary(g, "sigmoid", x))
ACTIVATION(softplus, emit_unary(g, "softplus", x))
ACTIVATION(softsign, emit_binary(g, "div", x, emit_with_scalar(g, "add", emit_unary(g, "abs", x), 1)))
ACTIVATION(swish, emit_binary(g, "mul", x, emit_unary(g, "sigmoid", times(g, x, alpha))))
ACTIVATION(thresholded_relu, emit_where(g, is_above(g, x, alpha), x, scalar_like(g, x, 0)))

static const activation activations[] = {
    {"Affine", "affine", affine, 2, 1, 0},
    {"Celu", "celu", celu, 1, 1, 0},
    {"Elu", "elu", elu, 1, 1, 0},
    {"HardSigmoid", "hard_sigmoid", hard_sigmoid, 2, 0.2, 0.5},
    {"HardSwish", "hard_swish", hard_swish, 0, 0, 0},
    {"LeakyRelu", "leaky_relu", leaky_relu, 1, 0.01, 0},
    {"Mish", "mish", mish, 0, 0, 0},
    {"Relu", "relu", relu, 0, 0, 0},
    {"ScaledTanh", "scaled_tanh", scaled_tanh, 2, 1, 1},
    {"Selu", "selu", selu, 2, 1.6732632423543772, 1.0507009873554805},
    {"Sigmoid", "sigmoid", sigmoid, 0, 0, 0},
    {"Softplus", "softplus", softplus, 0, 0, 0},
    {"Softsign", "softsign", softsign, 0, 0, 0},
    {"Swish", "swish", swish, 1, 1, 0},
    {"Tanh", "tanh", hyperbolic, 0, 0, 0},
    {"ThresholdedRelu", "thresholded_relu", thresholded_relu, 1, 1, 0},
};

const activation *find_activation(const char *name)
{
    for (size_t i = 0; i < sizeof activations / sizeof *activations; i++)
        if (strcasecmp(activations[i].name, name) == 0)
            return &activations[i];
    return NULL;
}
