#include "head.h"

#include "emit.h"
#include "match.h"

#include <math.h>
#include <snug/half.h>

/* The logits of a smaller head are no larger than a hidden layer's activations. */
enum { FEWEST_CLASSES = 8192, MOST_VIEWS = 8 };

/* What lies between the logits and their product, found from the logits backwards. */
typedef struct head {
    snug_value value;
    int32_t axis; /* of the classes in `value` */
    double scale, soft_cap;
    const snug_node *views[MOST_VIEWS];
    int32_t view_axes[MOST_VIEWS], view_count;
    const snug_node *update; /* an adapter's second product, or NULL */
} head;

/* 0 unless the value is one positive constant. */
static double positive_constant(snug_graph *graph, snug_value value)
{
    while (made_by(graph, value, "expand"))
        value = operand(producer_of(graph, value), 0);
    const snug_type *type = snug_type_of(graph, value);
    const void *data = snug_type_elements(type) == 1 ? graph->constant_data(graph, value) : NULL;
    const double number = !data                      ? 0
                          : type->dtype == SNUG_F32  ? *(const float *)data
                          : type->dtype == SNUG_BF16 ? snug_bf16_to_float(*(const uint16_t *)data)
                                                     : snug_f16_to_float(*(const uint16_t *)data);
    return number > 0 && isfinite(number) ? number : 0;
}

static bool pass_view(snug_graph *graph, head *found, const snug_node *node)
{
    const snug_type *from = snug_type_of(graph, operand(node, 0)), *to = snug_type_of(graph, node->output);
    int32_t axis = -1;
    if (snug_node_is(node, "transpose"))
        axis = (int32_t)snug_attr_ints(node->attrs, "axes")[found->axis];
    else if (snug_node_is(node, "slice"))
        axis = found->axis;
    else if (snug_node_is(node, "reshape") && found->axis == to->rank - 1)
        axis = from->rank - 1;
    if (axis < 0 || from->shape[axis] != to->shape[found->axis] || found->view_count == MOST_VIEWS)
        return false;
    found->views[found->view_count] = node;
    found->view_axes[found->view_count++] = found->axis;
    found->axis = axis;
    return true;
}

/* Moves from the node's output to its input, if the operator can do what the node does. */
static bool pass_node(snug_graph *graph, head *found, const snug_node *node)
{
    const bool divides = snug_node_is(node, "div"), multiplies = snug_node_is(node, "mul");
    const int32_t side = multiplies && positive_constant(graph, operand(node, 0)) > 0;
    found->value = operand(node, side);
    if (!snug_dtype_is_float(snug_type_of(graph, found->value)->dtype))
        return false;
    if (divides || multiplies) {
        const double factor = positive_constant(graph, operand(node, !side));
        if (factor == 0 || !same_shape(graph, found->value, node->output))
            return false;
        found->scale = divides ? found->scale / factor : found->scale * factor;
        return true;
    }
    if (snug_node_is(node, "tanh") && found->soft_cap == 0) {
        found->soft_cap = found->scale;
        return true;
    }
    return snug_node_is(node, "cast") || snug_node_is(node, "copy") || pass_view(graph, found, node);
}

static bool has_one_reader(snug_graph *graph, snug_value value)
{
    int32_t readers = 0;
    for (int32_t use = 0; use < graph->value(graph, value)->uses; use++)
        readers += graph->user(graph, value, use) != NULL;
    return readers == 1;
}

/* Whether it multiplies rows of features by one matrix. */
static bool is_projection(snug_graph *graph, const snug_node *node)
{
    return node && !snug_attr_int(node->attrs, "transpose_a") && snug_type_of(graph, operand(node, 1))->rank == 2 &&
           snug_type_elements(snug_type_of(graph, operand(node, 0))) > 0;
}

/* Of a sum of two products, the one that is not a low-rank update. */
static const snug_node *pass_update(snug_graph *graph, head *found, const snug_node *sum)
{
    for (int32_t side = 0; side < 2; side++) {
        const snug_node *base = made_by(graph, operand(sum, side), "matmul");
        const snug_node *update = made_by(graph, operand(sum, !side), "matmul");
        if (is_projection(graph, base) && is_projection(graph, update) &&
            same_shape(graph, base->output, update->output) && snug_attr_int(update->attrs, "transpose_b") &&
            !operand(update, 2) &&
            snug_type_elements(snug_type_of(graph, operand(update, 1))) <=
                snug_type_elements(snug_type_of(graph, operand(base, 1))) &&
            has_one_reader(graph, base->output) && has_one_reader(graph, update->output)) {
            found->update = update;
            return base;
        }
    }
    return NULL;
}

static const snug_node *find_product(snug_graph *graph, head *found, bool exclusive)
{
    for (;;) {
        const snug_node *node = producer_of(graph, found->value);
        if (!node || (exclusive && !has_one_reader(graph, found->value)))
            return NULL;
        if (snug_node_is(node, "matmul"))
            return node;
        if (snug_node_is(node, "add"))
            return pass_update(graph, found, node);
        if (!pass_node(graph, found, node))
            return NULL;
    }
}

