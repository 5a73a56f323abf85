/* Layer, RMS and group norm. The bare norm is found first, and then takes in the scale and the bias that follow. */
#include "composites.h"
#include "formula.h"

#include <math.h>

/* x, if the value is x less its mean over those axes. */
static snug_value centered_input(snug_graph *graph, snug_value value, uint32_t axes)
{
    const snug_node *node = producer_of(graph, value);
    const bool subtracts = snug_node_is(node, "sub");
    for (int side = subtracts; side < 2 && (subtracts || snug_node_is(node, "add")); side++) {
        const reduction mean = reduction_of(graph, operand(node, side), "sum");
        if (mean.source == operand(node, !side) && mean.axes == axes && same_shape(graph, mean.source, value) &&
            nearly(mean.scale * (double)mean.count, subtracts ? 1 : -1))
            return mean.source;
    }
    return SNUG_NO_VALUE;
}

static snug_value squared_input(snug_graph *graph, snug_value value)
{
    const snug_node *node = producer_of(graph, value);
    const bool is_square = (snug_node_is(node, "mul") && operand(node, 0) == operand(node, 1)) ||
                           (snug_node_is(node, "pow") && is_all(graph, operand(node, 1), 2));
    return is_square && same_shape(graph, operand(node, 0), value) ? operand(node, 0) : SNUG_NO_VALUE;
}

/* The factor 1 / sqrt(ratio * mean(deviation^2) + epsilon). The ratio is above 1 for an unbiased variance. */
typedef struct spread {
    snug_value deviation; /* SNUG_NO_VALUE if the factor is no such thing */
    uint32_t axes;
    double ratio, epsilon;
} spread;

static spread spread_of(snug_graph *graph, factor item)
{
    const snug_node *root = producer_of(graph, item.value);
    if (!snug_node_is(root, item.divides ? "sqrt" : "rsqrt") &&
        !(snug_node_is(root, "pow") && is_all(graph, operand(root, 1), item.divides ? 0.5 : -0.5)))
        return (spread){0};
    snug_value variance = operand(root, 0);
    double epsilon = 0;
    const snug_node *sum = made_by(graph, variance, "add");
    for (int side = 0; sum && side < 2; side++)
        if (is_uniform(graph, operand(sum, side), &epsilon))
            variance = operand(sum, !side);
    const reduction squares = reduction_of(graph, variance, "sum");
    if (!squares.source || squares.scale <= 0 || !(epsilon >= 0 && epsilon <= 1))
        return (spread){0};
    const double ratio = squares.scale * (double)squares.count;
    return (spread){squared_input(graph, squares.source), squares.axes, nearly(ratio, 1) ? 1 : ratio, epsilon};
}

/* The operator works along the last axis: trailing axes are joined, and another one is moved there and back. */
static snug_value emit_layer_norm(snug_graph *graph, snug_value x, uint32_t axes, snug_attrs attrs)
{
    const snug_type *type = snug_type_of(graph, x);
    int32_t first = 0;
    while (!(axes >> first & 1U))
        first++;
    if (first == 0) /* that is a norm over the batch */
        return SNUG_NO_VALUE;
    if (axes == (1U << type->rank) - (1U << first)) {
        snug_type rows = *type;
        for (; rows.rank > first + 1; rows.rank--)
            rows.shape[first] *= rows.shape[rows.rank - 1];
        x = emit_reshape(graph, x, rows.shape, rows.rank);
        return emit_reshape(graph, graph->add(graph, "layer_norm", SNUG_VALUES(x), attrs), type->shape, type->rank);
    }
    if (only_axis(axes) < 0)
        return SNUG_NO_VALUE;
    int64_t there[SNUG_MAX_RANK] = {0}, back[SNUG_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < type->rank; axis++) {
        there[axis] = axis == type->rank - 1 ? first : axis + (axis >= first);
        back[there[axis]] = axis;
    }
    x = emit_transpose(graph, x, there);
    return emit_transpose(graph, graph->add(graph, "layer_norm", SNUG_VALUES(x), attrs), back);
}

/* Removes the deviation from the product. A centered one may have been computed a second time, in other words. */
static bool take_deviation(snug_graph *graph, product *terms, const spread *found, snug_value x)
{
    for (int32_t i = 0; i < terms->count; i++) {
        const factor item = terms->factors[i];
        if (!item.divides &&
            (item.value == found->deviation || (x && centered_input(graph, item.value, found->axes) == x)))
            return take_factor(terms, item);
    }
    return false;
}

