/* Views, casts and copies that change nothing, and chains of them that a shorter one can do. */
#include "simplify.h"

/* Any chain shortens to three views, so looking back at a few more finds all there is. */
#define LONGEST_CHAIN 6
#define MOST_RUNS (3 * SNUG_MAX_RANK)

static snug_value same_type_as_input(snug_graph *graph, const snug_node *node)
{
    const snug_value x = operand(node, 0);
    const bool same_dtype = snug_type_of(graph, x)->dtype == snug_type_of(graph, node->output)->dtype;
    return node->output_count == 1 && same_dtype && same_shape(graph, x, node->output) ? x : SNUG_NO_VALUE;
}

/* The order in which a chain of reshapes and transposes visits its dense input: nested loops, outermost first. */
typedef struct walk {
    int32_t count;
    struct run {
        int64_t length, stride;
    } runs[MOST_RUNS];
} walk;

static void append_run(walk *order, struct run run)
{
    struct run *last = order->count ? &order->runs[order->count - 1] : NULL;
    if (last && last->stride == run.length * run.stride)
        *last = (struct run){last->length * run.length, run.stride};
    else
        order->runs[order->count++] = run;
}

/* Cuts the runs at the borders of the axes: axis k gets runs out_first[k] up to out_first[k + 1]. Fails if a
 * border falls where no run can be cut. */
static bool cut_at_axes(const walk *order, const snug_type *type, walk *out_cut, int32_t *out_first)
{
    if (order->count + type->rank > MOST_RUNS)
        return false;
    struct run rest = {1, 0};
    int32_t next = 0;
    out_cut->count = 0;
    for (int32_t axis = 0; axis < type->rank; axis++) {
        out_first[axis] = out_cut->count;
        for (int64_t wanted = type->shape[axis]; wanted > 1;) {
            if (rest.length == 1)
                rest = order->runs[next++];
            const int64_t length = snug_min(wanted, rest.length);
            if (length < 2 || wanted % length || rest.length % length)
                return false;
            rest.length /= length;
            wanted /= length;
            out_cut->runs[out_cut->count++] = (struct run){length, rest.stride * rest.length};
        }
    }
    out_first[type->rank] = out_cut->count;
    return true;
}

static bool follow_transpose(snug_graph *graph, const snug_node *transpose, walk *order)
{
    const snug_type *type = snug_type_of(graph, operand(transpose, 0));
    const int64_t *axes = snug_attr_ints(transpose->attrs, "axes");
    int32_t first[SNUG_MAX_RANK + 1];
    walk cut;
    if (!cut_at_axes(order, type, &cut, first))
        return false;
    order->count = 0;
    for (int32_t axis = 0; axis < type->rank; axis++)
        for (int32_t i = first[axes[axis]]; i < first[axes[axis] + 1]; i++)
            append_run(order, cut.runs[i]);
    return true;
}

/* One run for each axis of `type`, if the walk allows that; else the walk as it is. */
static walk run_for_each_axis(const walk *order, const snug_type *type)
{
    int32_t first[SNUG_MAX_RANK + 1];
    walk cut, each = {.count = type->rank};
    if (!cut_at_axes(order, type, &cut, first))
        return *order;
    for (int32_t axis = 0; axis < type->rank; axis++) {
        if (first[axis + 1] - first[axis] > 1)
            return *order;
        each.runs[axis] = type->shape[axis] == 1 ? (struct run){1, 0} : cut.runs[first[axis]];
    }
    return each;
}

