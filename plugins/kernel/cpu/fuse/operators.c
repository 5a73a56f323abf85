/* The operators of the domain "cpu", which only fusion adds. */
#include "fuse.h"

#include "common/ggml_blocks.h"
#include "common/text.h"
#include "decode/decode.h"
#include "kernel/shared/operators.h"

static int32_t infer_relu_avg_pool(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_as(graph, node, "avg_pool", -1, out_types, capacity);
}

static int32_t infer_relu_max_pool(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_as(graph, node, "max_pool", -1, out_types, capacity);
}

static int32_t infer_avg_pool_relu_grad(snug_graph *graph, const snug_node *node, snug_type *out_types,
                                        int32_t capacity)
{
    return infer_as(graph, node, "avg_pool_grad", 0, out_types, capacity);
}

static int32_t infer_max_pool_relu_grad(snug_graph *graph, const snug_node *node, snug_type *out_types,
                                        int32_t capacity)
{
    return infer_as(graph, node, "max_pool_grad", -1, out_types, capacity);
}

/* The inputs after a product's own two are optional, and have this type. */
static void require_others(snug_graph *graph, const snug_node *node, const snug_type *type)
{
    for (int32_t input = 2; input < node->inputs.count; input++)
        if (node->inputs.items[input])
            require_type(graph, node, input, type);
}

/* As for the standard operator, but b may be in another type, or be the blocks that `dequantize` makes it of. */
static snug_type product_type(snug_graph *graph, const snug_node *node)
{
    const snug_type *a = snug_type_of(graph, node->inputs.items[0]), *b = snug_type_of(graph, node->inputs.items[1]);
    const snug_type widened = {a->dtype, 2, {b->shape[0], b->shape[1] * BLOCK_WEIGHTS}};
    if (b->dtype == SNUG_U8 && b->rank == 3 && b->shape[0] > 1 && (b->shape[2] == Q8_0 || b->shape[2] == Q4_0))
        b = &widened;
    const bool turn_a = snug_attr_int(node->attrs, "transpose_a"), turn_b = snug_attr_int(node->attrs, "transpose_b");
    snug_type y = {.dtype = a->dtype, .rank = a->rank > b->rank ? a->rank : b->rank};
    bool valid = a->rank >= 2 && b->rank >= 2 && a->shape[a->rank - 1 - turn_a] == b->shape[b->rank - 2 + turn_b] &&
                 snug_dtype_is_float(a->dtype) &&
                 (b->dtype == a->dtype || (a->dtype == SNUG_BF16 && b->dtype == SNUG_F32) ||
                  (a->dtype == SNUG_F32 && snug_dtype_is_float(b->dtype)));
    for (int32_t back = 3; valid && back <= y.rank; back++) {
        const int64_t left = back <= a->rank ? a->shape[a->rank - back] : 1;
        const int64_t right = back <= b->rank ? b->shape[b->rank - back] : 1;
        y.shape[y.rank - back] = left == 1 ? right : left;
        valid = left == right || left == 1 || right == 1;
    }
    if (!valid) {
        graph->fail(graph, SNUG_BAD_INPUT, "%s and %s cannot be multiplied", snug_show_type(a).text,
                    snug_show_type(b).text);
        return (snug_type){.dtype = SNUG_F32, .rank = 2};
    }
    y.shape[y.rank - 2] = a->shape[a->rank - 2 + turn_a];
    y.shape[y.rank - 1] = b->shape[b->rank - 1 - turn_b];
    return y;
}

static int32_t infer_matmul(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    *out_types = product_type(graph, node);
    require_others(graph, node, &(snug_type){SNUG_F32, 1, {out_types->shape[out_types->rank - 1]}});
    return 1;
}

static int32_t infer_matmul_epilogue(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    *out_types = product_type(graph, node);
    require_others(graph, node, out_types);
    return 1;
}

static int32_t infer_target_matmul(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    *out_types = product_type(graph, node);
    const int64_t columns = out_types->shape[out_types->rank - 1];
    if (operand(node, TARGET_BIAS))
        require_type(graph, node, TARGET_BIAS, &(snug_type){SNUG_F32, 1, {columns}});
    if (operand(node, TARGET_ADDEND))
        require_type(graph, node, TARGET_ADDEND, out_types);
    if (snug_type_elements(snug_type_of(graph, operand(node, TARGET_LABELS))) * columns !=
        snug_type_elements(out_types))
        graph->fail(graph, SNUG_BAD_INPUT, "it needs a label for each row");
    return 1;
}

static int32_t infer_conv_epilogue(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    const int32_t count = infer_product(graph, node, "conv_grad_input", out_types, capacity);
    require_others(graph, node, out_types);
    return count;
}

static int32_t infer_gated(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    out_types[0] = out_types[1] = out_types[2] = *snug_type_of(graph, node->inputs.items[0]);
    if (!snug_dtype_is_float(out_types->dtype) || out_types->rank == 0)
        graph->fail(graph, SNUG_BAD_INPUT, "it takes floating-point tensors that have an axis");
    for (int32_t input = 1; input < node->inputs.count; input++)
        require_type(graph, node, input, out_types);
    return node->inputs.count - !is_fused(node, "gated_with_grad");
}

static int32_t infer_layer_norm_grad(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    return infer_as(graph, node, "layer_norm_grad", 0, out_types, capacity);
}

