#include "../pytorch/calls.h"
#include "../step.h"
#include "activations.h"

#include <math.h>

static snug_value unary(const step *s)
{
    return emit_unary(s->graph, s->variant, input(s, 0));
}

/* For functions that the standard operators define on floats alone. */
static snug_value real_unary(const step *s)
{
    snug_graph *g = s->graph;
    return emit_cast(g, emit_unary(g, s->variant, emit_cast(g, input(s, 0), SNUG_F32)), input_type(s, 0)->dtype);
}

static snug_value binary(const step *s)
{
    require(s, !attribute(s, "axis"), "it broadcasts as opsets before 7 did. Convert the model to opset 11 or later");
    return emit_binary(s->graph, s->variant, input(s, 0), input(s, 1));
}

static snug_value swapped_binary(const step *s)
{
    return emit_binary(s->graph, s->variant, input(s, 1), input(s, 0));
}

static snug_value variadic(const step *s)
{
    snug_value x = input(s, 0);
    for (int32_t i = 1; i < s->node->inputs.count; i++)
        x = emit_binary(s->graph, s->variant, x, input(s, i));
    return x;
}

static snug_value extreme(const step *s)
{
    if (call_is(s->node, "aten.clamp") && s->node->inputs.count == 2)
        return bounded(s->graph, input(s, 0), input(s, 1), strcmp(s->variant, "maximum") == 0, true);
    return variadic(s);
}

/* Where a deviation or a norm is zero, PyTorch takes its gradient as zero too. */
static snug_value root(const step *s, snug_value x, snug_value exponent)
{
    snug_graph *g = s->graph;
    const snug_value is_zero = emit_with_scalar(g, "equal", x, 0);
    const snug_value safe = emit_where(g, is_zero, scalar_like(g, x, 1), x);
    return emit_where(g, is_zero, scalar_like(g, x, 0),
                      exponent ? emit_binary(g, "pow", safe, exponent) : emit_unary(g, "sqrt", safe));
}

static snug_value square_root(const step *s)
{
    const onnx_node *before = s->node->inputs.at[0]->producer;
    const bool is_deviation =
        call_is(before, "prims.var") || call_is(before, "aten.var") || call_is(s->node, "aten.std");
    return is_deviation || call_is(s->node, "aten.linalg_vector_norm") ? root(s, input(s, 0), SNUG_NO_VALUE)
                                                                       : real_unary(s);
}

static snug_value mean(const step *s)
{
    return emit_with_scalar(s->graph, "div", variadic(s), s->node->inputs.count);
}

static snug_value power(const step *s)
{
    snug_graph *g = s->graph;
    const snug_dtype dtype = input_type(s, 0)->dtype, common = input_type(s, 1)->dtype == SNUG_F32 ? SNUG_F32 : dtype;
    const snug_value base = emit_cast(g, input(s, 0), common);
    const onnx_node *before = s->node->inputs.at[0]->producer;
    if (call_is(s->node, "aten.linalg_vector_norm") && before && is_operator(before, "ReduceSum"))
        return root(s, base, emit_cast(g, input(s, 1), common));
    return emit_cast(g, emit_binary(g, "pow", base, emit_cast(g, input(s, 1), common)), dtype);
}

static snug_value modulo(const step *s)
{
    return s->graph->add(s->graph, "mod", SNUG_VALUES(input(s, 0), input(s, 1)),
                         SNUG_ATTRS(SNUG_FLAG("fmod", int_attribute(s, "fmod", 0))));
}

static snug_value where(const step *s)
{
    return emit_where(s->graph, input(s, 0), input(s, 1), input(s, 2));
}

static snug_value cast(const step *s)
{
    const snug_dtype dtype = s->variant ? input_type(s, 1)->dtype : dtype_attribute(s, "to", 0);
    const snug_value mean = dtype == SNUG_F32 ? mean_of_coins(s) : SNUG_NO_VALUE;
    return mean ? mean : emit_cast(s->graph, input(s, 0), dtype);
}

static snug_value bound_of_clip(const step *s, const char *name, int32_t index)
{
    const snug_value bound =
        attribute(s, name) ? emit_scalar(s->graph, SNUG_F32, float_attribute(s, name, 0)) : input(s, index);
    return bound ? emit_cast(s->graph, bound, input_type(s, 0)->dtype) : SNUG_NO_VALUE;
}

static bool is_constant(snug_graph *g, snug_value x, float value)
{
    const float *data = x && dtype_of(g, x) == SNUG_F32 && rank_of(g, x) == 0 ? g->constant_data(g, x) : NULL;
    return data && *data == value;
}