/* Emits a reshape, a transpose and a reshape, if fewer than `limit` of them are needed. */
static snug_value emit_walk(snug_graph *graph, snug_value x, const walk *order, const snug_type *result, int limit)
{
    if (order->count <= 1)
        return emit_reshape(graph, x, result->shape, result->rank);
    const walk loops = run_for_each_axis(order, result);
    if (loops.count > SNUG_MAX_RANK)
        return SNUG_NO_VALUE;

    /* Axes of length 1 stay in their places, and the others fill the remaining places by falling stride. */
    int64_t places[SNUG_MAX_RANK] = {0}, axes[SNUG_MAX_RANK];
    for (int32_t i = 0, count = 0; i < loops.count; i++)
        if (loops.runs[i].length > 1)
            places[count++] = i;
    snug_type before = {.rank = loops.count}, after = {.rank = loops.count};
    for (int32_t i = 0; i < loops.count; i++) {
        int32_t outer_runs = 0;
        for (int32_t other = 0; other < loops.count; other++)
            outer_runs += loops.runs[other].stride > loops.runs[i].stride;
        axes[i] = loops.runs[i].length > 1 ? places[outer_runs] : i;
        before.shape[axes[i]] = after.shape[i] = loops.runs[i].length;
    }
    if (1 + !snug_type_same_shape(&before, snug_type_of(graph, x)) + !snug_type_same_shape(&after, result) >= limit)
        return SNUG_NO_VALUE;
    x = emit_transpose(graph, emit_reshape(graph, x, before.shape, before.rank), axes);
    return emit_reshape(graph, x, result->shape, result->rank);
}

static snug_value shorten(snug_graph *graph, const snug_node *const *chain, int length)
{
    const snug_type *result = snug_type_of(graph, chain[0]->output);
    const int64_t elements = snug_type_elements(result);
    walk order = {elements > 1, {{elements, 1}}};
    for (int i = length - 1; i >= 0; i--)
        if (snug_node_is(chain[i], "transpose") && !follow_transpose(graph, chain[i], &order))
            return SNUG_NO_VALUE;
    return emit_walk(graph, operand(chain[length - 1], 0), &order, result, length);
}

/* A reshape of a transpose is a copy. If others read it too, reaching past it would make a second one. */
static const snug_node *rearrangement(snug_graph *graph, snug_value value)
{
    const snug_node *reshape = made_by(graph, value, "reshape");
    if (!reshape)
        return made_by(graph, value, "transpose");
    return used_once(graph, value) || !made_by(graph, operand(reshape, 0), "transpose") ? reshape : NULL;
}

static snug_value shorten_chain(snug_graph *graph, const snug_node *node)
{
    if (snug_type_elements(snug_type_of(graph, node->output)) == 0)
        return SNUG_NO_VALUE;
    const snug_node *chain[LONGEST_CHAIN] = {node};
    int length = 1;
    while (length < LONGEST_CHAIN && (chain[length] = rearrangement(graph, operand(chain[length - 1], 0))))
        length++;
    /* A lone transpose that moves only axes of length 1 becomes a reshape; a lone reshape is as short as can be. */
    const int shortest = snug_node_is(node, "transpose") ? 1 : 2;
    snug_value shorter = SNUG_NO_VALUE;
    for (; !shorter && length >= shortest; length--)
        shorter = shorten(graph, chain, length);
    return shorter;
}

static snug_value merge_transposes(snug_graph *graph, const snug_node *node)
{
    const snug_node *inner = made_by(graph, operand(node, 0), "transpose");
    if (!inner)
        return SNUG_NO_VALUE;
    int64_t axes[SNUG_MAX_RANK] = {0};
    for (int32_t axis = 0; axis < snug_type_of(graph, node->output)->rank; axis++)
        axes[axis] = snug_attr_ints(inner->attrs, "axes")[snug_attr_ints(node->attrs, "axes")[axis]];
    return emit_transpose(graph, operand(inner, 0), axes);
}

