#include "scores.h"

#include <math.h>

/* A score this far below the others has no weight in float32. Models use -1e4, -1e9, -FLT_MAX and -inf. */
#define HIDDEN (-1e4)
#define DEEPEST_LOOK 6

static bool is_positive(double number)
{
    return isnormal((float)number) && number > 0;
}

/* Describes the node as a step on the scores in operand `side`. */
static bool step_of(snug_graph *graph, const snug_node *node, int32_t side, score_step *out_step)
{
    *out_step = (score_step){.type = snug_type_of(graph, node->output)};
    if (snug_node_is(node, "reshape"))
        return true;
    if (!same_shape(graph, operand(node, side), node->output))
        return false;
    if (snug_node_is(node, "where")) {
        *out_step = (score_step){STEP_FILL, operand(node, 0), 0, side == 2, out_step->type};
        return side > 0 && is_uniform(graph, operand(node, 3 - side), &out_step->number) && out_step->number < 0;
    }
    out_step->operand = without_expand(graph, operand(node, !side));
    if (snug_node_is(node, "add") || (snug_node_is(node, "sub") && side == 0)) {
        out_step->kind = STEP_ADD;
        out_step->inverse = snug_node_is(node, "sub");
        return true;
    }
    out_step->inverse = snug_node_is(node, "div");
    if (!snug_node_is(node, "mul") && !(out_step->inverse && side == 0))
        return false;
    const scaled inner = unscale(graph, node->output);
    const snug_type *other = snug_type_of(graph, out_step->operand);
    out_step->number = inner.factor;
    out_step->kind = inner.value == operand(node, side) && is_positive(inner.factor) ? STEP_SCALE : STEP_TEMPERATURE;
    return out_step->kind == STEP_SCALE || other->rank == 0 || other->shape[other->rank - 1] == 1;
}

static bool trace_from(snug_graph *graph, snug_value scores, int32_t depth, score_path *path)
{
    const snug_node *node = producer_of(graph, scores);
    if (!node || !used_once(graph, scores))
        return false;
    if (snug_node_is(node, "matmul")) {
        path->product = node;
        path->count = depth;
        return snug_type_of(graph, operand(node, 0))->rank > 2 && snug_type_of(graph, operand(node, 1))->rank > 2;
    }
    for (int32_t side = 0; side < node->inputs.count && side < 3 && depth < MOST_SCORE_STEPS; side++)
        if (step_of(graph, node, side, &path->steps[depth]) && trace_from(graph, operand(node, side), depth + 1, path))
            return true;
    return false;
}

bool trace_scores(snug_graph *graph, snug_value scores, score_path *out_path)
{
    if (!trace_from(graph, scores, 0, out_path))
        return false;
    const snug_type *first = snug_type_of(graph, out_path->product->output);
    const int64_t queries = first->shape[first->rank - 2], keys = first->shape[first->rank - 1];
    if (snug_type_elements(first) == 0)
        return false;
    /* Where samples and heads are apart for a mask, keeping them so spares the mask from being repeated. */
    int64_t samples = first->shape[0];
    for (int32_t i = 0; i < out_path->count; i++) {
        const score_step *step = &out_path->steps[i];
        const int32_t rank = step->type->rank;
        if (step->kind == STEP_RESHAPE || step->kind == STEP_SCALE)
            continue;
        if (rank < 3 || step->type->shape[rank - 2] != queries || step->type->shape[rank - 1] != keys)
            return false;
        samples = rank > 3 ? step->type->shape[0] : samples;
    }
    const int64_t heads = snug_type_elements(first) / (samples * queries * keys);
    out_path->heads = (snug_type){SNUG_F32, 4, {samples, heads, queries, keys}};
    return true;
}

/* Repeats x along the leading axes of `like`, and groups those as samples and heads. */
static snug_value emit_for_all_heads(snug_graph *graph, const score_path *path, snug_value x, const snug_type *like)
{
    const snug_type given = padded_to_rank(snug_type_of(graph, x), like->rank);
    snug_type full = *like, grouped = path->heads;
    for (int32_t i = 1; i <= 2; i++)
        grouped.shape[4 - i] = full.shape[like->rank - i] = given.shape[like->rank - i];
    return emit_reshape(graph, emit_expand(graph, x, full.shape, full.rank), grouped.shape, 4);
}

snug_value emit_matrices(snug_graph *graph, const score_path *path, snug_value x, const snug_type *product,
                         bool transposed)
{
    const int32_t rank = snug_type_of(graph, x)->rank;
    return emit_for_all_heads(graph, path, transposed ? emit_swap_axes(graph, x, rank - 2, rank - 1) : x, product);
}

