/* An output projection and its cross-entropy as one operator, which never holds all of the logits. Its loss is one
 * number, so the forward pass can make the gradients but for a factor, and no logit is computed twice. */
#include "common/head.h"

#include "common/util.h"
#include "splits/splits.h"

/* The decomposition's chunks are a quarter of the rows, within these bounds. */
enum { CHUNKS = 4, ROW_STEP = 128, MOST_ROWS = 2048 };
/* Tensor cores want 16-bit rows of a multiple of 16 bytes. Others are padded, to whole lines of the cache. */
enum { ALIGNED_CLASSES = 8, PADDED_CLASSES = 64 };

typedef struct head_gradient {
    const char *flag;
    int32_t input, output;
} head_gradient;

static const head_gradient gradients[] = {{"dx", HEAD_X, HEAD_DX},          {"dweight", HEAD_WEIGHT, HEAD_DWEIGHT},
                                          {"dbias", HEAD_BIAS, HEAD_DBIAS}, {"dh", HEAD_H, HEAD_DH},
                                          {"dup", HEAD_UP, HEAD_DUP},       {0}};

static bool has(const snug_node *node, const char *flag)
{
    return snug_attr_int(node->attrs, flag);
}

/* Of the weight. */
static int32_t class_axis(const snug_node *node)
{
    return !has(node, "transpose_b");
}

static int64_t count_classes(snug_graph *graph, const snug_node *node)
{
    return input_type(graph, node, HEAD_WEIGHT)->shape[class_axis(node)];
}

static bool check_update(snug_graph *graph, const snug_node *node)
{
    if (!input(node, HEAD_H) || !input(node, HEAD_UP))
        return REQUIRE(!input(node, HEAD_H) && !input(node, HEAD_UP) && !has(node, "dh") && !has(node, "dup"),
                       "an update needs both h and up");
    const snug_type *up = input_type(graph, node, HEAD_UP);
    snug_type h = *input_type(graph, node, HEAD_X);
    h.shape[h.rank - 1] = up->shape[1];
    return check_dtype(graph, node, HEAD_UP, FLOATS) && check_rank(graph, node, HEAD_UP, 2, 2) &&
           REQUIRE(up->shape[0] == count_classes(graph, node) && up->shape[1] > 0, "up must be [classes, rank]") &&
           check_type(graph, node, HEAD_H, h);
}

static int32_t infer_head(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    if (!check_dtype(graph, node, HEAD_X, FLOATS) || !check_dtype(graph, node, HEAD_WEIGHT, FLOATS) ||
        !check_dtype(graph, node, HEAD_LABELS, INDEXES) || !check_rank(graph, node, HEAD_X, 1, SNUG_MAX_RANK) ||
        !check_rank(graph, node, HEAD_WEIGHT, 2, 2))
        return 0;
    const snug_type *x = input_type(graph, node, HEAD_X), *weight = input_type(graph, node, HEAD_WEIGHT);
    const snug_type labels = reduced_type(x, BIT(x->rank - 1), false);
    if (!REQUIRE(snug_type_elements(x) > 0 && snug_type_elements(weight) > 0, "x and the weight may not be empty") ||
        !REQUIRE(x->shape[x->rank - 1] == weight->shape[!class_axis(node)], "x and the weight differ in features") ||
        !REQUIRE(input(node, HEAD_BIAS) || !has(node, "dbias"), "`dbias` needs a bias") ||
        !check_type(graph, node, HEAD_LABELS, with_dtype(&labels, input_type(graph, node, HEAD_LABELS)->dtype)) ||
        !check_optional_type(graph, node, HEAD_BIAS, float32_vector(count_classes(graph, node))) ||
        !check_optional_type(graph, node, HEAD_CLASS_WEIGHTS, float32_vector(count_classes(graph, node))) ||
        !REQUIRE(!input(node, HEAD_CLASS_WEIGHTS) || snug_attr_float(node->attrs, "label_smoothing") == 0,
                 "class weights take no label smoothing") ||
        !check_update(graph, node))
        return 0;
    for (int32_t k = 0; k < HEAD_OUTPUTS; k++)
        out_types[k] = (snug_type){.dtype = SNUG_F32};
    out_types[HEAD_ARGMAX] = with_dtype(&labels, SNUG_I64);
    for (const head_gradient *made = gradients; made->flag; made++)
        if (has(node, made->flag))
            out_types[made->output] = with_dtype(input_type(graph, node, made->input), SNUG_F32);
    return HEAD_OUTPUTS;
}

