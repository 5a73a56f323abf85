/* One optimizer step of one weight, as a single node so that a kernel can make a single pass. */
#include "standard.h"

#include <float.h>

/* The optimizer's own state follows these inputs, and ends with its count of steps. */
enum { WEIGHT, WEIGHT_GRADIENT, RATE, GRADIENT_SCALE, APPLY, FIRST_SLOT };

static int32_t infer_update(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type weight = *input_type(graph, node, WEIGHT), scalar = {.dtype = SNUG_F32};
    if (!check_dtype(graph, node, WEIGHT, BIT(SNUG_F32)) || !check_type(graph, node, WEIGHT_GRADIENT, weight) ||
        !check_type(graph, node, RATE, scalar) || !check_type(graph, node, GRADIENT_SCALE, scalar) ||
        !check_type(graph, node, APPLY, (snug_type){.dtype = SNUG_BOOL}))
        return 0;
    const int32_t last = node->inputs.count - 1;
    int32_t count = 0;
    out_types[count++] = weight;
    if (node->op->min_inputs == FIRST_SLOT && !input(node, FIRST_SLOT) && !input(node, last))
        return count;
    for (int32_t i = FIRST_SLOT; i <= last; i++) {
        out_types[count] = i == last ? scalar : weight;
        if (!check_type(graph, node, i, out_types[count++]))
            return 0;
    }
    return count;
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

#define DECAY_ATTRIBUTE SNUG_OPTION("weight_decay", FLOAT, "0", .help = "pulls w towards 0", .max = FLT_MAX)

static const snug_option sgd_attributes[] = {
    SNUG_OPTION("momentum", FLOAT, "0", .help = "weighs the old buffer", .max = FLT_MAX),
    SNUG_OPTION("dampening", FLOAT, "0", .help = "the share of g that the buffer leaves out"),
    DECAY_ATTRIBUTE,
    SNUG_OPTION("nesterov", BOOL, "false", .help = "look ahead along the buffer"),
    {0}};
static const snug_option adam_attributes[] = {
    SNUG_OPTION("beta1", FLOAT, "0.9", .help = "weighs the old m", .max = 1),
    SNUG_OPTION("beta2", FLOAT, "0.999", .help = "weighs the old v", .max = 1),
    SNUG_OPTION("eps", FLOAT, "1e-8", .help = "added to the denominator", .max = FLT_MAX),
    DECAY_ATTRIBUTE,
    SNUG_OPTION("decoupled", BOOL, "false", .help = "decay as AdamW does"),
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
    {0}};