static snug_value merge_slices(snug_graph *graph, const snug_node *node)
{
    const snug_node *inner = made_by(graph, operand(node, 0), "slice");
    const snug_type *type = snug_type_of(graph, node->output);
    if (!inner || snug_type_elements(type) == 0)
        return SNUG_NO_VALUE;
    int64_t starts[SNUG_MAX_RANK], steps[SNUG_MAX_RANK];
    for (int32_t axis = 0; axis < type->rank; axis++) {
        const int64_t inner_step = snug_attr_ints(inner->attrs, "steps")[axis];
        starts[axis] =
            snug_attr_ints(inner->attrs, "starts")[axis] + inner_step * snug_attr_ints(node->attrs, "starts")[axis];
        steps[axis] = type->shape[axis] == 1 ? 1 : inner_step * snug_attr_ints(node->attrs, "steps")[axis];
    }
    return graph->add(graph, "slice", SNUG_VALUES(operand(inner, 0)),
                      SNUG_ATTRS(SNUG_INTS("starts", starts, type->rank), SNUG_INTS("steps", steps, type->rank),
                                 SNUG_INTS("shape", type->shape, type->rank)));
}

static snug_value merge_expands(snug_graph *graph, const snug_node *node)
{
    const snug_node *inner = made_by(graph, operand(node, 0), "expand");
    return inner ? operand(inner, 0) : SNUG_NO_VALUE;
}

/* Whether every value of one type has an equal in the other. */
static bool fits_in(snug_dtype from, snug_dtype to)
{
    if (from == SNUG_BOOL || from == SNUG_U8)
        return to != SNUG_BOOL;
    return (from == SNUG_I32 && to == SNUG_I64) || (snug_dtype_is_float(from) && to == SNUG_F32);
}

static snug_value merge_casts(snug_graph *graph, const snug_node *node)
{
    const snug_node *inner = made_by(graph, operand(node, 0), "cast");
    if (!inner)
        return SNUG_NO_VALUE;
    const snug_dtype from = snug_type_of(graph, operand(inner, 0))->dtype;
    if (!fits_in(from, snug_type_of(graph, inner->output)->dtype))
        return SNUG_NO_VALUE;
    return emit_cast(graph, operand(inner, 0), snug_type_of(graph, node->output)->dtype);
}

static snug_value drop_empty_parts(snug_graph *graph, const snug_node *node)
{
    int32_t count = 0;
    for (int32_t i = 0; i < node->inputs.count; i++)
        count += snug_type_elements(snug_type_of(graph, operand(node, i))) > 0;
    if (count == 0 || (count > 1 && count == node->inputs.count))
        return SNUG_NO_VALUE;
    snug_value *parts = graph->allocate(graph, count * (int64_t)sizeof *parts);
    if (!parts)
        return SNUG_NO_VALUE;
    for (int32_t i = 0, kept = 0; i < node->inputs.count; i++)
        if (snug_type_elements(snug_type_of(graph, operand(node, i))) > 0)
            parts[kept++] = operand(node, i);
    return count == 1 ? parts[0] : graph->add(graph, "concat", (snug_values){parts, count}, node->attrs);
}

/* A reduction over axes of length 1 only drops them. */
static snug_value reduce_nothing(snug_graph *graph, const snug_node *node)
{
    const snug_type *from = snug_type_of(graph, operand(node, 0)), *to = snug_type_of(graph, node->output);
    if (from->dtype != to->dtype || snug_type_elements(from) != snug_type_elements(to))
        return SNUG_NO_VALUE;
    return emit_reshape(graph, operand(node, 0), to->shape, to->rank);
}

const rule view_rules[] = {
    {"reshape", same_type_as_input},
    {"reshape", shorten_chain},
    {"transpose", merge_transposes},
    {"transpose", shorten_chain},
    {"slice", same_type_as_input},
    {"slice", merge_slices},
    {"expand", same_type_as_input},
    {"expand", merge_expands},
    {"cast", same_type_as_input},
    {"cast", merge_casts},
    {"split", same_type_as_input},
    {"unslice", same_type_as_input},
    {"copy", same_type_as_input},
    {"concat", drop_empty_parts},
    {"sum", reduce_nothing},
    {"max", reduce_nothing},
    {"min", reduce_nothing},
    {"prod", reduce_nothing},
    {0},
};