static void differentiate_head(snug_graph *graph, const snug_node *node, const snug_value *output_gradients,
                               const uint8_t *wanted, snug_value *out_input_gradients)
{
    if (!output_gradients[HEAD_SUM])
        return;
    snug_value first = node->output;
    for (const head_gradient *made = gradients; made->flag && first == node->output; made++)
        if (wanted[made->input] && !has(node, made->flag))
            first =
                add_related(graph, node, "linear_cross_entropy", node->inputs,
                            SNUG_ATTRS(SNUG_FLAG("argmax", false), SNUG_FLAG("dx", wanted[HEAD_X]),
                                       SNUG_FLAG("dweight", wanted[HEAD_WEIGHT]), SNUG_FLAG("dbias", wanted[HEAD_BIAS]),
                                       SNUG_FLAG("dh", wanted[HEAD_H]), SNUG_FLAG("dup", wanted[HEAD_UP])));
    for (const head_gradient *made = gradients; first && made->flag; made++)
        if (wanted[made->input])
            out_input_gradients[made->input] = cast_like(
                graph, times(graph, first + made->output, output_gradients[HEAD_SUM]), input(node, made->input));
}

/* ---- The same with simpler operators ---- */

/* Zeros lengthen the axis. */
static snug_value padded_to(snug_graph *graph, snug_value x, int32_t axis, int64_t length)
{
    static const int64_t starts[] = {0, 0}, steps[] = {1, 1};
    snug_type type = *snug_type_of(graph, x);
    if (!x || type.shape[axis] == length)
        return x;
    type.shape[axis] = length;
    return graph->add(graph, "unslice", SNUG_VALUES(x),
                      SNUG_ATTRS(SNUG_INTS("starts", starts, type.rank), SNUG_INTS("steps", steps, type.rank),
                                 shape_attribute(&type)));
}

/* The bias, with more classes that have no probability. */
static snug_value masking_bias(snug_graph *graph, const snug_node *node, int64_t padded)
{
    const snug_type real = float32_vector(count_classes(graph, node)), rest = float32_vector(padded - real.shape[0]);
    const snug_value bias = input(node, HEAD_BIAS) ? input(node, HEAD_BIAS) : emit_filled(graph, &real, 0);
    return graph->add(graph, "concat", SNUG_VALUES(bias, emit_filled(graph, &rest, -INFINITY)),
                      SNUG_ATTRS(SNUG_INT("axis", 0)));
}

static snug_value project(snug_graph *graph, const snug_node *node, snug_value x, snug_value weight, snug_value bias)
{
    return add_related(graph, node, "matmul", SNUG_VALUES(x, cast_like(graph, weight, x), bias), SNUG_NO_ATTRS);
}

/* `inputs` are as the node's, with x and h as matrices. */
static snug_value updated_products(snug_graph *graph, const snug_node *node, const snug_value *inputs)
{
    const snug_value products = project(graph, node, inputs[HEAD_X], inputs[HEAD_WEIGHT], inputs[HEAD_BIAS]),
                     h = inputs[HEAD_H];
    return h ? plus(graph, products, product(graph, h, false, cast_like(graph, inputs[HEAD_UP], h), true)) : products;
}

/* The logits, and the hyperbolic tangent on the way to them if they are capped. */
typedef struct capped {
    snug_value logits, tangent;
} capped;

