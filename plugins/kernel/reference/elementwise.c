/* Unary and binary functions, and `where`. */
#include "elements.h"
#include "reference.h"

#include <math.h>

/* One-line functions, so that the formulas can be read as a list. */
#define UNARY(type, name, formula) \
    static type name(type x)       \
    {                              \
        return formula;            \
    }
#define BINARY(type, name, formula)  \
    static type name(type a, type b) \
    {                                \
        return formula;              \
    }

UNARY(double, real_neg, -x)
UNARY(double, real_sign, isnan(x) ? x : (x > 0) - (x < 0))
UNARY(double, real_rsqrt, 1 / sqrt(x))
UNARY(double, real_reciprocal, 1 / x)
UNARY(double, real_sigmoid, 1 / (1 + exp(-x)))
UNARY(double, real_softplus, (x > 0 ? x : 0) + log1p(exp(-fabs(x))))
UNARY(double, real_relu, x < 0 ? 0 : x)
UNARY(double, real_not, x == 0)
UNARY(double, real_is_nan, isnan(x) != 0)
UNARY(double, real_is_finite, isfinite(x) != 0)
BINARY(double, real_sub, a - b)
BINARY(double, real_div, a / b)
BINARY(double, real_equal, a == b)
BINARY(double, real_less, a < b)
BINARY(double, real_less_equal, a <= b)

UNARY(int64_t, integer_same, x)
UNARY(int64_t, integer_neg, wrapping_mul(x, -1))
UNARY(int64_t, integer_abs, x < 0 ? integer_neg(x) : x)
UNARY(int64_t, integer_sign, (x > 0) - (x < 0))
UNARY(int64_t, integer_relu, x < 0 ? 0 : x)
BINARY(int64_t, integer_sub, wrapping_add(a, integer_neg(b)))
BINARY(int64_t, integer_div, b == 0 || b == -1 ? wrapping_mul(a, b) : a / b)
BINARY(int64_t, integer_fmod, b == 0 || b == -1 ? 0 : a % b)
BINARY(int64_t, integer_equal, a == b)
BINARY(int64_t, integer_less, a < b)
BINARY(int64_t, integer_less_equal, a <= b)
BINARY(int64_t, integer_and, (a & b))
BINARY(int64_t, integer_or, a | b)
BINARY(int64_t, integer_xor, a ^ b)

