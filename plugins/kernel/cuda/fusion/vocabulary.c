/* Tensor cores want rows of a multiple of 16 bytes, and a vocabulary such as GPT-2's 50,257 has none. The output
 * layer's weight gets classes of zeros instead, so that neither the logits nor their gradient is ever copied. */
#include "fusion.h"

#include "common/emit.h"
#include "kernel/shared/operators.h"

/* Whole lines of the cache. With fewer classes, the product's own padding costs little. */
enum { CLASS_STEP = 64, FEWEST_CLASSES = 4 * CLASS_STEP };
/* The padded weight is a copy, which must be this many times smaller than the logits. */
enum { LEAST_RATIO = 2 };

static snug_value emit_padded(snug_graph *graph, snug_value x, int32_t axis, int64_t length)
{
    static const int64_t zeros[SNUG_MAX_RANK], ones[SNUG_MAX_RANK] = {1, 1, 1, 1, 1, 1, 1, 1};
    snug_type type = *snug_type_of(graph, x);
    type.shape[axis] = length;
    return !x ? x
              : graph->add(graph, "unslice", SNUG_VALUES(x),
                           SNUG_ATTRS(SNUG_INTS("starts", zeros, type.rank), SNUG_INTS("steps", ones, type.rank),
                                      SNUG_INTS("shape", type.shape, type.rank)));
}

static int64_t last_length(snug_graph *graph, snug_value x)
{
    const snug_type *type = snug_type_of(graph, x);
    return type->rank ? type->shape[type->rank - 1] : 0;
}

static void replace_by_part(snug_graph *graph, snug_value old, snug_value padded, int32_t axis)
{
    graph->replace(graph, old, emit_narrow(graph, padded, axis, 0, snug_type_of(graph, old)->shape[axis]));
}

/* `padded` is `narrow` with more columns. */
static void pad_product(snug_graph *graph, const snug_node *product, snug_value narrow, snug_value padded)
{
    const snug_value a = product->inputs.items[0], b = product->inputs.items[1];
    const bool flips_a = snug_attr_int(product->attrs, "transpose_a"),
               flips_b = snug_attr_int(product->attrs, "transpose_b");
    const int32_t rank = snug_type_of(graph, product->output)->rank, b_rank = snug_type_of(graph, b)->rank;
    if (a == b || product->inputs.items[2] || (b == narrow && flips_b))
        return;
    graph->move_to(graph, product);
    if (b == narrow || flips_a) {
        const snug_value whole = graph->add(
            graph, "matmul", SNUG_VALUES(b == narrow ? a : padded, b == narrow ? padded : b), product->attrs);
        replace_by_part(graph, product->output, whole, b == narrow ? rank - 1 : rank - 2);
    } else {
        const snug_value deeper = emit_padded(graph, b, flips_b ? b_rank - 1 : b_rank - 2, last_length(graph, padded));
        graph->replace(graph, product->output,
                       graph->add(graph, "matmul", SNUG_VALUES(padded, deeper), product->attrs));
    }
}

static void pad_readers(snug_graph *graph, snug_value narrow, snug_value padded);

static void pad_reader(snug_graph *graph, const snug_node *reader, snug_value narrow, snug_value padded)
{
    if (is_unclaimed(reader, "matmul") && reader->phase == SNUG_PHASE_BACKWARD)
        pad_product(graph, reader, narrow, padded);
    if (!is_unclaimed(reader, "reshape") || last_length(graph, reader->output) != last_length(graph, narrow))
        return;
    snug_type type = *snug_type_of(graph, reader->output);
    type.shape[type.rank - 1] = last_length(graph, padded);
    graph->move_to(graph, reader);
    pad_readers(graph, reader->output, emit_reshape(graph, padded, type.shape, type.rank));
}

static void pad_readers(snug_graph *graph, snug_value narrow, snug_value padded)
{
    for (int32_t use = 0; use < graph->value(graph, narrow)->uses && !graph->status; use++)
        pad_reader(graph, graph->user(graph, narrow, use), narrow, padded);
}

