/* One optimizer step of one weight, as a single node so that a kernel can make a single pass. */
#include "common/dynamic_map.h"
#include "standard.h"

#include <float.h>

/* The optimizer's own state follows these inputs. */
enum { WEIGHT, WEIGHT_GRADIENT, RATE, GRADIENT_SCALE, APPLY, FIRST_SLOT };

static const snug_type float32_scalar = {.dtype = SNUG_F32};

static bool check_update(snug_graph *graph, const snug_node *node, uint32_t gradient_dtypes)
{
    const snug_type *weight = input_type(graph, node, WEIGHT);
    const snug_dtype given = input_type(graph, node, WEIGHT_GRADIENT)->dtype;
    return check_dtype(graph, node, WEIGHT, BIT(SNUG_F32)) &&
           check_type(graph, node, WEIGHT_GRADIENT,
                      with_dtype(weight, gradient_dtypes & BIT(given) ? given : SNUG_F32)) &&
           check_type(graph, node, RATE, float32_scalar) && check_type(graph, node, GRADIENT_SCALE, float32_scalar) &&
           check_type(graph, node, APPLY, (snug_type){.dtype = SNUG_BOOL});
}

/* `out_types` has the weight's type, and those that the slots must have. */
static int32_t check_slots(snug_graph *graph, const snug_node *node, const snug_type *out_types, int32_t count)
{
    for (int32_t i = 1; i < count; i++)
        if (!check_type(graph, node, FIRST_SLOT + i - 1, out_types[i]))
            return 0;
    return count;
}

static int32_t infer_update(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    if (!check_update(graph, node, BIT(SNUG_F32)))
        return 0;
    const int32_t slots = node->inputs.count - FIRST_SLOT;
    out_types[0] = *input_type(graph, node, WEIGHT);
    if (node->op->min_inputs == FIRST_SLOT && !input(node, FIRST_SLOT) && !input(node, node->inputs.count - 1))
        return 1;
    for (int32_t i = 1; i <= slots; i++)
        out_types[i] = i == slots ? float32_scalar : out_types[0];
    return check_slots(graph, node, out_types, 1 + slots);
}

static int32_t infer_adamw8bit(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    if (!check_update(graph, node, FLOATS))
        return 0;
    out_types[0] = *input_type(graph, node, WEIGHT);
    out_types[1] = out_types[2] = with_dtype(out_types, SNUG_U8);
    out_types[3] = out_types[4] = float32_vector((snug_type_elements(out_types) + DYNAMIC_BLOCK - 1) / DYNAMIC_BLOCK);
    out_types[5] = float32_scalar;
    return check_slots(graph, node, out_types, 6);
}

static int32_t infer_adafactor(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *weight = input_type(graph, node, WEIGHT);
    const bool factored = weight->rank >= 2;
    if (!check_update(graph, node, FLOATS) ||
        !REQUIRE(factored || !input(node, FIRST_SLOT + 2), "only a matrix has col_var"))
        return 0;
    out_types[0] = *weight;
    out_types[1] = float32_scalar;
    out_types[2] = reduced_type(weight, factored ? BIT(weight->rank - 1) : 0, true);
    out_types[3] = reduced_type(weight, factored ? BIT(weight->rank - 2) : 0, true);
    return check_slots(graph, node, out_types, 3 + factored);
}

static snug_value decayed_gradient(snug_graph *graph, const snug_node *node, double decay)
{
    const snug_value gradient = times(graph, input(node, WEIGHT_GRADIENT), input(node, GRADIENT_SCALE));
    return decay == 0 ? gradient : plus(graph, gradient, scaled(graph, input(node, WEIGHT), decay));
}

static snug_value blend(snug_graph *graph, snug_value old, double keep, snug_value fresh, double take)
{
    return plus(graph, scaled(graph, old, keep), scaled(graph, fresh, take));
}