static capped scale_and_cap(snug_graph *graph, const snug_node *node, snug_value products)
{
    const double scale = snug_attr_float(node->attrs, "scale"), cap = snug_attr_float(node->attrs, "soft_cap");
    if (cap == 0)
        return (capped){scale == 1 ? products : scaled(graph, widen(graph, products), scale), SNUG_NO_VALUE};
    const snug_value tangent = emit_unary(graph, "tanh", scaled(graph, widen(graph, products), scale / cap));
    return (capped){scaled(graph, tangent, cap), tangent};
}

static snug_value sum_all(snug_graph *graph, snug_value vector)
{
    return emit_reduce(graph, "sum", widen(graph, vector), BIT(0), false);
}

static snug_value unless_ignored(snug_graph *graph, const snug_node *node, snug_value guesses, snug_value labels)
{
    const int64_t index = snug_attr_int(node->attrs, "ignore_index");
    const snug_value ignored = emit_binary(graph, "equal", emit_cast(graph, labels, SNUG_I64),
                                           graph->constant(graph, &(snug_type){.dtype = SNUG_I64}, &index));
    return fill_where(graph, ignored, 0, guesses);
}

/* Multiplies each row's number by the weight of its label's class. */
static snug_value weighted(snug_graph *graph, const snug_node *node, const snug_value *inputs, snug_value x)
{
    if (!inputs[HEAD_CLASS_WEIGHTS])
        return x;
    const snug_value classes = unless_ignored(graph, node, inputs[HEAD_LABELS], inputs[HEAD_LABELS]);
    return times(
        graph, widen(graph, x),
        graph->add(graph, "gather", SNUG_VALUES(inputs[HEAD_CLASS_WEIGHTS], classes), SNUG_ATTRS(SNUG_INT("axis", 0))));
}

static snug_value as_rows(snug_graph *graph, snug_value x)
{
    const snug_type *type = snug_type_of(graph, x);
    if (!x || graph->status)
        return SNUG_NO_VALUE;
    return emit_reshape(graph, x, (int64_t[]){span_of(type, 0, type->rank - 1), type->shape[type->rank - 1]}, 2);
}

static snug_value flattened(snug_graph *graph, snug_value x)
{
    return reshape_to(graph, x, float32_vector(snug_type_elements(snug_type_of(graph, x))));
}

static void accumulate(snug_graph *graph, snug_value *sum, snug_value term)
{
    if (term)
        *sum = *sum ? plus(graph, *sum, widen(graph, term)) : widen(graph, term);
}

/* Gives the outputs for some of the rows. The inputs are the node's, but the weight, the bias and up may be padded to
 * more classes, and then so are dweight and dup. */
