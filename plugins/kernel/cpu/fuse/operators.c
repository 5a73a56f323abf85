/* The operators of the domain "cpu", which only fusion adds. */
#include "fuse.h"

#include "common/text.h"

static const snug_type *input_type(snug_graph *graph, const snug_node *node, int32_t input)
{
    return snug_type_of(graph, node->inputs.items[input]);
}

static void require_type(snug_graph *graph, const snug_node *node, int32_t input, const snug_type *wanted)
{
    const snug_type *type = input_type(graph, node, input);
    if (type->dtype != wanted->dtype || !snug_type_same_shape(type, wanted))
        graph->fail(graph, SNUG_BAD_INPUT, "input %d is %s, but must be %s", input, describe_type(type).text,
                    describe_type(wanted).text);
}

/* Each of these is a standard operator on its first inputs. `extra_like`, unless it is -1, names the output of that
 * operator whose type one more input has. */
static const struct {
    const char *fused, *plain;
    int32_t extra_like;
} relatives[] = {
    {"batch_norm_relu_grad", "batch_norm_grad", 2},
    {"relu_avg_pool", "avg_pool", -1},
    {"relu_max_pool", "max_pool", -1},
    {"avg_pool_relu_grad", "avg_pool_grad", 0},
    {"max_pool_relu_grad", "max_pool_grad", -1},
    {"index_add_to", "index_add", 0},
    {"add_to_slice", "unslice", 0},
};

static int32_t infer_as_relative(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    int32_t k = 0;
    while (strcmp(relatives[k].fused, node->op->name) != 0)
        k++;
    snug_node plain = *node;
    plain.op = graph->find_operator(graph, relatives[k].plain);
    plain.inputs.count = plain.op->max_inputs;
    const int32_t count = plain.op->infer(graph, &plain, out_types, capacity);
    if (relatives[k].extra_like >= 0)
        require_type(graph, node, plain.inputs.count, &out_types[relatives[k].extra_like]);
    if (!snug_dtype_is_float(out_types->dtype))
        graph->fail(graph, SNUG_BAD_INPUT, "it takes floating-point tensors only");
    return count;
}

/* The standard operator of the first two inputs. The other two are optional, and like its output. */
static int32_t infer_epilogue(snug_graph *graph, const snug_node *node, const char *name, snug_type *out_types,
                              int32_t capacity)
{
    snug_node plain = *node;
    plain.op = graph->find_operator(graph, name);
    plain.inputs = SNUG_VALUES(node->inputs.items[0], node->inputs.items[1], SNUG_NO_VALUE);
    const int32_t count = plain.op->infer(graph, &plain, out_types, capacity);
    for (int32_t input = 2; input < node->inputs.count; input++)
        if (node->inputs.items[input])
            require_type(graph, node, input, out_types);
    return count;
}

static int32_t infer_matmul_epilogue(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_epilogue(graph, node, "matmul", out_types, capacity);
}

static int32_t infer_conv_epilogue(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_epilogue(graph, node, "conv_grad_input", out_types, capacity);
}