/* These two take the sign of the divisor. */
static double real_mod(double a, double b)
{
    const double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t integer_mod(int64_t a, int64_t b)
{
    const int64_t rest = integer_fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int64_t integer_pow(int64_t base, int64_t exponent)
{
    if (exponent < 0 && base != 1 && base != -1)
        return 0;
    int64_t power = 1;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, base = wrapping_mul(base, base))
        if (bits & 1)
            power = wrapping_mul(power, base);
    return power;
}

typedef struct unary_function {
    const char *op;
    double (*real)(double x);
    int64_t (*integer)(int64_t x); /* without it, integers go through `real` */
    bool slow;
} unary_function;

static const unary_function unary_functions[] = {
    {"neg", real_neg, integer_neg, false},
    {"abs", fabs, integer_abs, false},
    {"sign", real_sign, integer_sign, false},
    {"relu", real_relu, integer_relu, false},
    {"floor", floor, integer_same, false},
    {"ceil", ceil, integer_same, false},
    {"round", nearbyint, integer_same, false},
    {"not", real_not, NULL, false},
    {"is_nan", real_is_nan, NULL, false},
    {"is_finite", real_is_finite, NULL, false},
    {"reciprocal", real_reciprocal, NULL, false},
    {"sqrt", sqrt, NULL, false},
    {"rsqrt", real_rsqrt, NULL, false},
    {"exp", exp, NULL, true},
    {"log", log, NULL, true},
    {"sin", sin, NULL, true},
    {"cos", cos, NULL, true},
    {"tan", tan, NULL, true},
    {"asin", asin, NULL, true},
    {"acos", acos, NULL, true},
    {"atan", atan, NULL, true},
    {"tanh", tanh, NULL, true},
    {"sigmoid", real_sigmoid, NULL, true},
    {"erf", erf, NULL, true},
    {"softplus", real_softplus, NULL, true},
    {0},
};

typedef struct binary_function {
    const char *op;
    const combiner *formula; /* one with no `real` is for integers and bools only */
    bool slow;
} binary_function;

static const combiner truncated_remainder = {fmod, integer_fmod};

static const binary_function binary_functions[] = {
    {"add", &combine_add, false},
    {"mul", &combine_mul, false},
    {"sub", &(const combiner){real_sub, integer_sub}, false},
    {"div", &(const combiner){real_div, integer_div}, false},
    {"maximum", &combine_max, false},
    {"minimum", &combine_min, false},
    {"equal", &(const combiner){real_equal, integer_equal}, false},
    {"less", &(const combiner){real_less, integer_less}, false},
    {"less_equal", &(const combiner){real_less_equal, integer_less_equal}, false},
    {"and", &(const combiner){NULL, integer_and}, false},
    {"or", &(const combiner){NULL, integer_or}, false},
    {"xor", &(const combiner){NULL, integer_xor}, false},
    {"pow", &(const combiner){pow, integer_pow}, true},
    {"mod", &(const combiner){real_mod, integer_mod}, true},
    {0},
};

/* Operand 0 of the walk is the output, and operand k + 1 is input k. */
static walk walk_broadcast(const snug_launch *launch)
{
    const snug_tensor *y = launch->outputs;
    snug_tensor views[WALK_OPERANDS - 1];
    const int64_t *strides[WALK_OPERANDS] = {y->strides};
    for (int32_t k = 0; k < launch->input_count; k++) {
        views[k] = broadcast_to(&launch->inputs[k], &y->type);
        strides[k + 1] = views[k].strides;
    }
    return walk_over_all(&y->type, strides);
}

static snug_status run_unary(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const unary_function *function = launch->prepared;
    const snug_tensor *x = launch->inputs, *y = launch->outputs;
    const bool real = holds_reals(x) || !function->integer;
    for (walk at = walk_broadcast(launch); walk_next(&at);)
        for (int64_t i = 0; i < at.count; i++)
            if (real)
                set_real(y, walk_place(&at, 0, i), function->real(get_real(x, walk_place(&at, 1, i))));
            else
                set_integer(y, walk_place(&at, 0, i), function->integer(get_integer(x, walk_place(&at, 1, i))));
    return SNUG_OK;
}

static snug_status run_binary(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const combiner *formula = launch->prepared;
    const snug_tensor *a = &launch->inputs[0], *b = &launch->inputs[1], *y = launch->outputs;
    const bool real = holds_reals(a) || holds_reals(b);
    for (walk at = walk_broadcast(launch); walk_next(&at);)
        for (int64_t i = 0; i < at.count; i++) {
            const int64_t to = walk_place(&at, 0, i), left = walk_place(&at, 1, i), right = walk_place(&at, 2, i);
            if (real)
                set_real(y, to, formula->real(get_real(a, left), get_real(b, right)));
            else
                set_integer(y, to, formula->integer(get_integer(a, left), get_integer(b, right)));
        }
    return SNUG_OK;
}

static snug_status run_where(snug_host *host, const snug_launch *launch)
{
    (void)host;
    for (walk at = walk_broadcast(launch); walk_next(&at);)
        for (int64_t i = 0; i < at.count; i++) {
            const int chosen = get_integer(&launch->inputs[0], walk_place(&at, 1, i)) ? 1 : 2;
            move_element(launch->outputs, walk_place(&at, 0, i), &launch->inputs[chosen],
                         walk_place(&at, chosen + 1, i));
        }
    return SNUG_OK;
}

static bool choose_binary(const snug_offer *offer, snug_choice *choice, bool *out_slow)
{
    const binary_function *function = binary_functions;
    while (function->op && strcmp(function->op, offer->node->op->name) != 0)
        function++;
    if (!function->op || (!function->formula->real && holds_reals(offer->given)))
        return false;
    choice->run = run_binary;
    choice->prepared = (void *)(snug_attr_int(offer->node->attrs, "fmod") ? &truncated_remainder : function->formula);
    *out_slow = function->slow;
    return true;
}

static bool choose_unary(const snug_offer *offer, snug_choice *choice, bool *out_slow)
{
    const unary_function *function = unary_functions;
    while (function->op && strcmp(function->op, offer->node->op->name) != 0)
        function++;
    if (!function->op)
        return false;
    choice->run = run_unary;
    choice->prepared = (void *)function;
    *out_slow = function->slow;
    return true;
}

bool choose_elementwise(snug_offer *offer, snug_choice *choice)
{
    const int32_t inputs = offer->node->inputs.count;
    bool slow = false;
    if (inputs == 3 && strcmp(offer->node->op->name, "where") == 0)
        choice->run = run_where;
    else if (!(inputs == 2 && choose_binary(offer, choice, &slow)) &&
             !(inputs == 1 && choose_unary(offer, choice, &slow)))
        return false;
    if (slow)
        choice->seconds = choice->flops * SECONDS_PER_SLOW_ELEMENT;
    offer->in_place[0] = (1U << inputs) - 1;
    return true;
}