static void add_chunk(snug_graph *graph, const snug_node *node, const snug_value *inputs, snug_value *out_parts)
{
    const snug_attrs last_axis = SNUG_ATTRS(SNUG_INT("axis", 1));
    const snug_value x = inputs[HEAD_X], weight = inputs[HEAD_WEIGHT], labels = inputs[HEAD_LABELS];
    const snug_value products = updated_products(graph, node, inputs);
    const capped made = scale_and_cap(graph, node, emit_narrow(graph, products, 1, 0, count_classes(graph, node)));
    const snug_value losses = add_related(graph, node, "cross_entropy", SNUG_VALUES(made.logits, labels), last_axis);
    out_parts[HEAD_SUM] = sum_all(graph, weighted(graph, node, inputs, losses));
    if (has(node, "argmax"))
        out_parts[HEAD_ARGMAX] =
            unless_ignored(graph, node, graph->add(graph, "argmax", SNUG_VALUES(made.logits), last_axis), labels);
    if (graph->status ||
        !(has(node, "dx") || has(node, "dweight") || has(node, "dbias") || has(node, "dh") || has(node, "dup")))
        return;

    /* No loss scale keeps these gradients within the range of float16. */
    const snug_dtype dtype = snug_type_of(graph, x)->dtype == SNUG_BF16 ? SNUG_BF16 : SNUG_F32;
    const snug_value scales = weighted(
        graph, node, inputs, emit_filled(graph, snug_type_of(graph, losses), snug_attr_float(node->attrs, "scale")));
    /* Where the padding's gradient is zero anyway, it stays, which saves two copies. */
    const bool plain = !made.tangent && snug_attr_float(node->attrs, "scale") == 1 &&
                       snug_attr_float(node->attrs, "label_smoothing") == 0;
    const snug_value read = plain ? products : made.logits, logits = dtype == SNUG_F32 ? widen(graph, read) : read;
    snug_value errors =
        add_related(graph, node, "cross_entropy_grad", SNUG_VALUES(scales, logits, labels, losses + 1), last_axis);
    if (made.tangent)
        errors = emit_binary(graph, "tanh_grad", errors, made.tangent);
    if (has(node, "dbias"))
        out_parts[HEAD_DBIAS] =
            emit_narrow(graph, emit_reduce(graph, "sum", errors, BIT(0), false), 0, 0, count_classes(graph, node));
    errors = padded_to(graph, emit_cast(graph, errors, dtype), 1, snug_type_of(graph, products)->shape[1]);
    if (has(node, "dx"))
        out_parts[HEAD_DX] =
            widen(graph, product(graph, errors, false, emit_cast(graph, weight, dtype), class_axis(node)));
    if (has(node, "dweight")) {
        const snug_value pair[] = {errors, emit_cast(graph, x, dtype)};
        out_parts[HEAD_DWEIGHT] = product(graph, pair[class_axis(node)], true, pair[!class_axis(node)], false);
    }
    if (has(node, "dh"))
        out_parts[HEAD_DH] =
            widen(graph, product(graph, errors, false, emit_cast(graph, inputs[HEAD_UP], dtype), false));
    if (has(node, "dup"))
        out_parts[HEAD_DUP] = product(graph, errors, true, emit_cast(graph, inputs[HEAD_H], dtype), false);
}

static snug_value join_rows(snug_graph *graph, const snug_node *node, int32_t output, snug_values parts)
{
    if (!parts.items[0])
        return SNUG_NO_VALUE;
    return reshape_to(graph, graph->add(graph, "concat", parts, SNUG_ATTRS(SNUG_INT("axis", 0))),
                      *snug_type_of(graph, node->output + output));
}

/* Zeros for the outputs that have no value. */
static void fill_outputs(snug_graph *graph, const snug_node *node, snug_value *outputs)
{
    for (int32_t k = 0; k < HEAD_OUTPUTS; k++)
        if (!outputs[k])
            outputs[k] = emit_filled(graph, snug_type_of(graph, node->output + k), 0);
}