/* Makes every output equal its input unless `apply` is true. */
static void guard(snug_graph *graph, const snug_node *node, snug_value *outputs)
{
    for (int32_t i = 0; i < node->output_count; i++)
        outputs[i] = emit_where(graph, input(node, APPLY), outputs[i], input(node, i ? FIRST_SLOT + i - 1 : WEIGHT));
}

static void decompose_sgd(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const snug_value buffer = input(node, FIRST_SLOT), step = input(node, FIRST_SLOT + 1);
    snug_value direction = decayed_gradient(graph, node, snug_attr_float(node->attrs, "weight_decay"));
    if (buffer) {
        const double momentum = snug_attr_float(node->attrs, "momentum");
        const snug_value later =
            blend(graph, buffer, momentum, direction, 1 - snug_attr_float(node->attrs, "dampening"));
        out_outputs[1] = emit_where(graph, emit_with_scalar(graph, "equal", step, 0), direction, later);
        out_outputs[2] = shifted(graph, step, 1);
        direction = snug_attr_int(node->attrs, "nesterov") ? blend(graph, direction, 1, out_outputs[1], momentum)
                                                           : out_outputs[1];
    }
    out_outputs[0] = minus(graph, input(node, WEIGHT), times(graph, direction, input(node, RATE)));
    guard(graph, node, out_outputs);
}

/* 1 - beta^step, as 2h / (1 + h) with h = tanh(-step * log(beta) / 2). The plain form would lose three digits of
 * float32 to cancellation when beta is 0.999. */
static snug_value bias_correction(snug_graph *graph, double beta, snug_value step)
{
    const snug_value h = emit_unary(graph, "tanh", scaled(graph, step, -log(fmax(beta, DBL_MIN)) / 2));
    return over(graph, scaled(graph, h, 2), shifted(graph, h, 1));
}

static void decompose_adam(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const double beta1 = snug_attr_float(node->attrs, "beta1"), beta2 = snug_attr_float(node->attrs, "beta2");
    const double decay = snug_attr_float(node->attrs, "weight_decay");
    const bool decoupled = snug_attr_int(node->attrs, "decoupled");
    const snug_value gradient = decayed_gradient(graph, node, decoupled ? 0 : decay), rate = input(node, RATE);
    const snug_value m = blend(graph, input(node, FIRST_SLOT), beta1, gradient, 1 - beta1);
    const snug_value v = blend(graph, input(node, FIRST_SLOT + 1), beta2, times(graph, gradient, gradient), 1 - beta2);
    const snug_value step = shifted(graph, input(node, FIRST_SLOT + 2), 1);

    const snug_value root_correction = emit_unary(graph, "sqrt", bias_correction(graph, beta2, step));
    const snug_value spread = over(graph, emit_unary(graph, "sqrt", v), root_correction);
    const snug_value direction = over(graph, m, shifted(graph, spread, snug_attr_float(node->attrs, "eps")));
    const snug_value step_size = over(graph, rate, bias_correction(graph, beta1, step));
    snug_value weight = input(node, WEIGHT);
    if (decoupled && decay != 0)
        weight = times(graph, weight, one_minus(graph, scaled(graph, rate, decay)));
    out_outputs[0] = minus(graph, weight, times(graph, direction, step_size));
    out_outputs[1] = m;
    out_outputs[2] = v;
    out_outputs[3] = step;
    guard(graph, node, out_outputs);
}

static snug_value at_least(snug_graph *graph, snug_value x, double least)
{
    return emit_with_scalar(graph, "maximum", x, least);
}

/* Along the axis that is so many from the end. */
static snug_value mean_along(snug_graph *graph, snug_value x, int32_t from_end)
{
    const snug_type *type = snug_type_of(graph, x);
    const int32_t axis = type->rank > from_end ? type->rank - from_end : 0;
    return scaled(graph, emit_reduce(graph, "sum", x, BIT(axis), true), 1 / fmax((double)type->shape[axis], 1));
}

static snug_value root_mean_square(snug_graph *graph, snug_value x)
{
    return scaled(graph, emit_unary(graph, "norm", x),
                  1 / sqrt(fmax((double)snug_type_elements(snug_type_of(graph, x)), 1)));
}

