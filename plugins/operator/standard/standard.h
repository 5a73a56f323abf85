/* What the families of standard operators share. */
#ifndef STANDARD_H
#define STANDARD_H

#include "common/emit.h"
#include "common/text.h"

#include <inttypes.h>
#include <math.h>
#include <snug/random.h>

/* One row of a family's table. The shape rule comes last, and may be followed by any other fields. */
#define OPERATOR(name_, signature_, summary_, min_inputs_, max_inputs_, ...)                                  \
    {                                                                                                         \
        .size = sizeof(snug_operator), .name = (name_), .version = 1, .signature = (signature_),              \
        .summary = (summary_), .min_inputs = (min_inputs_), .max_inputs = (max_inputs_), .infer = __VA_ARGS__ \
    }
#define REQUIRED(name_, type_, ...) SNUG_OPTION(name_, type_, NULL, .flags = SNUG_OPTION_REQUIRED, __VA_ARGS__)
#define FOLLOWS .precision = SNUG_PRECISION_FOLLOW
#define ELEMENTWISE .traits = SNUG_OP_ELEMENTWISE
#define HEAVY .traits = SNUG_OP_HEAVY, .precision = SNUG_PRECISION_LOW
#define BIT(k) (1U << (k))

extern const snug_operator view_operators[], movement_operators[], indexing_operators[], unary_operators[],
    binary_operators[], activation_operators[], reduction_operators[], matmul_operators[], quantization_operators[],
    convolution_operators[], pooling_operators[], sampling_operators[], softmax_operators[], head_operators[],
    normalization_operators[], attention_operators[], rotary_operators[], recurrence_operators[], update_operators[],
    collective_operators[];

/* ---- Shape rules. A check that fails records why and returns false. ---- */

/* Far above any real tensor, and low enough that sums of lengths cannot overflow. */
#define MAX_ELEMENTS (INT64_C(1) << 56)

/* Sets of dtypes. */
enum {
    FLOATS = BIT(SNUG_F32) | BIT(SNUG_BF16) | BIT(SNUG_F16),
    INDEXES = BIT(SNUG_I64) | BIT(SNUG_I32),
    NUMBERS = FLOATS | INDEXES | BIT(SNUG_U8),
    BOOLS = BIT(SNUG_BOOL),
    ANY_DTYPE = NUMBERS | BOOLS
};

/* Names the inputs' types before the reason. The host names the node. */
void report_refusal(snug_graph *graph, const snug_node *node, const char *format, ...) SNUG_PRINTF(3);
/* For use where `graph` and `node` are in scope. The message is worked out only on failure. */
#define REQUIRE(condition, ...) ((condition) || (report_refusal(graph, node, __VA_ARGS__), false))

static inline snug_value input(const snug_node *node, int32_t index)
{
    return index < node->inputs.count ? node->inputs.items[index] : SNUG_NO_VALUE;
}

static inline const snug_type *input_type(snug_graph *graph, const snug_node *node, int32_t index)
{
    return snug_type_of(graph, input(node, index));
}

/* Once the shape rule has checked it. */
static inline int32_t axis_of(const snug_node *node)
{
    return (int32_t)snug_attr_int(node->attrs, "axis");
}

static inline snug_type with_dtype(const snug_type *type, snug_dtype dtype)
{
    snug_type result = *type;
    result.dtype = dtype;
    return result;
}

static inline snug_type float32_vector(int64_t length)
{
    return (snug_type){SNUG_F32, 1, {length}};
}

/* The attribute `axes`, as bits. */
uint32_t reduced_axes(const snug_node *node);
/* Drops the axes whose bits are set or, with `keep`, gives them length 1. */
snug_type reduced_type(const snug_type *type, uint32_t axes, bool keep);
/* The product of the lengths of axes `first` to `end` - 1. */
int64_t span_of(const snug_type *type, int32_t first, int32_t end);
/* Widens `type`'s shape to what it and `other` broadcast to, if they do. Records nothing. */
bool broadcast_into(snug_type *type, const snug_type *other);

bool check_dtype(snug_graph *graph, const snug_node *node, int32_t index, uint32_t dtypes);
/* The input has the dtype of input `model`. */
bool check_dtype_like(snug_graph *graph, const snug_node *node, int32_t index, int32_t model);
bool check_rank(snug_graph *graph, const snug_node *node, int32_t index, int32_t least, int32_t most);
bool check_type(snug_graph *graph, const snug_node *node, int32_t index, snug_type wanted);
bool check_optional_type(snug_graph *graph, const snug_node *node, int32_t index, snug_type wanted);
bool check_random_key(snug_graph *graph, const snug_node *node, int32_t index);
/* The attribute `share`, if it is there, places `type` in a whole tensor. */
bool check_share(snug_graph *graph, const snug_node *node, const snug_type *type);
/* The attribute `axis` is below `rank`. */
bool check_axis(snug_graph *graph, const snug_node *node, int32_t rank);
/* The attribute `axes` lists distinct axes below `rank`. */
bool check_axes(snug_graph *graph, const snug_node *node, int32_t rank);
/* The attribute holds `count` integers from `least` to `most`. */
bool check_list(snug_graph *graph, const snug_node *node, const char *name, int32_t count, int64_t least, int64_t most);
/* No product of the type's lengths is above MAX_ELEMENTS. */
bool check_size(snug_graph *graph, const snug_node *node, const snug_type *type);
/* Reads the attribute `shape`, as a type with input 0's dtype. */
bool read_shape(snug_graph *graph, const snug_node *node, snug_type *out_type);
/* The attributes `starts` and `steps` pick `part` out of `whole`. */
bool check_slice(snug_graph *graph, const snug_node *node, const snug_type *whole, const snug_type *part);
/* Writes the spatial lengths that a sliding window gives on `x`, by the attributes that convolutions and pools share.
 */