static const snug_node *loss_reader(snug_graph *graph, snug_value logits, const char *name)
{
    for (int32_t use = 0; use < graph->value(graph, logits)->uses; use++) {
        const snug_node *reader = graph->user(graph, logits, use);
        if (is_unclaimed(reader, name) && snug_attr_int(reader->attrs, "axis") == snug_type_of(graph, logits)->rank - 1)
            return reader;
    }
    return NULL;
}

static void pad_gradient(snug_graph *graph, const snug_node *gradient, snug_value logits)
{
    const snug_value *inputs = gradient->inputs.items;
    graph->move_to(graph, gradient);
    const snug_value padded =
        graph->add(graph, "cuda::padded_cross_entropy_grad", SNUG_VALUES(inputs[0], logits, inputs[2], inputs[3]),
                   SNUG_ATTRS(*snug_attr_get(gradient->attrs, "axis"), *snug_attr_get(gradient->attrs, "ignore_index"),
                              *snug_attr_get(gradient->attrs, "label_smoothing"),
                              SNUG_INT("classes", last_length(graph, inputs[1]))));
    pad_readers(graph, gradient->output, padded);
    graph->move_to(graph, gradient);
    replace_by_part(graph, gradient->output, padded, snug_type_of(graph, logits)->rank - 1);
}

bool pad_vocabulary(const snug_host *host, snug_graph *graph, const snug_node *product)
{
    const snug_type *type = snug_type_of(graph, product->output);
    const snug_value *inputs = product->inputs.items;
    const int64_t classes = last_length(graph, product->output), padded = round_up(classes, CLASS_STEP);
    if ((type->dtype != SNUG_BF16 && type->dtype != SNUG_F16) || classes % ROW_PACK == 0 || classes < FEWEST_CLASSES ||
        !compiles(host, snug_type_elements(type)) || snug_type_of(graph, inputs[1])->rank != 2 ||
        snug_type_elements(type) < LEAST_RATIO * snug_type_elements(snug_type_of(graph, inputs[1])) ||
        !loss_reader(graph, product->output, "cross_entropy"))
        return false;
    graph->move_to(graph, product);
    const snug_value weight = emit_padded(graph, inputs[1], !snug_attr_int(product->attrs, "transpose_b"), padded);
    const snug_value logits = graph->add(
        graph, "matmul", SNUG_VALUES(inputs[0], weight, emit_padded(graph, inputs[2], 0, padded)), product->attrs);
    const snug_node *gradient = loss_reader(graph, product->output, "cross_entropy_grad");
    if (gradient)
        pad_gradient(graph, gradient, logits);
    graph->move_to(graph, product);
    replace_by_part(graph, product->output, logits, type->rank - 1);
    return true;
}

static int32_t infer_padded_gradient(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    const int32_t count = infer_as(graph, node, "cross_entropy_grad", -1, out_types, capacity);
    const int64_t classes = snug_attr_int(node->attrs, "classes");
    if (classes < 1 || classes > last_length(graph, node->inputs.items[1]) ||
        snug_attr_int(node->attrs, "axis") != out_types->rank - 1)
        graph->fail(graph, SNUG_BAD_INPUT, "the classes must be the first columns of the logits");
    return count;
}

static const snug_option attributes[] = {
    REQUIRED("axis", INT),
    REQUIRED("ignore_index", INT),
    REQUIRED("label_smoothing", FLOAT),
    SNUG_OPTION("classes", INT, NULL, .help = "how many columns are not padding", .flags = SNUG_OPTION_REQUIRED),
    {0}};

const snug_operator vocabulary_operators[] = {
    OPERATOR("padded_cross_entropy_grad", "dlosses, logits, labels, logsumexp -> dlogits",
             "`cross_entropy_grad` of the first columns, and zeros in the rest.", 4, 4, attributes,
             .infer = infer_padded_gradient),
    {0},
};