static void decompose_head(snug_graph *graph, const snug_node *node, snug_value *out_outputs)
{
    const snug_value x = as_rows(graph, input(node, HEAD_X)), labels = flattened(graph, input(node, HEAD_LABELS));
    const int64_t rows = snug_type_of(graph, x)->shape[0], classes = count_classes(graph, node);
    const int64_t step = clamp(round_up(ceil_div(rows, CHUNKS), ROW_STEP), ROW_STEP, MOST_ROWS);
    const bool aligned = snug_type_of(graph, x)->dtype == SNUG_F32 || classes % ALIGNED_CLASSES == 0;
    const int64_t padded = aligned ? classes : round_up(classes, PADDED_CLASSES);
    const snug_value weight = padded_to(graph, cast_like(graph, input(node, HEAD_WEIGHT), x), class_axis(node), padded);
    const snug_value bias = aligned ? input(node, HEAD_BIAS) : masking_bias(graph, node, padded);
    const snug_value h = as_rows(graph, input(node, HEAD_H)), up = padded_to(graph, input(node, HEAD_UP), 0, padded);
    const int32_t chunks = (int32_t)ceil_div(rows, step);
    snug_value *dx = graph->allocate(graph, chunks * (int64_t)sizeof *dx), sums[HEAD_OUTPUTS] = {0};
    snug_value *dh = graph->allocate(graph, chunks * (int64_t)sizeof *dh);
    snug_value *guesses = graph->allocate(graph, chunks * (int64_t)sizeof *guesses);
    for (int32_t i = 0; i < chunks && !graph->status; i++) {
        const int64_t first = i * step, count = snug_min(step, rows - first);
        const snug_value inputs[] = {emit_narrow(graph, x, 0, first, count),
                                     weight,
                                     emit_narrow(graph, labels, 0, first, count),
                                     bias,
                                     input(node, HEAD_CLASS_WEIGHTS),
                                     h ? emit_narrow(graph, h, 0, first, count) : SNUG_NO_VALUE,
                                     up};
        snug_value parts[HEAD_OUTPUTS] = {0};
        add_chunk(graph, node, inputs, parts);
        dx[i] = parts[HEAD_DX];
        dh[i] = parts[HEAD_DH];
        guesses[i] = parts[HEAD_ARGMAX];
        accumulate(graph, &sums[HEAD_SUM], parts[HEAD_SUM]);
        accumulate(graph, &sums[HEAD_DWEIGHT], parts[HEAD_DWEIGHT]);
        accumulate(graph, &sums[HEAD_DBIAS], parts[HEAD_DBIAS]);
        accumulate(graph, &sums[HEAD_DUP], parts[HEAD_DUP]);
    }
    if (graph->status)
        return;
    sums[HEAD_DX] = join_rows(graph, node, HEAD_DX, (snug_values){dx, chunks});
    sums[HEAD_DH] = join_rows(graph, node, HEAD_DH, (snug_values){dh, chunks});
    sums[HEAD_ARGMAX] = join_rows(graph, node, HEAD_ARGMAX, (snug_values){guesses, chunks});
    if (has(node, "dweight"))
        sums[HEAD_DWEIGHT] = emit_narrow(graph, sums[HEAD_DWEIGHT], class_axis(node), 0, classes);
    if (has(node, "dup"))
        sums[HEAD_DUP] = emit_narrow(graph, sums[HEAD_DUP], 0, 0, classes);
    fill_outputs(graph, node, sums);
    memcpy(out_outputs, sums, sizeof sums);
}

/* ---- Ranks ---- */

static int32_t split_head(snug_graph *graph, const snug_node *node, int32_t way, snug_split *out_split)
{
    (void)way;
    out_split->parts = count_classes(graph, node);
    out_split->flags = SNUG_SPLIT_CONTIGUOUS;
    out_split->inputs[HEAD_WEIGHT].axis = class_axis(node);
    out_split->inputs[HEAD_BIAS].axis = out_split->inputs[HEAD_UP].axis = 0;
    for (int32_t k = 0; k < HEAD_OUTPUTS; k++)
        out_split->outputs[k].axis = SNUG_SPLIT_OWN;
    return 1;
}

/* A rank holds the logits of its own classes, for the shares of `cross_entropy` and `argmax`. Those read their types
 * from whole nodes, which nothing else uses. The backward pass goes through the shares, and needs no gradient made
 * ahead. */