bool slide_window(snug_graph *graph, const snug_node *node, const snug_type *x, const int64_t *kernel, snug_type *y);

/* The output has the type of input 0, and so has any other input. */
int32_t infer_like_input(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity);
int32_t infer_like_float_inputs(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity);

/* The view that is input 0 itself. */
int32_t view_whole(snug_graph *graph, const snug_node *node, int32_t output, const int64_t *input_strides,
                   snug_view *out_view);

#define WINDOW_ATTRIBUTES                                                         \
    REQUIRED("strides", INTS, .help = "for each spatial axis, at least 1"),       \
        REQUIRED("dilations", INTS, .help = "for each spatial axis, at least 1"), \
        REQUIRED("pads", INTS, .help = "all the starts, then all the ends; at least 0")
#define SLICE_ATTRIBUTES                                                 \
    REQUIRED("starts", INTS, .help = "the first index along each axis"), \
        REQUIRED("steps", INTS, .help = "for each axis, at least 1")
#define STREAM_ATTRIBUTE \
    SNUG_OPTION("stream", INT, "0", .help = "tells this node's random numbers from others'", .max = UINT32_MAX)
#define SHARE_ATTRIBUTE                                                                                              \
    SNUG_OPTION("share", INTS, NULL,                                                                                 \
                .help = "where the dropped tensor is a rank's share of a larger one, whose mask it gets: the axis, " \
                        "the first index along it, and its whole length")

/* ---- Gradient rules and decompositions ---- */

/* Defines the rule NAME_gradient for an operator of whose inputs only the first gets a gradient. The expression
 * may use `graph`, `node`, the input `x`, the output `y` and its gradient `dy`. */
#define GRADIENT(name, ...)                                                                                   \
    static void name##_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients, \
                                const uint8_t *wanted, snug_value *out_input_gradients)                       \
    {                                                                                                         \
        const snug_value x = input(node, 0), y = node->output, dy = output_gradients[0];                      \
        (void)graph, (void)x, (void)y;                                                                        \
        if (wanted[0] && dy)                                                                                  \
            out_input_gradients[0] = (__VA_ARGS__);                                                           \
    }

/* For piecewise-constant operators. */
void zero_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients, const uint8_t *wanted,
                   snug_value *out_input_gradients);
/* Gives the first three inputs the three outputs of a gradient node. */
void hand_out_three(snug_value first_output, const uint8_t *wanted, snug_value *out_input_gradients);

/* Adds a node with the attributes that `op` shares with `node`, where those in `extra` go first. */
snug_value add_related(snug_graph *graph, const snug_node *node, const char *op, snug_values inputs, snug_attrs extra);

/* The same contents, for a gradient to read. A weight's 16-bit copy is made again rather than kept from the forward
 * pass, unless several nodes share it, and so is one that is widened from blocks. */
snug_value reread(snug_graph *graph, snug_value value);

static inline snug_attr shape_attribute(const snug_type *type)
{
    return SNUG_INTS("shape", type->shape, type->rank);
}

static inline snug_value plus(snug_graph *graph, snug_value a, snug_value b)
{
    return emit_binary(graph, "add", a, b);
}

static inline snug_value minus(snug_graph *graph, snug_value a, snug_value b)
{
    return emit_binary(graph, "sub", a, b);
}

static inline snug_value times(snug_graph *graph, snug_value a, snug_value b)
{
    return emit_binary(graph, "mul", a, b);
}

static inline snug_value over(snug_graph *graph, snug_value a, snug_value b)
{
    return emit_binary(graph, "div", a, b);
}

static inline snug_value scaled(snug_graph *graph, snug_value x, double factor)
{
    return factor == 1 ? x : emit_with_scalar(graph, "mul", x, factor);
}

static inline snug_value shifted(snug_graph *graph, snug_value x, double term)
{
    return term == 0 ? x : emit_with_scalar(graph, "add", x, term);
}

static inline snug_value widen(snug_graph *graph, snug_value x)
{
    return emit_cast(graph, x, SNUG_F32);
}

static inline snug_value cast_like(snug_graph *graph, snug_value x, snug_value model)
{
    return emit_cast(graph, x, snug_type_of(graph, model)->dtype);
}

static inline snug_value reshape_to(snug_graph *graph, snug_value x, snug_type type)
{
    return emit_reshape(graph, x, type.shape, type.rank);
}

snug_value one_minus(snug_graph *graph, snug_value x);
/* `value` where the condition holds, else x. */
snug_value fill_where(snug_graph *graph, snug_value condition, double value, snug_value x);
/* x where the condition holds, else 0. */
snug_value keep_where(snug_graph *graph, snug_value condition, snug_value x);
snug_value product(snug_graph *graph, snug_value a, bool transpose_a, snug_value b, bool transpose_b);
/* The int64 values 0 to `length` - 1, followed by `trailing` axes of length 1. */
snug_value positions(snug_graph *graph, int64_t length, int32_t trailing);

#endif