/* An operand of scores of type `like`, at rank 4 and repeated no more than it must be. */
static snug_value emit_broadcastable(snug_graph *graph, const score_path *path, snug_value x, const snug_type *like)
{
    x = without_expand(graph, x);
    const snug_type given = padded_to_rank(snug_type_of(graph, x), like->rank);
    snug_type small = {given.dtype, 4, {given.shape[0], 1, given.shape[like->rank - 2], given.shape[like->rank - 1]}};
    for (int32_t axis = 1; axis < like->rank - 2; axis++)
        small.shape[1] *= given.shape[axis];
    const bool same_samples = like->shape[0] == path->heads.shape[0];
    if (small.shape[0] * small.shape[1] == 1 ||
        (same_samples && (small.shape[1] == 1 || small.shape[1] == path->heads.shape[1])))
        return emit_reshape(graph, x, small.shape, 4);
    return emit_for_all_heads(graph, path, x, like);
}

/* Whether x is a constant that is `seen` for the keys up to each query's own, and for later keys is the opposite
 * truth value or, if it is a number, at most `hidden`. */
static bool is_triangle(snug_graph *graph, const score_path *path, snug_value x, double seen, double hidden)
{
    x = without_expand(graph, x);
    const snug_type *type = snug_type_of(graph, x);
    const int64_t queries = path->heads.shape[2], keys = path->heads.shape[3];
    if (type->rank < 2 || type->shape[type->rank - 2] != queries || type->shape[type->rank - 1] != keys)
        return false;
    const void *data = graph->constant_data(graph, x);
    for (int64_t row = 0; data && row < snug_type_elements(type) / keys; row++)
        for (int64_t key = 0, query = row % queries; key < keys; key++) {
            const double element = snug_load_real(data, type->dtype, row * keys + key);
            const bool is_hidden = type->dtype == SNUG_BOOL ? element != seen : element <= hidden;
            if (key <= query ? element != seen : !is_hidden)
                return false;
        }
    return data != NULL;
}

typedef struct builder {
    snug_graph *graph;
    const score_path *path;
    score_inputs *inputs;
    bool has_finite_fill; /* which may overwrite a -inf, so that the order of the masks matters */
    snug_value unfilled;  /* 1 where no fill applies, else 0 */
} builder;

static snug_value emit_fill(const builder *build, const score_step *step, snug_value kept, double fallback, double fill)
{
    snug_graph *graph = build->graph;
    const snug_value condition = emit_broadcastable(graph, build->path, step->operand, step->type);
    const snug_value filled = emit_scalar(graph, SNUG_F32, fill);
    kept = kept ? kept : emit_scalar(graph, SNUG_F32, fallback);
    return emit_where(graph, condition, step->inverse ? filled : kept, step->inverse ? kept : filled);
}

/* Fills with -inf. The condition is taken apart, since one part of it may be the causal triangle. */
static void hide(builder *build, score_step step, int depth)
{
    snug_graph *graph = build->graph;
    if (is_triangle(graph, build->path, step.operand, !step.inverse, 0)) {
        build->inputs->causal = true;
        return;
    }
    const snug_node *node = producer_of(graph, without_expand(graph, step.operand));
    const bool negates = snug_node_is(node, "not");
    if (depth == 0 || !(negates || snug_node_is(node, step.inverse ? "or" : "and"))) {
        build->inputs->mask = emit_fill(build, &step, build->inputs->mask, 0, -INFINITY);
        return;
    }
    step.inverse = step.inverse != negates;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        step.operand = operand(node, i);
        hide(build, step, depth - 1);
    }
}

static void add_term(builder *build, const score_step *step)
{
    snug_graph *graph = build->graph;
    if (!build->has_finite_fill && !step->inverse) {
        const snug_node *choice = made_by(graph, step->operand, "where");
        for (int32_t side = 1; choice && side <= 2; side++)
            if (is_all(graph, operand(choice, side), 0) && is_all(graph, operand(choice, 3 - side), -INFINITY)) {
                hide(build, (score_step){STEP_FILL, operand(choice, 0), -INFINITY, side == 2, step->type}, 3);
                return;
            }
        if (is_triangle(graph, build->path, step->operand, 0, -INFINITY)) {
            build->inputs->causal = true;
            return;
        }
    }
    snug_value term = emit_broadcastable(graph, build->path, step->operand, step->type);
    term = step->inverse ? emit_unary(graph, "neg", term) : term;
    build->inputs->mask = build->inputs->mask ? emit_binary(graph, "add", build->inputs->mask, term) : term;
}

bool take_out_triangle(snug_graph *graph, const snug_type *heads, snug_value mask, snug_value *out_rest)
{
    const score_path path = {.heads = *heads};
    score_inputs inputs = {.causal = is_triangle(graph, &path, mask, 0, HIDDEN)};
    if (!inputs.causal)
        add_term(&(builder){.graph = graph, .path = &path, .inputs = &inputs},
                 &(score_step){.kind = STEP_ADD, .operand = without_expand(graph, mask), .type = heads});
    *out_rest = inputs.mask;
    return inputs.causal;
}