static void emit_head_share(snug_graph *graph, const snug_node *node, const snug_split *split, const snug_share *share,
                            const snug_value *inputs, snug_value *out_outputs)
{
    const snug_attrs last_axis = SNUG_ATTRS(SNUG_INT("axis", 1));
    const snug_value x = as_rows(graph, inputs[HEAD_X]), labels = flattened(graph, inputs[HEAD_LABELS]);
    const snug_value rows[] = {x,
                               inputs[HEAD_WEIGHT],
                               labels,
                               inputs[HEAD_BIAS],
                               inputs[HEAD_CLASS_WEIGHTS],
                               as_rows(graph, inputs[HEAD_H]),
                               inputs[HEAD_UP]};
    const snug_value logits = scale_and_cap(graph, node, updated_products(graph, node, rows)).logits;
    const snug_value whole = project(graph, node, x, input(node, HEAD_WEIGHT), SNUG_NO_VALUE);
    const snug_value loss = add_related(graph, node, "cross_entropy", SNUG_VALUES(whole, labels), last_axis);
    const snug_value guess = graph->add(graph, "argmax", SNUG_VALUES(whole), last_axis);
    if (graph->status)
        return;
    snug_value made[2], sums[HEAD_OUTPUTS] = {0};
    emit_cross_entropy_share(graph, graph->value(graph, loss)->producer, split, share, (snug_value[]){logits, labels},
                             made);
    sums[HEAD_SUM] = sum_all(graph, weighted(graph, node, rows, made[0]));
    if (has(node, "argmax")) {
        const snug_split by_classes = {sizeof by_classes, split->flags, split->parts, &(snug_split_axis){1, 1},
                                       split->outputs};
        emit_argmax_share(graph, graph->value(graph, guess)->producer, &by_classes, share, &logits, made);
        sums[HEAD_ARGMAX] =
            reshape_to(graph, unless_ignored(graph, node, made[0], labels), *input_type(graph, node, HEAD_LABELS));
    }
    fill_outputs(graph, node, sums);
    memcpy(out_outputs, sums, sizeof sums);
}

static int32_t label_range(snug_graph *graph, const snug_node *node, int32_t index, snug_range *out_range)
{
    *out_range = (snug_range){.high = count_classes(graph, node), .exempt = snug_attr_int(node->attrs, "ignore_index")};
    return index == HEAD_LABELS;
}

static const snug_option attributes[] = {
    SNUG_OPTION("transpose_b", BOOL, "false", .help = "the weight is [classes, features]"),
    SNUG_OPTION("scale", FLOAT, "1", .help = "of the product and its bias"),
    SNUG_OPTION("soft_cap", FLOAT, "0", .help = "0 for none", .max = INFINITY),
    SNUG_OPTION("ignore_index", INT, "-100", .help = "a label that is skipped"),
    SNUG_OPTION("label_smoothing", FLOAT, "0", .help = "the share of the target that is spread evenly", .max = 1),
    SNUG_OPTION("argmax", BOOL, "false", .help = "make that output"),
    SNUG_OPTION("dx", BOOL, "false", .help = "make that output"),
    SNUG_OPTION("dweight", BOOL, "false", .help = "make that output"),
    SNUG_OPTION("dbias", BOOL, "false", .help = "make that output"),
    SNUG_OPTION("dh", BOOL, "false", .help = "make that output"),
    SNUG_OPTION("dup", BOOL, "false", .help = "make that output"),
    {0}};

const snug_operator head_operators[] = {
    OPERATOR("linear_cross_entropy",
             "x, weight, labels, bias?, class_weights?, h?, up? -> sum, argmax, dx, dweight, dbias, dh, dup",
             "The float32 sum of `cross_entropy` along the last axis of the logits `z = scale * matmul(x, weight, "
             "bias)`, or of `soft_cap * tanh(z / soft_cap)`. With a low-rank update, `h up'` is added to the product, "
             "where up is [classes, rank]. Each loss is multiplied by its label's class weight, which takes no label "
             "smoothing and gets no gradient. The weight is one matrix of any floating-point type, "
             "which may be rounded to that of x. `argmax` is int64 of the labels' shape, and 0 where the label is "
             "ignored or it is not asked for. The last five outputs are the sum's float32 gradients, made ahead "
             "for the gradient rule, or a scalar 0 if they are not asked for. Only the sum carries a gradient.",
             3, HEAD_INPUTS, infer_head, HEAVY, .float32_inputs = BIT(HEAD_BIAS) | BIT(HEAD_CLASS_WEIGHTS),
             .attributes = attributes, .gradient = differentiate_head, .decompose = decompose_head,
             .index_range = label_range, SPLITS(head, head)),
    {0}};