/* The same views of the product's input, with its features in place of the classes, and those last. */
static snug_value emit_views(snug_graph *graph, const head *found, snug_value x)
{
    int32_t axis = found->axis;
    const int64_t features = snug_type_of(graph, x)->shape[axis];
    for (int32_t i = found->view_count - 1; i >= 0; i--) {
        const snug_node *view = found->views[i];
        snug_type type = *snug_type_of(graph, view->output);
        axis = found->view_axes[i];
        type.shape[axis] = features;
        if (snug_node_is(view, "transpose"))
            x = emit_transpose(graph, x, snug_attr_ints(view->attrs, "axes"));
        else if (snug_node_is(view, "reshape"))
            x = emit_reshape(graph, x, type.shape, type.rank);
        else
            x = graph->add(graph, "slice", SNUG_VALUES(x),
                           SNUG_ATTRS(*snug_attr_get(view->attrs, "starts"), *snug_attr_get(view->attrs, "steps"),
                                      SNUG_INTS("shape", type.shape, type.rank)));
    }
    return emit_move_axis(graph, x, axis, snug_type_of(graph, x)->rank - 1);
}

/* Whether this graph will want the value's gradient. A wrong answer costs only time. */
static bool needs_gradient(snug_graph *graph, snug_value value)
{
    if (!value || !(graph->mode & SNUG_MODE_TRAINING))
        return false;
    const int64_t limit = value_limit(graph);
    bool *seen = graph->allocate(graph, limit * (int64_t)sizeof *seen);
    snug_value *pending = graph->allocate(graph, (limit + 1) * (int64_t)sizeof *pending);
    if (!seen || !pending)
        return false;
    pending[0] = value;
    for (int64_t count = 1; count > 0;) {
        const snug_value_info *info = graph->value(graph, pending[--count]);
        if (info->trains)
            return true;
        for (int32_t i = 0; info->producer && i < info->producer->inputs.count; i++) {
            const snug_value source = operand(info->producer, i);
            if (!seen[source])
                pending[count++] = source;
            seen[source] = true;
        }
    }
    return false;
}

/* The operator converts a weight itself. */
static snug_value stored_weight(snug_graph *graph, const snug_node *product)
{
    const snug_node *cast = made_by(graph, operand(product, 1), "cast");
    const bool of_state = cast && graph->value(graph, operand(cast, 0))->kind == SNUG_VALUE_STATE &&
                          snug_dtype_is_float(snug_type_of(graph, operand(cast, 0))->dtype);
    return of_state ? operand(cast, 0) : operand(product, 1);
}

snug_value emit_head_loss(snug_graph *graph, const head_loss *loss)
{
    head found = {loss->logits, (int32_t)snug_attr_int(loss->attrs, "axis"), .scale = 1};
    if (snug_type_of(graph, loss->logits)->shape[found.axis] < FEWEST_CLASSES)
        return SNUG_NO_VALUE;
    const snug_node *product = find_product(graph, &found, loss->exclusive);
    if (!is_projection(graph, product))
        return SNUG_NO_VALUE;
    const snug_value x = operand(product, 0), bias = operand(product, 2);
    const snug_type *type = snug_type_of(graph, x);
    /* The operator makes its gradients before the loss scale is known, so in float16 it would need wider products. */
    if (found.axis != type->rank - 1 || (type->dtype == SNUG_F16 && graph->mode & SNUG_MODE_TRAINING))
        return SNUG_NO_VALUE;
    const snug_value weight = stored_weight(graph, product), rows = emit_views(graph, &found, x);
    const snug_value h = found.update ? emit_views(graph, &found, operand(found.update, 0)) : SNUG_NO_VALUE;
    const snug_value up = found.update ? stored_weight(graph, found.update) : SNUG_NO_VALUE;
    const int64_t allows = graph->allows;
    graph->allows = product->allows;
    const snug_value sum = graph->add(
        graph, "linear_cross_entropy", SNUG_VALUES(rows, weight, loss->labels, bias, loss->class_weights, h, up),
        SNUG_ATTRS(*snug_attr_get(product->attrs, "transpose_b"), SNUG_FLOAT("scale", found.scale),
                   SNUG_FLOAT("soft_cap", found.soft_cap), *snug_attr_get(loss->attrs, "ignore_index"),
                   *snug_attr_get(loss->attrs, "label_smoothing"), SNUG_FLAG("argmax", loss->argmax),
                   SNUG_FLAG("dx", needs_gradient(graph, x)), SNUG_FLAG("dweight", needs_gradient(graph, weight)),
                   SNUG_FLAG("dbias", needs_gradient(graph, bias)), SNUG_FLAG("dh", needs_gradient(graph, h)),
                   SNUG_FLAG("dup", needs_gradient(graph, up))));
    graph->allows = allows;
    return sum;
}