static const snug_option gated_attributes[] = {OPTIONAL("tanh", BOOL), {0}};
static const snug_option norm_attributes[] = {REQUIRED("center", BOOL), {0}};
static const snug_option pool_attributes[] = {
    REQUIRED("kernel", INTS),    OPTIONAL("strides", INTS),   OPTIONAL("dilations", INTS), OPTIONAL("pads", INTS),
    OPTIONAL("ceil_mode", BOOL), OPTIONAL("count_pad", BOOL), OPTIONAL("shape", INTS),     {0}};
static const snug_option matmul_attributes[] = {OPTIONAL("transpose_a", BOOL), OPTIONAL("transpose_b", BOOL), {0}};
static const snug_option target_attributes[] = {REQUIRED("transpose_b", BOOL), REQUIRED("ignore_index", INT), {0}};
static const snug_option conv_attributes[] = {REQUIRED("strides", INTS), REQUIRED("dilations", INTS),
                                              REQUIRED("pads", INTS),    REQUIRED("groups", INT),
                                              REQUIRED("shape", INTS),   {0}};
static const snug_option attention_attributes[] = {
    REQUIRED("scale", FLOAT), REQUIRED("causal", BOOL), OPTIONAL("dropout", FLOAT),  OPTIONAL("stream", INT),
    OPTIONAL("share", INTS),  OPTIONAL("window", INT),  OPTIONAL("soft_cap", FLOAT), {0}};

static const snug_operator fused_operators[] = {
    OPERATOR("grouped_attention", "q, k, v, mask?, key?, lookback?, prefix? -> y, stats",
             "`windowed_attention`, in which each head of k and v serves several neighbouring heads of q.", 3, 7,
             attention_attributes, .infer = infer_grouped_attention, .traits = SNUG_OP_HEAVY),
    OPERATOR("grouped_attention_grad", "dy, q, k, v, mask?, key?, y, stats, lookback?, prefix? -> dq, dk, dv",
             "The gradient of `grouped_attention`.", 4, 10, attention_attributes, .infer = infer_grouped_attention,
             .traits = SNUG_OP_HEAVY),
    OPERATOR("gated", "gate, up -> y", "`gelu(gate) * up` if it has the attribute `tanh`, else `silu(gate) * up`.", 2,
             2, gated_attributes, .infer = infer_gated),
    OPERATOR("gated_grad", "gate, up, dy -> dgate, dup", "The gradients of `gated`.", 3, 3, gated_attributes,
             .infer = infer_gated),
    OPERATOR("gated_with_grad", "gate, up, dy -> dgate, dup, y", "Those, and `gated` itself.", 3, 3, gated_attributes,
             .infer = infer_gated),
    OPERATOR("layer_norm_grad", "dy, x, scale?, mean, rstd, addend -> dx, dscale, dbias",
             "The standard `layer_norm_grad`, with the addend added to dx.", 2, 6, norm_attributes,
             .infer = infer_layer_norm_grad),
    OPERATOR("relu_avg_pool", "x -> y", "`avg_pool(relu(x))`.", 1, 1, pool_attributes, .infer = infer_relu_avg_pool),
    OPERATOR("relu_max_pool", "x -> y", "`max_pool(relu(x))`.", 1, 1, pool_attributes, .infer = infer_relu_max_pool),
    OPERATOR("avg_pool_relu_grad", "dy, x -> dx", "The gradient of `relu_avg_pool`.", 2, 2, pool_attributes,
             .infer = infer_avg_pool_relu_grad),
    OPERATOR("max_pool_relu_grad", "dy, x -> dx", "The gradient of `relu_max_pool`.", 2, 2, pool_attributes,
             .infer = infer_max_pool_relu_grad),
    OPERATOR("matmul", "a, b, bias? -> y", "The standard `matmul`, which converts b to the dtype of a itself.", 2, 3,
             matmul_attributes, .infer = infer_matmul, .traits = SNUG_OP_HEAVY),
    OPERATOR("matmul_epilogue", "a, b, addend?, y? -> dx",
             "`relu_grad(matmul(a, b) + addend, y)`, less the steps whose input is left out. It may convert b too.", 2,
             4, matmul_attributes, .infer = infer_matmul_epilogue, .traits = SNUG_OP_HEAVY),
    OPERATOR("target_matmul", "a, b, bias?, addend?, labels -> y",
             "`matmul` with a bias or an addend, in the rows whose label is not ignored. Another row may instead be "
             "the addend's, or zeros.",
             2, 5, target_attributes, .infer = infer_target_matmul, .traits = SNUG_OP_HEAVY),
    OPERATOR("conv_grad_input_epilogue", "dy, w, addend?, y? -> dx", "The same for `conv_grad_input`.", 2, 4,
             conv_attributes, .infer = infer_conv_epilogue, .traits = SNUG_OP_HEAVY),
    {0},
};

static const snug_operator *const tables[] = {shared_operators, fused_operators, decode_operators, NULL};
static const snug_operators operators = {sizeof operators, .tables = tables};

const snug_entry fused_operator_entry = {
    .size = sizeof fused_operator_entry,
    .kind = "operator",
    .name = "cpu",
    .summary = "what the cpu kernels fuse standard operators into",
    .table = &operators,
};

void fuse_graph(snug_host *host, snug_graph *graph)
{
    if (!fuse_decoding(graph) && !fuse_layers(graph) && !fuse_epilogues(graph, dnn_emit_epilogue) &&
        !fuse_weight_casts(host, graph) && !fuse_targets(graph))
        fuse_maps(host, graph);
}
