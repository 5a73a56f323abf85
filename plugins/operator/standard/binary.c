/* Element-wise primitives of several inputs, which broadcast as in NumPy. */
#include "standard.h"

/* The last two inputs are the operands, and give the output its dtype. */
static bool check_operands(snug_graph *graph, const snug_node *node, uint32_t dtypes, snug_type *out_type)
{
    const int32_t first = node->inputs.count - 2;
    *out_type = *input_type(graph, node, first);
    bool valid = check_dtype(graph, node, first, dtypes) && check_dtype_like(graph, node, first + 1, first);
    for (int32_t i = 0; valid && i < node->inputs.count; i++)
        valid = REQUIRE(broadcast_into(out_type, input_type(graph, node, i)),
                        "the shapes do not broadcast: counted from the last axis, lengths must be equal or 1");
    return valid && check_size(graph, node, out_type);
}

static int32_t infer_arithmetic(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    return check_operands(graph, node, NUMBERS, out_types);
}

static int32_t infer_comparison(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const bool valid = check_operands(graph, node, ANY_DTYPE, out_types);
    out_types->dtype = SNUG_BOOL;
    return valid;
}

static int32_t infer_logic(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    return check_operands(graph, node, BOOLS, out_types);
}

static int32_t infer_where(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    return check_dtype(graph, node, 0, BOOLS) && check_operands(graph, node, ANY_DTYPE, out_types);
}

/* Defines NAME_gradient from the gradients of the operands `a` and `b` at the output's shape. */
#define OPERAND_GRADIENTS(name, of_a, of_b)                                                                   \
    static void name##_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients, \
                                const uint8_t *wanted, snug_value *out_input_gradients)                       \
    {                                                                                                         \
        const int32_t first = node->inputs.count - 2;                                                         \
        const snug_value a = input(node, first), b = input(node, first + 1), dy = output_gradients[0];        \
        if (wanted[first])                                                                                    \
            out_input_gradients[first] = emit_sum_to(graph, (of_a), snug_type_of(graph, a));                  \
        if (wanted[first + 1])                                                                                \
            out_input_gradients[first + 1] = emit_sum_to(graph, (of_b), snug_type_of(graph, b));              \
    }

static snug_value negated_product(snug_graph *graph, snug_value a, snug_value b)
{
    return emit_unary(graph, "neg", times(graph, a, b));
}

/* NaN unless the value is one float32 constant. */
static double constant_scalar(snug_graph *graph, snug_value value)
{
    const snug_type *type = snug_type_of(graph, value);
    const float *data =
        type->dtype == SNUG_F32 && snug_type_elements(type) == 1 ? graph->constant_data(graph, value) : NULL;
    return data ? *data : NAN;
}

static snug_value base_slope(snug_graph *graph, snug_value a, snug_value b)
{
    const double exponent = constant_scalar(graph, b);
    if (exponent == 2 || exponent == 3)
        return times(graph, b, exponent == 2 ? a : times(graph, a, a));
    const snug_value slope = times(graph, b, emit_binary(graph, "pow", a, shifted(graph, b, -1)));
    if (!isnan(exponent) && exponent != 0)
        return slope;
    return fill_where(graph, emit_with_scalar(graph, "equal", b, 0), 0, slope);
}

static snug_value exponent_slope(snug_graph *graph, snug_value a, snug_value b, snug_value y)
{
    const snug_value not_negative = emit_unary(graph, "not", emit_with_scalar(graph, "less", b, 0));
    const snug_value flat = emit_binary(graph, "and", emit_with_scalar(graph, "equal", a, 0), not_negative);
    return fill_where(graph, flat, 0, times(graph, y, emit_unary(graph, "log", a)));
}

static snug_value whole_quotient(snug_graph *graph, snug_value a, snug_value b, snug_value remainder)
{
    return emit_unary(graph, "round", over(graph, minus(graph, a, remainder), b));
}

/* Nothing where `low` < `high`, half at a tie, and else all. */
static snug_value unless_less(snug_graph *graph, snug_value low, snug_value high, snug_value dy)
{
    const snug_value shared = emit_where(graph, emit_binary(graph, "equal", low, high), scaled(graph, dy, 0.5), dy);
    return fill_where(graph, emit_binary(graph, "less", low, high), 0, shared);
}

OPERAND_GRADIENTS(add, dy, dy)
OPERAND_GRADIENTS(sub, dy, emit_unary(graph, "neg", dy))
OPERAND_GRADIENTS(mul, times(graph, dy, b), times(graph, dy, a))
OPERAND_GRADIENTS(div, over(graph, dy, b), negated_product(graph, dy, over(graph, node->output, b)))
OPERAND_GRADIENTS(pow, times(graph, dy, base_slope(graph, a, b)),
                  times(graph, dy, exponent_slope(graph, a, b, node->output)))
OPERAND_GRADIENTS(mod, dy, negated_product(graph, dy, whole_quotient(graph, a, b, node->output)))
OPERAND_GRADIENTS(maximum, unless_less(graph, a, b, dy), unless_less(graph, b, a, dy))
OPERAND_GRADIENTS(minimum, unless_less(graph, b, a, dy), unless_less(graph, a, b, dy))
OPERAND_GRADIENTS(where, keep_where(graph, input(node, 0), dy), fill_where(graph, input(node, 0), 0, dy))

static const snug_option mod_attributes[] = {
    SNUG_OPTION("fmod", BOOL, "false", .help = "the result has a's sign, as in C, rather than b's, as in Python"), {0}};

#define BINARY(name, summary, ...) OPERATOR(name, "a, b -> y", summary, 2, 2, __VA_ARGS__, ELEMENTWISE)
#define ARITHMETIC(name, summary, ...) BINARY(name, summary, infer_arithmetic, .gradient = __VA_ARGS__)

const snug_operator binary_operators[] = {
    ARITHMETIC("add", "`a + b`.", add_gradient, FOLLOWS),
    ARITHMETIC("sub", "`a - b`.", sub_gradient, FOLLOWS),
    ARITHMETIC("mul", "`a * b`.", mul_gradient, FOLLOWS),
    ARITHMETIC("div", "`a / b`. Integers truncate, and give 0 where b is 0.", div_gradient, FOLLOWS),
    ARITHMETIC("pow", "a to the power b, as C's `pow`.", pow_gradient),
    ARITHMETIC("mod", "The remainder of `a / b`. Integers give 0 where b is 0.", mod_gradient,
               .attributes = mod_attributes),
    ARITHMETIC("maximum", "The larger, or NaN if either is. A tie halves the gradient.", maximum_gradient, FOLLOWS),
    ARITHMETIC("minimum", "The smaller, or NaN if either is. A tie halves the gradient.", minimum_gradient, FOLLOWS),
    BINARY("equal", "`a == b`, as a bool.", infer_comparison, FOLLOWS),
    BINARY("less", "`a < b`, as a bool.", infer_comparison, FOLLOWS),
    BINARY("less_equal", "`a <= b`, as a bool.", infer_comparison, FOLLOWS),
    BINARY("and", "Whether both bools are true.", infer_logic),
    BINARY("or", "Whether either bool is true.", infer_logic),
    BINARY("xor", "Whether two bools differ.", infer_logic),
    OPERATOR("where", "condition, a, b -> y", "a where the bool is true, else b.", 3, 3, infer_where, ELEMENTWISE,
             FOLLOWS, .gradient = where_gradient),
    {0}};