static snug_value lerp(snug_graph *graph, snug_value old, snug_value fresh, snug_value share)
{
    const snug_value kept = times(graph, old, one_minus(graph, share));
    return plus(graph, kept, times(graph, fresh, share));
}

static void decompose_adafactor(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const double eps1 = fmax(snug_attr_float(node->attrs, "eps1"), FLT_MIN);
    const snug_value weight = input(node, WEIGHT), rate = input(node, RATE);
    const snug_value step = out_outputs[1] = shifted(graph, input(node, FIRST_SLOT), 1);
    const snug_value share = emit_with_scalar(graph, "pow", step, snug_attr_float(node->attrs, "beta2_decay"));
    const snug_value gradient = times(graph, widen(graph, input(node, WEIGHT_GRADIENT)), input(node, GRADIENT_SCALE));
    const snug_value squares = times(graph, gradient, gradient);
    snug_value variance;
    if (input(node, FIRST_SLOT + 2)) {
        out_outputs[2] = lerp(graph, input(node, FIRST_SLOT + 1), mean_along(graph, squares, 1), share);
        out_outputs[3] = lerp(graph, input(node, FIRST_SLOT + 2), mean_along(graph, squares, 2), share);
        variance =
            times(graph, over(graph, out_outputs[2], at_least(graph, mean_along(graph, out_outputs[2], 2), eps1)),
                  out_outputs[3]);
    } else {
        variance = out_outputs[2] = lerp(graph, input(node, FIRST_SLOT + 1), squares, share);
    }
    const snug_value direction =
        times(graph, emit_unary(graph, "rsqrt", at_least(graph, variance, fmax(eps1 * eps1, FLT_MIN))), gradient);
    const snug_value clipping =
        at_least(graph, scaled(graph, root_mean_square(graph, direction), 1 / snug_attr_float(node->attrs, "d")), 1);
    const snug_value size = at_least(graph, root_mean_square(graph, weight), snug_attr_float(node->attrs, "eps2"));
    const snug_value alpha = times(graph, size, emit_binary(graph, "minimum", rate, emit_unary(graph, "rsqrt", step)));
    const snug_value change = times(graph, direction, over(graph, alpha, clipping));
    const double decay = snug_attr_float(node->attrs, "weight_decay");
    out_outputs[0] =
        minus(graph, decay == 0 ? weight : times(graph, weight, one_minus(graph, scaled(graph, rate, decay))), change);
    guard(graph, node, out_outputs);
}

#define DECAY_ATTRIBUTE SNUG_OPTION("weight_decay", FLOAT, "0", .help = "pulls w towards 0", .max = FLT_MAX)

static const snug_option sgd_attributes[] = {
    SNUG_OPTION("momentum", FLOAT, "0", .help = "weighs the old buffer", .max = FLT_MAX),
    SNUG_OPTION("dampening", FLOAT, "0", .help = "the share of g that the buffer leaves out"),
    DECAY_ATTRIBUTE,
    SNUG_OPTION("nesterov", BOOL, "false", .help = "look ahead along the buffer"),
    {0}};
#define ADAM_ATTRIBUTES                                                             \
    SNUG_OPTION("beta1", FLOAT, "0.9", .help = "weighs the old m", .max = 1),       \
        SNUG_OPTION("beta2", FLOAT, "0.999", .help = "weighs the old v", .max = 1), \
        SNUG_OPTION("eps", FLOAT, "1e-8", .help = "added to the denominator", .max = FLT_MAX), DECAY_ATTRIBUTE
static const snug_option adam_attributes[] = {
    ADAM_ATTRIBUTES, SNUG_OPTION("decoupled", BOOL, "false", .help = "decay as AdamW does"), {0}};