static snug_value clip(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value low = bound_of_clip(s, "min", 1), high = bound_of_clip(s, "max", 2);
    /* With no record of the call, the bounds 0 and 6 are ReLU6's. */
    const bool passes = s->node->call ? !call_is(s->node, "aten.hardtanh") && !call_is(s->node, "aten.relu6")
                                      : !is_constant(g, low, 0) || !is_constant(g, high, 6);
    return bounded(g, bounded(g, input(s, 0), low, true, passes), high, false, passes);
}

static snug_value is_infinite(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = emit_cast(g, input(s, 0), SNUG_F32); /* an integer type has no infinity to compare with */
    const bool above = int_attribute(s, "detect_positive", 1), below = int_attribute(s, "detect_negative", 1);
    return emit_with_scalar(g, "equal", above && below ? emit_unary(g, "abs", x) : x,
                            above   ? INFINITY
                            : below ? -INFINITY
                                    : NAN);
}

static snug_value activate(const step *s)
{
    const activation *function = find_activation(s->node->op_type);
    const double beta = float_attribute(s, s->variant ? s->variant : "beta", function->beta);
    return function->apply(s->graph, input(s, 0), float_attribute(s, "alpha", function->alpha), beta);
}

static snug_value gelu(const step *s)
{
    return s->graph->add(s->graph, "gelu", SNUG_VALUES(input(s, 0)),
                         SNUG_ATTRS(SNUG_FLAG("tanh", choice_attribute(s, "approximate", "none|tanh"))));
}

static snug_value prelu(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0), positive = emit_binary(g, "less", scalar_like(g, x, 0), x);
    return emit_where(g, positive, x, emit_binary(g, "mul", x, input(s, 1)));
}

static snug_value shrink(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0), offset = times(g, emit_unary(g, "sign", x), float_attribute(s, "bias", 0));
    const snug_value small =
        emit_with_scalar(g, "less_equal", emit_unary(g, "abs", x), float_attribute(s, "lambd", 0.5));
    return emit_where(g, small, scalar_like(g, x, 0), emit_binary(g, "sub", x, offset));
}

/* As 2 sinh(x/2) cosh(x/2) by way of tanh, which keeps small values exact. */
static snug_value hyperbolic_sine(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0), half = times(g, x, 0.5), rising = emit_unary(g, "exp", half);
    const snug_value twice_cosh = emit_binary(g, "add", rising, emit_unary(g, "reciprocal", rising));
    const snug_value sinh = emit_binary(g, "mul", emit_unary(g, "tanh", half), times(g, twice_cosh, 0.5));
    return emit_binary(g, "mul", sinh, twice_cosh);
}

/* From exp(x/2), since exp(x) overflows before the result does. */
static snug_value hyperbolic_cosine(const step *s)
{
    snug_graph *g = s->graph;
    snug_value halves[2];
    for (int side = 0; side < 2; side++) {
        const snug_value curve = emit_unary(g, "exp", times(g, input(s, 0), side ? -0.5 : 0.5));
        halves[side] = emit_binary(g, "mul", curve, times(g, curve, 0.5));
    }
    return emit_binary(g, "add", halves[0], halves[1]);
}

/* log(x + sqrt(x * x + offset)), which is log(2x) to the last bit long before the square overflows. Neither form sees
 * the other's inputs, whose infinities would make the gradient NaN. */
static snug_value area(snug_graph *g, snug_value x, double offset)
{
    const snug_value limit = scalar_like(g, x, 1e6), is_large = emit_binary(g, "less", limit, x);
    const snug_value small = emit_where(g, is_large, limit, x), large = emit_where(g, is_large, x, limit);
    const snug_value square = emit_with_scalar(g, "add", emit_binary(g, "mul", small, small), offset);
    const snug_value near = emit_unary(g, "log", emit_binary(g, "add", small, emit_unary(g, "sqrt", square)));
    return emit_where(g, is_large, emit_with_scalar(g, "add", emit_unary(g, "log", large), M_LN2), near);
}

/* Near zero the logarithm loses what x + cubic * x^3 keeps. */
static snug_value series_near_zero(snug_graph *g, snug_value x, double cubic, snug_value elsewhere)
{
    const snug_value is_small = emit_with_scalar(g, "less", emit_unary(g, "abs", x), 0.045);
    x = emit_where(g, is_small, x, scalar_like(g, x, 0));
    const snug_value factor = emit_with_scalar(g, "add", times(g, emit_binary(g, "mul", x, x), cubic), 1);
    return emit_where(g, is_small, emit_binary(g, "mul", x, factor), elsewhere);
}

static snug_value area_sine(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0), magnitude = area(g, emit_unary(g, "abs", x), 1);
    return series_near_zero(g, x, -1.0 / 6, emit_binary(g, "mul", magnitude, emit_unary(g, "sign", x)));
}

static snug_value area_cosine(const step *s)
{
    return area(s->graph, input(s, 0), -1);
}