static int32_t infer_batch_statistics(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = input_type(graph, node, 0);
    if (x->rank < 2 || !snug_dtype_is_float(x->dtype))
        graph->fail(graph, SNUG_BAD_INPUT, "x is %s, but must be floating-point [N, C, ...]", describe_type(x).text);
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

#define REQUIRED(name, type) \
    SNUG_OPTION(name, type, NULL, .help = "as in the standard operator", .flags = SNUG_OPTION_REQUIRED)
#define OPTIONAL(name, type) SNUG_OPTION(name, type, NULL, .help = "as in the standard operator")

static const snug_option norm_attributes[] = {REQUIRED("epsilon", FLOAT), {0}};
static const snug_option pool_attributes[] = {
    REQUIRED("kernel", INTS),    OPTIONAL("strides", INTS),   OPTIONAL("dilations", INTS), OPTIONAL("pads", INTS),
    OPTIONAL("ceil_mode", BOOL), OPTIONAL("count_pad", BOOL), OPTIONAL("shape", INTS),     {0}};
static const snug_option index_attributes[] = {
    REQUIRED("axis", INT), REQUIRED("size", INT), REQUIRED("frozen_index", INT), {0}};
static const snug_option slice_attributes[] = {
    REQUIRED("starts", INTS), REQUIRED("steps", INTS), REQUIRED("shape", INTS), {0}};

static const snug_option matmul_attributes[] = {OPTIONAL("transpose_a", BOOL), OPTIONAL("transpose_b", BOOL), {0}};
static const snug_option conv_attributes[] = {REQUIRED("strides", INTS), REQUIRED("dilations", INTS),
                                              REQUIRED("pads", INTS),    REQUIRED("groups", INT),
                                              REQUIRED("shape", INTS),   {0}};
static const snug_option sgd_attributes[] = {REQUIRED("momentum", FLOAT),
                                             REQUIRED("dampening", FLOAT),
                                             REQUIRED("weight_decay", FLOAT),
                                             REQUIRED("nesterov", BOOL),
                                             {0}};
static const snug_option adam_attributes[] = {REQUIRED("beta1", FLOAT),    REQUIRED("beta2", FLOAT),
                                              REQUIRED("eps", FLOAT),      REQUIRED("weight_decay", FLOAT),
                                              REQUIRED("decoupled", BOOL), {0}};

#define OPERATOR(name_, signature_, summary_, least, most, attributes_, ...)                                         \
    {                                                                                                                \
        .size = sizeof(snug_operator), .name = (name_), .version = 1, .signature = (signature_),                     \
        .summary = (summary_), .min_inputs = (least), .max_inputs = (most), .attributes = (attributes_), __VA_ARGS__ \
    }

static const snug_operator fused_operators[] = {
    OPERATOR("map", "x, ... -> y", "A run of element-wise operators.", 1, MAP_MAX_INPUTS, map_attributes,
             .infer = infer_map),
    OPERATOR("batch_statistics", "x, scale -> mean, variance, gain",
             "The statistics of `batch_norm`, and `scale / sqrt(variance + epsilon)`.", 2, 2, norm_attributes,
             .infer = infer_batch_statistics, .traits = SNUG_OP_MIXES_SAMPLES),
    OPERATOR("batch_norm_relu_grad", "dy, x, scale, mean, variance, bias -> dx, dscale, dbias",
             "`batch_norm_grad` of the gradient of a `relu` that follows the norm, whose sign it finds again from x.",
             6, 6, norm_attributes, .infer = infer_as_relative, .traits = SNUG_OP_MIXES_SAMPLES),
    OPERATOR("relu_avg_pool", "x -> y", "`avg_pool(relu(x))`.", 1, 1, pool_attributes, .infer = infer_as_relative),
    OPERATOR("relu_max_pool", "x -> y", "`max_pool(relu(x))`.", 1, 1, pool_attributes, .infer = infer_as_relative),
    OPERATOR("avg_pool_relu_grad", "dy, x -> dx", "The gradient of `relu_avg_pool`.", 2, 2, pool_attributes,
             .infer = infer_as_relative),
    OPERATOR("max_pool_relu_grad", "dy, x -> dx", "The gradient of `relu_max_pool`.", 2, 2, pool_attributes,
             .infer = infer_as_relative),
    OPERATOR("sgd_update", "w, g, lr, gradient_scale, apply, buffer?, step? -> w, buffer?, step?",
             "The standard `sgd_update`, with a 16-bit gradient.", 5, 7, sgd_attributes, .infer = infer_update),
    OPERATOR("adam_update", "w, g, lr, gradient_scale, apply, m, v, step -> w, m, v, step",
             "The standard `adam_update`, with a 16-bit gradient.", 8, 8, adam_attributes, .infer = infer_update),
    OPERATOR("index_add_to", "updates, indexes, x -> y", "`x + index_add(updates, indexes)`.", 3, 3, index_attributes,
             .infer = infer_as_relative),
    OPERATOR("add_to_slice", "part, x -> y", "`x + unslice(part)`.", 2, 2, slice_attributes,
             .infer = infer_as_relative),
    OPERATOR("matmul_epilogue", "a, b, addend?, y? -> dx",
             "`relu_grad(matmul(a, b) + addend, y)`, less the steps whose input is left out.", 2, 4, matmul_attributes,
             .infer = infer_matmul_epilogue, .traits = SNUG_OP_HEAVY),
    OPERATOR("conv_grad_input_epilogue", "dy, w, addend?, y? -> dx", "The same for `conv_grad_input`.", 2, 4,
             conv_attributes, .infer = infer_conv_epilogue, .traits = SNUG_OP_HEAVY),
    {0},
};

static const snug_operator *const tables[] = {fused_operators, NULL};
static const snug_operators operators = {sizeof operators, tables};

const snug_entry fused_operator_entry = {
    .size = sizeof fused_operator_entry,
    .kind = "operator",
    .name = "cpu",
    .summary = "what the cpu kernels fuse standard operators into",
    .table = &operators,
};

void fuse_graph(snug_host *host, snug_graph *graph)
{
    if (!fuse_layers(graph) && !fuse_epilogues(host, graph))
        fuse_maps(host, graph);
}