snug_value find_layer_norm(snug_graph *graph, const snug_node *node)
{
    product terms = factorize(graph, node->output);
    for (int32_t i = 0; i < terms.count; i++) {
        const factor root = terms.factors[i];
        const spread found = spread_of(graph, root);
        const snug_value centered = centered_input(graph, found.deviation, found.axes);
        if (!found.deviation || !take_deviation(graph, &terms, &found, centered))
            continue;
        take_factor(&terms, root);
        terms.coefficient /= sqrt(found.ratio);
        const snug_value y = emit_layer_norm(
            graph, centered ? centered : found.deviation, found.axes,
            SNUG_ATTRS(SNUG_FLOAT("epsilon", found.epsilon / found.ratio), SNUG_FLAG("center", centered)));
        return y ? emit_product(graph, y, &terms) : SNUG_NO_VALUE;
    }
    return SNUG_NO_VALUE;
}

/* The norm, if nothing else reads the value or the statistics that come with it. */
static const snug_node *private_norm(snug_graph *graph, snug_value value, const char *op)
{
    const snug_node *norm = made_by(graph, value, op);
    for (int32_t i = 0; norm && i < norm->output_count; i++)
        if (graph->value(graph, value + i)->uses != (i == 0))
            return NULL;
    return norm;
}

static bool has_scale(snug_graph *graph, const snug_node *norm)
{
    return operand(norm, 1) && !is_all(graph, operand(norm, 1), 1);
}

static bool has_bias(snug_graph *graph, const snug_node *norm)
{
    return operand(norm, 2) && !is_all(graph, operand(norm, 2), 0);
}

/* Exporters write group norm as an instance norm of [samples, groups, rest], between two reshapes. */
snug_value find_group_norm(snug_graph *graph, const snug_node *node)
{
    const snug_node *norm = private_norm(graph, operand(node, 0), "group_norm");
    if (!norm || has_scale(graph, norm) || has_bias(graph, norm))
        return SNUG_NO_VALUE;
    const snug_type *grouped = snug_type_of(graph, norm->output), *type = snug_type_of(graph, node->output);
    if (grouped->rank != 3 || type->rank < 2 || type->shape[0] != grouped->shape[0] ||
        type->shape[1] % grouped->shape[1])
        return SNUG_NO_VALUE;
    return repeat_on(graph, norm, emit_reshape(graph, operand(norm, 0), type->shape, type->rank));
}

/* `other` as the norm's scale or bias, where y is the norm's output after `view`, which may be NULL. */
static snug_value feature_vector(snug_graph *graph, const snug_node *norm, const snug_node *view, snug_value y,
                                 snug_value other)
{
    if (snug_node_is(norm, "group_norm"))
        return view ? SNUG_NO_VALUE : as_vector(graph, other, y, 1, 1);
    const snug_type *rows = snug_type_of(graph, norm->output), *type = snug_type_of(graph, y);
    int32_t first = type->rank - 1;
    if (snug_node_is(view, "transpose")) {
        while (snug_attr_ints(view->attrs, "axes")[first] != type->rank - 1)
            first--;
        return as_vector(graph, other, y, first, first);
    }
    if (first < 0)
        return SNUG_NO_VALUE;
    int64_t features = type->shape[first];
    while (first > 0 && features < rows->shape[rows->rank - 1])
        features *= type->shape[--first];
    return features == rows->shape[rows->rank - 1] ? as_vector(graph, other, y, first, type->rank - 1) : SNUG_NO_VALUE;
}

snug_value find_scale_or_bias(snug_graph *graph, const snug_node *node)
{
    const bool is_scale = snug_node_is(node, "mul");
    for (int side = 0; side < 2; side++) {
        const snug_value y = operand(node, side);
        const snug_node *view = made_by(graph, y, "reshape");
        view = view ? view : made_by(graph, y, "transpose");
        const snug_value normalized = view ? operand(view, 0) : y;
        const snug_node *norm = private_norm(graph, normalized, "layer_norm");
        norm = norm ? norm : private_norm(graph, normalized, "group_norm");
        if (!norm || !used_once(graph, y) || has_bias(graph, norm) || (is_scale && has_scale(graph, norm)))
            continue;
        const snug_value vector = feature_vector(graph, norm, view, y, operand(node, !side));
        if (!vector)
            continue;
        const snug_value scale = is_scale ? vector : operand(norm, 1), bias = is_scale ? SNUG_NO_VALUE : vector;
        const snug_value result =
            graph->add(graph, norm->op->name, SNUG_VALUES(operand(norm, 0), scale, bias), norm->attrs);
        return view ? repeat_on(graph, view, result) : result;
    }
    return SNUG_NO_VALUE;
}
