#include "operators.h"

#include "common/text.h"
#include "program.h"

static const snug_type *input_type(snug_graph *graph, const snug_node *node, int32_t input)
{
    return snug_type_of(graph, input < node->inputs.count ? node->inputs.items[input] : SNUG_NO_VALUE);
}

void require_type(snug_graph *graph, const snug_node *node, int32_t input, const snug_type *wanted)
{
    const snug_type *type = input_type(graph, node, input);
    if (type->dtype != wanted->dtype || !snug_type_same_shape(type, wanted))
        graph->fail(graph, SNUG_BAD_INPUT, "input %d is %s, but must be %s", input, snug_show_type(type).text,
                    snug_show_type(wanted).text);
}

int32_t infer_as(snug_graph *graph, const snug_node *node, const char *plain, int32_t extra_like, snug_type *out_types,
                 int32_t capacity)
{
    snug_node standard = *node;
    standard.op = graph->find_operator(graph, plain);
    standard.inputs.count = standard.op->max_inputs;
    const int32_t count = standard.op->infer(graph, &standard, out_types, capacity);
    if (extra_like >= 0)
        require_type(graph, node, standard.inputs.count, &out_types[extra_like]);
    if (!snug_dtype_is_float(out_types->dtype))
        graph->fail(graph, SNUG_BAD_INPUT, "it takes floating-point tensors only");
    return count;
}

int32_t infer_product(snug_graph *graph, const snug_node *node, const char *plain, snug_type *out_types,
                      int32_t capacity)
{
    snug_node product = *node;
    product.op = graph->find_operator(graph, plain);
    product.inputs = SNUG_VALUES(node->inputs.items[0], node->inputs.items[1], SNUG_NO_VALUE);
    return product.op->infer(graph, &product, out_types, capacity);
}

static int32_t infer_batch_norm_relu_grad(snug_graph *graph, const snug_node *node, snug_type *out_types,
                                          int32_t capacity)
{
    return infer_as(graph, node, "batch_norm_grad", 2, out_types, capacity);
}

static int32_t infer_index_add_to(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_as(graph, node, "index_add", 0, out_types, capacity);
}

static int32_t infer_add_to_slice(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_as(graph, node, "unslice", 0, out_types, capacity);
}

static int32_t infer_batch_statistics(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = input_type(graph, node, 0);
    if (x->rank < 2 || !snug_dtype_is_float(x->dtype))
        graph->fail(graph, SNUG_BAD_INPUT, "x is %s, but must be floating-point [N, C, ...]", snug_show_type(x).text);
    out_types[0] = out_types[1] = out_types[2] = (snug_type){SNUG_F32, 1, {x->shape[1]}};
    require_type(graph, node, 1, out_types);
    return 3;
}

/* The inputs are w, g, lr, gradient_scale and apply, then any moments, and with them a count of steps. */
static int32_t infer_update(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type scalar = {.dtype = SNUG_F32};
    const snug_dtype narrow = input_type(graph, node, 1)->dtype == SNUG_F16 ? SNUG_F16 : SNUG_BF16;
    snug_type weight = *input_type(graph, node, 0);
    weight.dtype = narrow;
    require_type(graph, node, 1, &weight);
    weight.dtype = SNUG_F32;
    require_type(graph, node, 0, &weight);
    require_type(graph, node, 2, &scalar);
    require_type(graph, node, 3, &scalar);
    require_type(graph, node, 4, &(snug_type){.dtype = SNUG_BOOL});
    int32_t count = 0;
    out_types[count++] = weight;
    for (int32_t k = 5; node->inputs.items[5] && k < node->inputs.count; k++) {
        out_types[count] = k + 1 < node->inputs.count ? weight : scalar;
        require_type(graph, node, k, &out_types[count++]);
    }
    return count;
}

static const snug_option norm_attributes[] = {REQUIRED("epsilon", FLOAT), {0}};
static const snug_option index_attributes[] = {
    REQUIRED("axis", INT), REQUIRED("size", INT), REQUIRED("frozen_index", INT), {0}};
static const snug_option slice_attributes[] = {
    REQUIRED("starts", INTS), REQUIRED("steps", INTS), REQUIRED("shape", INTS), {0}};

static const snug_option sgd_attributes[] = {REQUIRED("momentum", FLOAT),
                                             REQUIRED("dampening", FLOAT),
                                             REQUIRED("weight_decay", FLOAT),
                                             REQUIRED("nesterov", BOOL),
                                             {0}};
static const snug_option adam_attributes[] = {REQUIRED("beta1", FLOAT),    REQUIRED("beta2", FLOAT),
                                              REQUIRED("eps", FLOAT),      REQUIRED("weight_decay", FLOAT),
                                              REQUIRED("decoupled", BOOL), {0}};

const snug_operator shared_operators[] = {
    OPERATOR("map", "x, ... -> y", "A run of element-wise operators.", 1, MAP_MAX_INPUTS, map_attributes,
             .infer = infer_map),
    OPERATOR("batch_statistics", "x, scale -> mean, variance, gain",
             "The statistics of `batch_norm`, and `scale / sqrt(variance + epsilon)`.", 2, 2, norm_attributes,
             .infer = infer_batch_statistics, .traits = SNUG_OP_MIXES_SAMPLES),
    OPERATOR("batch_norm_relu_grad", "dy, x, scale, mean, variance, bias -> dx, dscale, dbias",
             "`batch_norm_grad` of the gradient of a `relu` that follows the norm, whose sign it finds again from x.",
             6, 6, norm_attributes, .infer = infer_batch_norm_relu_grad, .traits = SNUG_OP_MIXES_SAMPLES),
    OPERATOR("sgd_update", "w, g, lr, gradient_scale, apply, buffer?, step? -> w, buffer?, step?",
             "The standard `sgd_update`, with a 16-bit gradient.", 5, 7, sgd_attributes, .infer = infer_update),
    OPERATOR("adam_update", "w, g, lr, gradient_scale, apply, m, v, step -> w, m, v, step",
             "The standard `adam_update`, with a 16-bit gradient.", 8, 8, adam_attributes, .infer = infer_update),
    OPERATOR("index_add_to", "updates, indexes, x -> y", "`x + index_add(updates, indexes)`.", 3, 3, index_attributes,
             .infer = infer_index_add_to),
    OPERATOR("add_to_slice", "part, x -> y", "`x + unslice(part)`.", 2, 2, slice_attributes,
             .infer = infer_add_to_slice),
    {0},
};