static snug_value area_tangent(const step *s)
{
    snug_graph *g = s->graph;
    const snug_value x = input(s, 0), above = emit_with_scalar(g, "add", x, 1);
    const snug_value ratio = emit_binary(g, "div", above, emit_binary(g, "sub", scalar_like(g, x, 1), x));
    return series_near_zero(g, x, 1.0 / 3, times(g, emit_unary(g, "log", ratio), 0.5));
}

const translator elementwise_translators[] = {
    TRANSLATOR("Add", binary, 2, .variant = "add"),
    TRANSLATOR("Sub", binary, 2, .variant = "sub"),
    TRANSLATOR("Mul", binary, 2, .variant = "mul"),
    TRANSLATOR("Div", binary, 2, .variant = "div"),
    TRANSLATOR("Pow", power, 2),
    TRANSLATOR("Mod", modulo, 2),
    TRANSLATOR("Sum", variadic, 1, .variant = "add"),
    TRANSLATOR("Mean", mean, 1, .variant = "add"),
    TRANSLATOR("Max", extreme, 1, .variant = "maximum"),
    TRANSLATOR("Min", extreme, 1, .variant = "minimum"),
    TRANSLATOR("Clip", clip, 1),
    TRANSLATOR("Cast", cast, 1),
    TRANSLATOR("CastLike", cast, 2, .variant = "like", .type_inputs = INPUT(1)),

    TRANSLATOR("Equal", binary, 2, .variant = "equal"),
    TRANSLATOR("Less", binary, 2, .variant = "less"),
    TRANSLATOR("LessOrEqual", binary, 2, .variant = "less_equal"),
    TRANSLATOR("Greater", swapped_binary, 2, .variant = "less"),
    TRANSLATOR("GreaterOrEqual", swapped_binary, 2, .variant = "less_equal"),
    TRANSLATOR("And", binary, 2, .variant = "and"),
    TRANSLATOR("Or", binary, 2, .variant = "or"),
    TRANSLATOR("Xor", binary, 2, .variant = "xor"),
    TRANSLATOR("Not", unary, 1, .variant = "not"),
    TRANSLATOR("IsNaN", unary, 1, .variant = "is_nan"),
    TRANSLATOR("IsInf", is_infinite, 1),
    TRANSLATOR("Where", where, 3),

    TRANSLATOR("Abs", unary, 1, .variant = "abs"),
    TRANSLATOR("Neg", unary, 1, .variant = "neg"),
    TRANSLATOR("Sign", unary, 1, .variant = "sign"),
    TRANSLATOR("Ceil", real_unary, 1, .variant = "ceil"),
    TRANSLATOR("Floor", real_unary, 1, .variant = "floor"),
    TRANSLATOR("Round", real_unary, 1, .variant = "round"),
    TRANSLATOR("Reciprocal", real_unary, 1, .variant = "reciprocal"),
    TRANSLATOR("Sqrt", square_root, 1, .variant = "sqrt"),
    TRANSLATOR("Exp", real_unary, 1, .variant = "exp"),
    TRANSLATOR("Log", real_unary, 1, .variant = "log"),
    TRANSLATOR("Erf", real_unary, 1, .variant = "erf"),
    TRANSLATOR("Sin", unary, 1, .variant = "sin"),
    TRANSLATOR("Cos", unary, 1, .variant = "cos"),
    TRANSLATOR("Tan", unary, 1, .variant = "tan"),
    TRANSLATOR("Asin", unary, 1, .variant = "asin"),
    TRANSLATOR("Acos", unary, 1, .variant = "acos"),
    TRANSLATOR("Atan", unary, 1, .variant = "atan"),
    TRANSLATOR("Sinh", hyperbolic_sine, 1),
    TRANSLATOR("Cosh", hyperbolic_cosine, 1),
    TRANSLATOR("Asinh", area_sine, 1),
    TRANSLATOR("Acosh", area_cosine, 1),
    TRANSLATOR("Atanh", area_tangent, 1),

    TRANSLATOR("Celu", activate, 1),
    TRANSLATOR("Elu", activate, 1),
    TRANSLATOR("Gelu", gelu, 1),
    TRANSLATOR("HardSigmoid", activate, 1),
    TRANSLATOR("HardSwish", activate, 1),
    TRANSLATOR("LeakyRelu", activate, 1),
    TRANSLATOR("Mish", activate, 1),
    TRANSLATOR("PRelu", prelu, 2),
    TRANSLATOR("Relu", activate, 1),
    TRANSLATOR("Selu", activate, 1, .variant = "gamma"),
    TRANSLATOR("Shrink", shrink, 1),
    TRANSLATOR("Sigmoid", activate, 1),
    TRANSLATOR("Softplus", activate, 1),
    TRANSLATOR("Softsign", activate, 1),
    TRANSLATOR("Swish", activate, 1),
    TRANSLATOR("Tanh", activate, 1),
    TRANSLATOR("ThresholdedRelu", activate, 1),
    {0},
};
