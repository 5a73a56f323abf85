/* A network's first convolution has too few channels for tensor cores. Space to depth makes each block of its strides
 * one pixel with more channels, in the image and in the weight, which leaves a convolution of stride 1. */
#include "fusion.h"

#include "kernel/shared/operators.h"

enum { MOST_CHANNELS = 4 };

typedef struct folding {
    const int64_t *strides, *pads;
    snug_type image, weight; /* folded */
} folding;

static snug_value emit_folded(snug_graph *graph, const char *op, snug_value x, const int64_t *strides,
                              const int64_t *pads, const snug_type *type)
{
    static const int64_t none[2];
    /* It narrows as it goes. */
    const snug_node *cast = producer_of(graph, x);
    if (is_unclaimed(cast, "cast") && snug_type_of(graph, cast->inputs.items[0])->dtype == SNUG_F32)
        x = cast->inputs.items[0];
    return graph->add(graph, op, SNUG_VALUES(x),
                      SNUG_ATTRS(SNUG_INTS("strides", strides, 2), SNUG_INTS("pads", pads ? pads : none, 2),
                                 SNUG_INTS("shape", type->shape, 4), SNUG_INT("dtype", type->dtype)));
}

#define PLAIN_WINDOW                                                                                          \
    SNUG_INTS("strides", ((const int64_t[]){1, 1}), 2), SNUG_INTS("dilations", ((const int64_t[]){1, 1}), 2), \
        SNUG_INTS("pads", ((const int64_t[]){0, 0, 0, 0}), 4)

static bool has_same_window(const snug_node *a, const snug_node *b)
{
    static const char *const names[] = {"strides", "dilations", "pads"};
    bool same = snug_attr_int(b->attrs, "groups") == 1;
    for (size_t k = 0; k < sizeof names / sizeof *names; k++)
        same &= memcmp(snug_attr_ints(a->attrs, names[k]), snug_attr_ints(b->attrs, names[k]),
                       (size_t)snug_attr_get(a->attrs, names[k])->count * sizeof(int64_t)) == 0;
    return same;
}

static void fold_weight_gradient(snug_graph *graph, const snug_node *gradient, snug_value image, const folding *how)
{
    graph->move_to(graph, gradient);
    const snug_value folded = graph->add(
        graph, "conv_grad_weight", SNUG_VALUES(image, gradient->inputs.items[1]),
        SNUG_ATTRS(PLAIN_WINDOW, SNUG_INTS("shape", how->weight.shape, 4), *snug_attr_get(gradient->attrs, "bias")));
    graph->replace(
        graph, gradient->output,
        emit_folded(graph, "cuda::depth_to_space", folded, how->strides, NULL, snug_type_of(graph, gradient->output)));
    if (gradient->output_count > 1 && !graph->status)
        graph->replace(graph, gradient->output + 1, folded + 1);
}

/* What the backward pass reads in place of the forward pass's narrow copy of an input is another cast of it. */
static snug_value before_cast(snug_graph *graph, snug_value x)
{
    return is_unclaimed(producer_of(graph, x), "cast") ? producer_of(graph, x)->inputs.items[0] : x;
}

bool fold_strides(const snug_host *host, snug_graph *graph, const snug_node *conv)
{
    const snug_value *inputs = conv->inputs.items;
    const snug_type *x = snug_type_of(graph, inputs[0]), *w = snug_type_of(graph, inputs[1]),
                    *y = snug_type_of(graph, conv->output);
    const int64_t *dilations = snug_attr_ints(conv->attrs, "dilations");
    if (x->rank != 4 || x->dtype == SNUG_F32 || x->shape[1] > MOST_CHANNELS || snug_type_elements(x) == 0 ||
        snug_attr_int(conv->attrs, "groups") != 1 || dilations[0] * dilations[1] != 1 ||
        !compiles(host, snug_type_elements(y)))
        return false;
    folding how = {snug_attr_ints(conv->attrs, "strides"), snug_attr_ints(conv->attrs, "pads"), *x, *w};
    if (how.strides[0] > w->shape[2] || how.strides[1] > w->shape[3])
        return false;
    how.image.shape[1] = how.weight.shape[1] = round_up(x->shape[1] * how.strides[0] * how.strides[1], ROW_PACK);
    for (int32_t axis = 2; axis < 4; axis++) {
        how.weight.shape[axis] = ceil_div(w->shape[axis], how.strides[axis - 2]);
        how.image.shape[axis] = y->shape[axis] + how.weight.shape[axis] - 1;
    }
    graph->move_to(graph, conv);
    const snug_value image = emit_folded(graph, "cuda::space_to_depth", inputs[0], how.strides, how.pads, &how.image);
    const snug_value weight = emit_folded(graph, "cuda::space_to_depth", inputs[1], how.strides, NULL, &how.weight);
    graph->replace(graph, conv->output,
                   graph->add(graph, "conv", SNUG_VALUES(image, weight, inputs[2]), SNUG_ATTRS(PLAIN_WINDOW)));
    for (int32_t index = 0, count = graph->node_count(graph); index < count && !graph->status; index++) {
        const snug_node *node = graph->node(graph, index);
        if (is_unclaimed(node, "conv_grad_weight") &&
            before_cast(graph, node->inputs.items[0]) == before_cast(graph, inputs[0]) &&
            snug_type_of(graph, node->output)->dtype == w->dtype &&
            snug_type_same_shape(snug_type_of(graph, node->output), w) && has_same_window(conv, node))
            fold_weight_gradient(graph, node, image, &how);
    }
    return true;
}

static int32_t infer_folded(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const snug_type *x = snug_type_of(graph, node->inputs.items[0]);
    *out_types = (snug_type){(snug_dtype)snug_attr_int(node->attrs, "dtype"), 4, {0}};
    bool valid = x->rank == 4 && snug_dtype_is_float(x->dtype) && snug_dtype_is_float(out_types->dtype) &&
                 snug_attr_get(node->attrs, "shape")->count == 4 && snug_attr_get(node->attrs, "strides")->count == 2 &&
                 snug_attr_get(node->attrs, "pads")->count == 2;
    for (int32_t axis = 0; valid && axis < 4; axis++)
        valid = (out_types->shape[axis] = snug_attr_ints(node->attrs, "shape")[axis]) > 0;
    const snug_type *deep = strcmp(node->op->name, "space_to_depth") == 0 ? out_types : x;
    if (!valid || out_types->shape[0] != x->shape[0] || deep->shape[1] % ROW_PACK)
        graph->fail(graph, SNUG_BAD_INPUT, "the folding is not valid: add a conv node, and let the kernels fuse it");
    return 1;
}

static const snug_option attributes[] = {
    REQUIRED("strides", INTS), REQUIRED("pads", INTS), REQUIRED("shape", INTS), REQUIRED("dtype", INT), {0}};

const snug_operator stem_operators[] = {
    OPERATOR("space_to_depth", "x -> y",
             "`y[n, (a * strides[1] + b) * C + c, i, j] = x[n, c, i * strides[0] + a - pads[0], j * strides[1] + b - "
             "pads[1]]`, "
             "and zeros where x has no such element.",
             1, 1, attributes, .infer = infer_folded),
    OPERATOR("depth_to_space", "y -> x", "The reverse.", 1, 1, attributes, .infer = infer_folded),
    {0},
};