static bool apply_step(builder *build, const score_step *step)
{
    snug_graph *graph = build->graph;
    score_inputs *inputs = build->inputs;
    switch (step->kind) {
    case STEP_RESHAPE: break;
    case STEP_SCALE:
        inputs->scale *= step->number;
        inputs->mask = inputs->mask ? emit_scaled(graph, inputs->mask, step->number) : SNUG_NO_VALUE;
        break;
    case STEP_TEMPERATURE:
        inputs->queries = emit_binary(graph, step->inverse ? "div" : "mul", inputs->queries,
                                      emit_broadcastable(graph, build->path, step->operand, step->type));
        return !inputs->mask && !inputs->causal;
    case STEP_ADD: add_term(build, step); break;
    case STEP_FILL:
        if (!build->has_finite_fill) {
            hide(build, *step, 3);
            break;
        }
        inputs->mask = emit_fill(build, step, inputs->mask, 0, step->number);
        build->unfilled = emit_fill(build, step, build->unfilled, 1, 0);
        break;
    }
    return true;
}

/* Whether the value is looked up in a weight that trains, as a relative position bias is: no mask, then. */
static bool is_learned(snug_graph *graph, snug_value value)
{
    for (int depth = 0; depth < DEEPEST_LOOK; depth++) {
        const snug_node *node = producer_of(graph, value);
        if (!node || !(node->op->view || snug_node_is(node, "gather")))
            break;
        value = operand(node, 0);
    }
    return graph->value(graph, value)->trains;
}

/* A fill overwrites a score, and attention's mask is added to it. The two agree wherever the place gets no weight,
 * so every fill must hide, and no other mask may hide the places that the fills leave. */
static bool fills_can_be_added(snug_graph *graph, const score_path *path, bool *out_finite)
{
    double later_scale = 1;
    bool has_other_mask = false;
    for (int32_t i = 0; i < path->count; i++) {
        const score_step *step = &path->steps[i];
        if (step->kind == STEP_FILL && step->number * later_scale > HIDDEN)
            return false;
        later_scale *= step->kind == STEP_SCALE ? step->number : 1;
        *out_finite |= step->kind == STEP_FILL && isfinite(step->number);
        has_other_mask |= step->kind == STEP_ADD && !is_learned(graph, step->operand);
    }
    return !(*out_finite && has_other_mask);
}

/* Moves a constant factor of the queries or keys, even one from before they were cut into heads, into `*scale`. */
static snug_value without_scale(snug_graph *graph, snug_value x, int depth, double *scale)
{
    if (depth == 0 || !used_once(graph, x))
        return x;
    const scaled inner = unscale(graph, x);
    if (inner.value != x && is_positive(inner.factor)) {
        *scale *= inner.factor;
        return without_scale(graph, inner.value, depth - 1, scale);
    }
    const snug_node *view = producer_of(graph, x);
    if (!snug_node_is(view, "reshape") && !snug_node_is(view, "transpose") && !snug_node_is(view, "expand"))
        return x;
    const snug_value source = without_scale(graph, operand(view, 0), depth - 1, scale);
    return source == operand(view, 0) ? x : repeat_on(graph, view, source);
}

bool emit_score_inputs(snug_graph *graph, const score_path *path, score_inputs *out_inputs)
{
    const snug_node *product = path->product;
    builder build = {graph, path, out_inputs, false, SNUG_NO_VALUE};
    if (operand(product, 2) || !fills_can_be_added(graph, path, &build.has_finite_fill))
        return false;

    *out_inputs = (score_inputs){.scale = 1};
    const snug_type *scores = snug_type_of(graph, product->output);
    const snug_value queries = without_scale(graph, operand(product, 0), DEEPEST_LOOK, &out_inputs->scale);
    const snug_value keys = without_scale(graph, operand(product, 1), DEEPEST_LOOK, &out_inputs->scale);
    out_inputs->queries = emit_matrices(graph, path, queries, scores, snug_attr_int(product->attrs, "transpose_a"));
    out_inputs->keys = emit_matrices(graph, path, keys, scores, !snug_attr_int(product->attrs, "transpose_b"));
    for (int32_t i = path->count - 1; i >= 0; i--)
        if (!apply_step(&build, &path->steps[i]))
            return false;

    if (out_inputs->mask && is_triangle(graph, path, out_inputs->mask, 0, HIDDEN)) {
        out_inputs->mask = SNUG_NO_VALUE;
        out_inputs->causal = true;
    } else if (build.has_finite_fill) {
        /* In a row that is all filled the scores count for nothing, and a query of zeros makes that so. */
        const snug_value is_read =
            emit_cast(graph, emit_reduce(graph, "max", build.unfilled, 1U << 3, true), SNUG_BOOL);
        out_inputs->queries = emit_where(graph, is_read, out_inputs->queries, emit_scalar(graph, SNUG_F32, 0));
    }
    return is_positive(out_inputs->scale);
}
