/* The operator y = factor * x^2, or its negative, with its kernel. */
#include "faults.h"

#include "common/emit.h"

#include <snug/kernel.h>

static int32_t infer(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    out_types[0] = *snug_type_of(graph, node->inputs.items[0]);
    if (has_fault("negative length"))
        out_types[0].shape[0] = -1;
    if (has_fault("no dtype"))
        out_types[0].dtype = 0;
    if (has_fault("shorter output"))
        out_types[0].shape[0] = 2;
    if (has_fault("overruns the types"))
        out_types[capacity].rank = 1;
    return 1;
}

static double factor_of(snug_attrs attrs, bool forgets_factor, bool forgets_sign)
{
    const bool negative = !forgets_sign && strcmp(snug_attr_string(attrs, "sign"), "minus") == 0;
    return (forgets_factor ? 1 : snug_attr_float(attrs, "factor")) * (negative ? -1 : 1);
}

static void gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients,
                     const uint8_t *wanted, snug_value *out_input_gradients)
{
    (void)wanted;
    const double factor = factor_of(node->attrs, has_fault("forgets the factor"), has_fault("forgets the sign"));
    const snug_value slope =
        emit_with_scalar(graph, "mul", node->inputs.items[0], factor * (has_fault("gradient") ? 2.1 : 2));
    out_input_gradients[0] = emit_binary(graph, "mul", output_gradients[0], slope);
    if (has_fault("gradient shape"))
        out_input_gradients[0] = emit_reduce(graph, "sum", out_input_gradients[0], 1, false);
    if (has_fault("no gradient"))
        out_input_gradients[0] = SNUG_NO_VALUE;
}

static snug_status run(snug_host *host, const snug_launch *launch)
{
    static int calls;
    float *x = launch->inputs[0].data, *y = launch->outputs[0].data;
    const int64_t count = snug_type_elements(&launch->outputs->type);
    if (has_fault("not in place"))
        memset(y, 0, (size_t)count * sizeof *y);
    for (int64_t i = 0; i < count + has_fault("overruns the output") - has_fault("leaves some out"); i++)
        y[i] = *(const float *)launch->prepared * x[i % count] * x[i % count] *
               (has_fault("counts its calls") ? 1 + 0x1p-22F * (float)++calls : 1);
    if (has_fault("overruns the workspace"))
        memset(launch->workspace, 0, 17);
    if (has_fault("writes its input"))
        x[0] = 0.5F;
    if (has_fault("allocates"))
        host->release(host, host->allocate(host, 8));
    return SNUG_OK;
}

static snug_status run_wrong_relu(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const float *x = launch->inputs[0].data;
    for (int64_t i = 0; i < snug_type_elements(&launch->outputs->type); i++)
        ((float *)launch->outputs[0].data)[i] = x[i] < 0 ? x[i] / 16 : x[i];
    return SNUG_OK;
}

static snug_status choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    (void)host;
    if (offer->outputs->type.dtype != SNUG_F32)
        return SNUG_OK;
    if (has_fault("wrong relu") && snug_node_is(offer->node, "relu"))
        out_choice->run = run_wrong_relu;
    if (strcmp(offer->node->domain, "faulty") != 0)
        return SNUG_OK;
    offer->in_place[0] = has_fault("not in place");
    if (!(out_choice->prepared = offer->allocate(offer, sizeof(float))))
        return SNUG_OUT_OF_MEMORY;
    *(float *)out_choice->prepared = (float)factor_of(offer->node->attrs, false, false);
    out_choice->workspace_bytes = 16;
    out_choice->run = run;
    return SNUG_OK;
}

void offer_operator(snug_entry entries[2])
{
    static const snug_option attributes[] = {
        SNUG_OPTION("factor", FLOAT, "1", .help = "of the result"),
        SNUG_OPTION("sign", STRING, "\"plus\"", .help = "of the result", .choices = "plus|positive|minus"),
        {0}};
    static snug_operator definitions[] = {{.size = sizeof(snug_operator),
                                           .name = "square",
                                           .version = 1,
                                           .attributes = attributes,
                                           .min_inputs = 1,
                                           .max_inputs = 1,
                                           .traits = SNUG_OP_ELEMENTWISE,
                                           .infer = infer,
                                           .gradient = gradient},
                                          {0}};
    static const snug_operator *const tables[] = {definitions, NULL};
    static const snug_operators operators = {sizeof operators, .tables = tables};
    static const snug_kernels kernels = {.size = sizeof kernels, .device = "cpu", .choose = choose};
    if (has_fault("operator size"))
        definitions[0].size = offsetof(snug_operator, gradient);
    entries[0] = (snug_entry)ENTRY("operator", &operators);
    entries[1] = (snug_entry)ENTRY("kernel", &kernels);
}