static const snug_option adamw8bit_attributes[] = {ADAM_ATTRIBUTES, {0}};
static const snug_option adafactor_attributes[] = {
    SNUG_OPTION("beta2_decay", FLOAT, "-0.8", .help = "sets the share of a step in the variances", .min = -FLT_MAX),
    SNUG_OPTION("eps1", FLOAT, "1.1920928955078125e-7", .help = "the least root of a variance", .max = 1e18),
    SNUG_OPTION("eps2", FLOAT, "0.001", .help = "the least size of w", .max = FLT_MAX),
    SNUG_OPTION("d", FLOAT, "1", .help = "clips u", .min = 1, .max = FLT_MAX),
    DECAY_ATTRIBUTE,
    {0}};

const snug_operator update_operators[] = {
    OPERATOR("sgd_update", "w, g, lr, gradient_scale, apply, buffer?, step? -> w, buffer?, step?",
             "`g = g * gradient_scale + weight_decay * w`. With a buffer, which comes with a step: it becomes g if "
             "step is 0, else `momentum * buffer + (1 - dampening) * g`; step grows by 1; and g becomes the buffer, "
             "or `g + momentum * buffer` with `nesterov`. Then `w -= lr * g`. lr, gradient_scale and step are float32 "
             "scalars. Unless the bool scalar `apply` is true, every output equals its input.",
             FIRST_SLOT, FIRST_SLOT + 2, infer_update, .attributes = sgd_attributes, .decompose = decompose_sgd),
    OPERATOR("adam_update", "w, g, lr, gradient_scale, apply, m, v, step -> w, m, v, step",
             "`g *= gradient_scale`; then `w *= 1 - lr * weight_decay` if `decoupled`, else `g += weight_decay * w`; "
             "`step += 1`; `m = beta1 * m + (1 - beta1) * g`; `v = beta2 * v + (1 - beta2) * g^2`; `w -= lr / (1 - "
             "beta1^step) * m / (sqrt(v) / sqrt(1 - beta2^step) + eps)`. The scalars are as for `sgd_update`.",
             FIRST_SLOT + 3, FIRST_SLOT + 3, infer_update, .attributes = adam_attributes, .decompose = decompose_adam),
    OPERATOR("adamw8bit_update",
             "w, g, lr, gradient_scale, apply, m, v, m_absmax, v_absmax, step -> w, m, v, m_absmax, v_absmax, step",
             "The decoupled `adam_update`, with g of any floating-point type and uint8 moments. A code stands for its "
             "value in a dynamic map, times the float32 absmax of its block of 256 row-major elements. The maps rise "
             "with the code, and hold 0, 1, and for each d from 0 to 6 the middles of n equal steps from `10^(d - 7)` "
             "to `10^(d - 6)`: for m, `n = 2^d`, with both signs; for v, `n = 2^(d + 1)`. w is updated before the new "
             "moments are stored. Then an absmax becomes its block's largest magnitude, or 0 if that is subnormal, and "
             "each code the nearest, except that v never gets code 0.",
             FIRST_SLOT + 5, FIRST_SLOT + 5, infer_adamw8bit, .attributes = adamw8bit_attributes),
    OPERATOR("adafactor_update",
             "w, g, lr, gradient_scale, apply, step, variance, col_var? -> w, step, variance, col_var?",
             "`g *= gradient_scale`, where g has any floating-point type; `step += 1`. Each variance moves a share "
             "`step^beta2_decay` of the way to `g^2`. If w has two axes or more, that is its mean along the last axis, "
             "and for col_var along the one before, which stay with length 1; and `v = variance * col_var / "
             "max(mean of variance over the rows, eps1)`. Else v is the variance. With `u = g / sqrt(max(v, eps1^2))` "
             "and rms over all elements, `w = w * (1 - lr * weight_decay) - max(rms(w), eps2) * min(lr, 1 / "
             "sqrt(step)) * u / max(rms(u) / d, 1)`. Neither eps1 nor its square counts as less than the least normal "
             "float32. The scalars are as for `sgd_update`.",
             FIRST_SLOT + 2, FIRST_SLOT + 3, infer_adafactor, .attributes = adafactor_attributes,
             .decompose = decompose_adafactor),
    {0}};
