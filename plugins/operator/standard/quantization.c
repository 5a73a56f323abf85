/* Weights in ggml's block formats. */
#include "splits/splits.h"

#include "common/ggml_blocks.h"

#include <snug/half.h>

static block_format format_of(const snug_node *node)
{
    return strcmp(snug_attr_string(node->attrs, "format"), "q8_0") == 0 ? Q8_0 : Q4_0;
}

static int32_t infer_dequantize(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *blocks = input_type(graph, node, 0);
    const int64_t to = snug_attr_int(node->attrs, "to"), transposed = snug_attr_int(node->attrs, "transpose");
    if (!check_dtype(graph, node, 0, BIT(SNUG_U8)) || !check_rank(graph, node, 0, 3, 3) ||
        !REQUIRE(blocks->shape[2] == format_of(node), "a block has %d bytes", (int)format_of(node)) ||
        !REQUIRE(to == SNUG_F32 || to == SNUG_BF16 || to == SNUG_F16, "`to` must be a floating-point dtype"))
        return 0;
    *out_types = (snug_type){(snug_dtype)to, 2, {0}};
    out_types->shape[transposed] = blocks->shape[0];
    out_types->shape[!transposed] = blocks->shape[1] * BLOCK_WEIGHTS;
    return check_size(graph, node, out_types);
}

static snug_value bytes_at(snug_graph *graph, snug_value blocks, int64_t first, int64_t count)
{
    return widen(graph, emit_narrow(graph, blocks, 2, first, count));
}

static snug_value high_bits(snug_graph *graph, snug_value bytes, int shift)
{
    return emit_unary(graph, "floor", scaled(graph, bytes, 1.0 / (1 << shift)));
}

/* A float16's sign and exponent choose where its mantissa starts, and what one step of that is worth. */
static snug_value scales_of(snug_graph *graph, snug_value blocks)
{
    enum { MANTISSA_BITS = 10, RANGES = 64 };
    float starts[RANGES], steps[RANGES];
    for (int range = 0; range < RANGES; range++) {
        starts[range] = snug_f16_to_float((uint16_t)(range << MANTISSA_BITS));
        steps[range] = snug_f16_to_float((uint16_t)(range << MANTISSA_BITS | 1)) - starts[range];
    }
    const snug_value high = bytes_at(graph, blocks, 1, 1), range = high_bits(graph, high, MANTISSA_BITS - 8);
    const snug_value bits = plus(graph, scaled(graph, high, 1 << 8), bytes_at(graph, blocks, 0, 1));
    const snug_value mantissa = minus(graph, bits, scaled(graph, range, 1 << MANTISSA_BITS));
    const snug_value index = emit_cast(graph, range, SNUG_I64);
    const snug_type type = float32_vector(RANGES);
    snug_value picked[2];
    for (int i = 0; i < 2; i++)
        picked[i] = graph->add(graph, "gather", SNUG_VALUES(graph->constant(graph, &type, i ? steps : starts), index),
                               SNUG_ATTRS(SNUG_INT("axis", 0)));
    return plus(graph, picked[0], times(graph, picked[1], mantissa));
}

static snug_value levels_of(snug_graph *graph, snug_value blocks, block_format format)
{
    const snug_value bytes = bytes_at(graph, blocks, BLOCK_SCALE_BYTES, format - BLOCK_SCALE_BYTES);
    if (format == Q8_0)
        return minus(graph, bytes, scaled(graph, high_bits(graph, bytes, 7), 1 << 8));
    const snug_value high = high_bits(graph, bytes, 4), low = minus(graph, bytes, scaled(graph, high, 1 << 4));
    return shifted(graph, graph->add(graph, "concat", SNUG_VALUES(low, high), SNUG_ATTRS(SNUG_INT("axis", 2))), -8);
}

static void decompose_dequantize(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const snug_value blocks = input(node, 0);
    const snug_type *type = snug_type_of(graph, blocks);
    const snug_value levels = levels_of(graph, blocks, format_of(node));
    const snug_value weights = cast_like(graph, times(graph, levels, scales_of(graph, blocks)), node->output);
    const snug_value rows =
        emit_reshape(graph, weights, (const int64_t[]){type->shape[0], type->shape[1] * BLOCK_WEIGHTS}, 2);
    out_outputs[0] = snug_attr_int(node->attrs, "transpose") ? emit_swap_axes(graph, rows, 0, 1) : rows;
}

/* By rows, or by whole blocks. */
static int32_t split_dequantize(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    out_split->parts = input_type(graph, node, 0)->shape[way];
    out_split->inputs[0].axis = way;
    out_split->outputs[0] = (snug_split_axis){way != snug_attr_int(node->attrs, "transpose"), way ? BLOCK_WEIGHTS : 1};
    return 2;
}

static const snug_option dequantize_attributes[] = {
    REQUIRED("format", STRING, .choices = "q8_0|q4_0", .help = "ggml's block format"),
    REQUIRED("to", INT, .help = "a floating-point `snug_dtype`"),
    SNUG_OPTION("transpose", BOOL, "false", .help = "w is [32 B, N]"),
    {0}};

const snug_operator quantization_operators[] = {
    OPERATOR(
        "dequantize", "blocks -> w",
        "uint8 [N, B, bytes] to [N, 32 B]. A block is a finite little-endian float16 d, and then 32 int8 q, which "
        "give `d * q` (`q8_0`), or 16 bytes whose low nibbles and then whose high ones give `d * (q - 8)` (`q4_0`).",
        1, 1, infer_dequantize, .attributes = dequantize_attributes, .gradient = zero_gradient,
        .decompose = decompose_dequantize, .split = split_dequantize),
    {0}};
