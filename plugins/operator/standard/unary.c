/* Element-wise primitives of one input. */
#include "standard.h"

static int32_t infer_number(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return check_dtype(graph, node, 0, NUMBERS) && infer_like_input(graph, node, out_types, capacity);
}

static int32_t infer_not(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return check_dtype(graph, node, 0, BOOLS) && infer_like_input(graph, node, out_types, capacity);
}

static int32_t infer_test(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = with_dtype(input_type(graph, node, 0), SNUG_BOOL);
    return check_dtype(graph, node, 0, FLOATS);
}

static snug_value square(snug_graph *graph, snug_value x)
{
    return times(graph, x, x);
}

static snug_value negate(snug_graph *graph, snug_value x)
{
    return emit_unary(graph, "neg", x);
}

static snug_value arcsine_slope(snug_graph *graph, snug_value x)
{
    return emit_unary(graph, "rsqrt", one_minus(graph, square(graph, x)));
}

GRADIENT(neg, negate(graph, dy))
GRADIENT(abs, times(graph, dy, emit_unary(graph, "sign", x)))
GRADIENT(exp, times(graph, dy, y))
GRADIENT(log, over(graph, dy, x))
GRADIENT(sqrt, over(graph, dy, scaled(graph, y, 2)))
GRADIENT(rsqrt, times(graph, scaled(graph, dy, -0.5), times(graph, y, square(graph, y))))
GRADIENT(reciprocal, negate(graph, times(graph, dy, square(graph, y))))
GRADIENT(sin, times(graph, dy, emit_unary(graph, "cos", x)))
GRADIENT(cos, negate(graph, times(graph, dy, emit_unary(graph, "sin", x))))
GRADIENT(tan, times(graph, dy, shifted(graph, square(graph, y), 1)))
GRADIENT(asin, times(graph, dy, arcsine_slope(graph, x)))
GRADIENT(acos, negate(graph, times(graph, dy, arcsine_slope(graph, x))))
GRADIENT(atan, over(graph, dy, shifted(graph, square(graph, x), 1)))
GRADIENT(tanh, emit_binary(graph, "tanh_grad", dy, y))
GRADIENT(sigmoid, emit_binary(graph, "sigmoid_grad", dy, y))
GRADIENT(erf, times(graph, dy, scaled(graph, emit_unary(graph, "exp", negate(graph, square(graph, x))), M_2_SQRTPI)))
GRADIENT(softplus, times(graph, dy, emit_unary(graph, "sigmoid", x)))
GRADIENT(relu, emit_binary(graph, "relu_grad", dy, y))

#define UNARY(name, summary, ...) OPERATOR(name, "x -> y", summary, 1, 1, __VA_ARGS__, ELEMENTWISE)
/* Those whose results or slopes span a wide range leave out FOLLOWS, and so run in float32. */
#define REAL(name, summary, ...) UNARY(name, summary, infer_like_float_inputs, .gradient = __VA_ARGS__)

const snug_operator unary_operators[] = {
    UNARY("neg", "`-x`.", infer_number, .gradient = neg_gradient, FOLLOWS),
    UNARY("abs", "The magnitude. Its gradient at 0 is 0.", infer_number, .gradient = abs_gradient, FOLLOWS),
    UNARY("sign", "-1, 0 or 1.", infer_number, .gradient = zero_gradient, FOLLOWS),
    REAL("exp", "e to the power x.", exp_gradient),
    REAL("log", "The natural logarithm.", log_gradient),
    REAL("sqrt", "The square root.", sqrt_gradient),
    REAL("rsqrt", "`1 / sqrt(x)`.", rsqrt_gradient),
    REAL("reciprocal", "`1 / x`.", reciprocal_gradient),
    REAL("sin", "The sine of x radians.", sin_gradient, FOLLOWS),
    REAL("cos", "The cosine of x radians.", cos_gradient, FOLLOWS),
    REAL("tan", "The tangent of x radians.", tan_gradient),
    REAL("asin", "The arcsine.", asin_gradient),
    REAL("acos", "The arccosine.", acos_gradient),
    REAL("atan", "The arctangent.", atan_gradient, FOLLOWS),
    REAL("tanh", "The hyperbolic tangent.", tanh_gradient, FOLLOWS),
    REAL("sigmoid", "`1 / (1 + exp(-x))`.", sigmoid_gradient, FOLLOWS),
    REAL("erf", "The error function.", erf_gradient, FOLLOWS),
    REAL("softplus", "`log(1 + exp(x))`, without overflow.", softplus_gradient),
    REAL("floor", "Rounds down.", zero_gradient, FOLLOWS),
    REAL("ceil", "Rounds up.", zero_gradient, FOLLOWS),
    REAL("round", "Rounds to the nearest integer, ties to even.", zero_gradient, FOLLOWS),
    UNARY("relu", "0 where `x < 0`, else x, so NaN stays.", infer_number, .gradient = relu_gradient, FOLLOWS),
    UNARY("not", "The opposite of a bool.", infer_not),
    UNARY("is_nan", "Whether x is NaN.", infer_test, FOLLOWS),
    UNARY("is_finite", "Whether x is neither infinite nor NaN.", infer_test, FOLLOWS),
    {0}};
