/* GELU and SiLU. Each is x * (a + b * gate(p(x))) for a polynomial p, so the nodes are multiplied out and their
 * coefficients compared: order, grouping and the place of each constant do not matter. */
#include "composites.h"

#include <math.h>

#define POWERS 4
#define DEEPEST_GATE 4
#define DEEPEST_TERM 6

#define TANH_SLOPE 0.7978845608028654 /* the root of 2 / pi */

typedef struct activation {
    const char *gate, *op;
    double linear, cubic; /* of p */
    double base, slope;   /* a and b */
} activation;

static const activation activations[] = {
    {"erf", "gelu", M_SQRT1_2, 0, 0.5, 0.5},
    {"tanh", "gelu", TANH_SLOPE, TANH_SLOPE * 0.044715, 0.5, 0.5},
    {"sigmoid", "silu", 1, 0, 0, 1},
};

/* at[i][j] multiplies x^i * gate^j. */
typedef struct polynomial {
    double at[POWERS][2];
} polynomial;

typedef struct candidate {
    snug_graph *graph;
    snug_value result, x;
    const snug_node *gate;
    const activation *form;
} candidate;

static bool is_arithmetic(const snug_node *node)
{
    return snug_node_is(node, "mul") || snug_node_is(node, "add") || snug_node_is(node, "sub") ||
           snug_node_is(node, "div") || snug_node_is(node, "pow");
}

static bool multiply(const polynomial *a, const polynomial *b, polynomial *out)
{
    polynomial product = {0};
    for (int i = 0; i < 2 * POWERS; i++)
        for (int j = 0; j < 2 * POWERS; j++) {
            const double term = a->at[i / 2][i % 2] * b->at[j / 2][j % 2];
            const int power = i / 2 + j / 2, gates = i % 2 + j % 2;
            if (term != 0 && (power >= POWERS || gates > 1))
                return false;
            if (term != 0)
                product.at[power][gates] += term;
        }
    *out = product;
    return true;
}

static bool multiply_out(const candidate *match, snug_value value, int depth, polynomial *out)
{
    snug_graph *graph = match->graph;
    *out = (polynomial){0};
    if (value == match->x || value == match->gate->output) {
        out->at[value == match->x][value != match->x] = 1;
        return true;
    }
    if (is_uniform(graph, value, &out->at[0][0]))
        return isfinite(out->at[0][0]);

    const snug_node *node = producer_of(graph, value);
    polynomial left, right = {0};
    if (depth == 0 || !is_arithmetic(node) || !multiply_out(match, operand(node, 0), depth - 1, &left))
        return false;
    if (snug_node_is(node, "pow"))
        return is_all(graph, operand(node, 1), 2) ? multiply(&left, &left, out)
                                                  : is_all(graph, operand(node, 1), 3) &&
                                                        multiply(&left, &left, &right) && multiply(&left, &right, out);
    if (snug_node_is(node, "div")) {
        double divisor;
        if (!is_uniform(graph, operand(node, 1), &divisor) || !isnormal(divisor))
            return false;
        right.at[0][0] = 1 / divisor;
        return multiply(&left, &right, out);
    }
    if (!multiply_out(match, operand(node, 1), depth - 1, &right))
        return false;
    if (snug_node_is(node, "mul"))
        return multiply(&left, &right, out);
    const double sign = snug_node_is(node, "sub") ? -1 : 1;
    for (int i = 0; i < 2 * POWERS; i++)
        out->at[i / 2][i % 2] = left.at[i / 2][i % 2] + sign * right.at[i / 2][i % 2];
    return true;
}

static bool nearly_equal(const polynomial *a, const polynomial *b)
{
    for (int i = 0; i < 2 * POWERS; i++)
        if (!nearly(a->at[i / 2][i % 2], b->at[i / 2][i % 2]))
            return false;
    return true;
}

/* The result may be any multiple of the activation of any multiple of x. */
static snug_value try_candidate(const candidate *match)
{
    const activation *form = match->form;
    polynomial inner, outer;
    if (!multiply_out(match, operand(match->gate, 0), DEEPEST_TERM, &inner) ||
        !multiply_out(match, match->result, DEEPEST_TERM, &outer))
        return SNUG_NO_VALUE;
    const double before = inner.at[1][0] / form->linear, after = outer.at[1][1] / (form->slope * before);
    const polynomial wanted_inner = {{[1] = {form->linear * before}, [3] = {form->cubic * pow(before, 3)}}};
    const polynomial wanted_outer = {{[1] = {after * before * form->base, after * before * form->slope}}};
    if (!isnormal((float)before) || !isnormal((float)after) || !nearly_equal(&inner, &wanted_inner) ||
        !nearly_equal(&outer, &wanted_outer))
        return SNUG_NO_VALUE;

    snug_graph *graph = match->graph;
    const snug_value x = emit_scaled(graph, match->x, before);
    const snug_value y = form->cubic != 0
                             ? graph->add(graph, form->op, SNUG_VALUES(x), SNUG_ATTRS(SNUG_FLAG("tanh", true)))
                             : emit_unary(graph, form->op, x);
    return emit_scaled(graph, y, after);
}

/* Tries the value, and then each of those that it is computed from, as x. */
static snug_value search_input(candidate match, snug_value value, int depth)
{
    match.x = value;
    snug_value found = try_candidate(&match);
    const snug_node *node = producer_of(match.graph, value);
    for (int side = 0; side < 2 && !found && depth > 0 && is_arithmetic(node); side++)
        found = search_input(match, operand(node, side), depth - 1);
    return found;
}

static snug_value search_gate(candidate match, snug_value value, int depth)
{
    const snug_node *node = producer_of(match.graph, value);
    for (size_t i = 0; i < sizeof activations / sizeof *activations; i++)
        if (snug_node_is(node, activations[i].gate)) {
            match.gate = node;
            match.form = &activations[i];
            return search_input(match, operand(node, 0), DEEPEST_TERM - 2);
        }
    snug_value found = SNUG_NO_VALUE;
    for (int side = 0; side < 2 && !found && depth > 0 && is_arithmetic(node); side++)
        found = search_gate(match, operand(node, side), depth - 1);
    return found;
}

snug_value find_activation(snug_graph *graph, const snug_node *node)
{
    return search_gate((candidate){.graph = graph, .result = node->output}, node->output, DEEPEST_GATE);
}
