/* Indexing that a cheaper operator can do. */
#include "simplify.h"

/* Whether the indexes are in range and rise in equal steps. */
static bool is_progression(const snug_node *gather, const snug_type *type, const void *data, int64_t limit,
                           int64_t *out_start, int64_t *out_step)
{
    const snug_attr *frozen = snug_attr_get(gather->attrs, "frozen_index");
    *out_step = 1;
    for (int64_t i = 0; i < snug_type_elements(type); i++) {
        double given = snug_load_real(data, type->dtype, i);
        if (given < 0 && snug_attr_int(gather->attrs, "wrap"))
            given += (double)limit;
        if (given < 0 || given >= (double)limit || (frozen->type && given == (double)frozen->integer))
            return false;
        if (i == 0)
            *out_start = (int64_t)given;
        if (i == 1)
            *out_step = (int64_t)given - *out_start;
        if (*out_step < 1 || (int64_t)given != *out_start + i * *out_step)
            return false;
    }
    return true;
}

/* A gather at evenly spaced constant indexes is a view. */
static snug_value gather_to_slice(snug_graph *graph, const snug_node *node)
{
    snug_type result = *snug_type_of(graph, node->output), part = *snug_type_of(graph, operand(node, 0));
    if (snug_type_elements(&result) == 0 || !graph->constant_data(graph, without_expand(graph, operand(node, 1))))
        return SNUG_NO_VALUE;
    const snug_value distinct = without_repeats(graph, operand(node, 1));
    const snug_type indexes =
        padded_to_rank(snug_type_of(graph, distinct), snug_type_of(graph, operand(node, 1))->rank);
    const void *data = graph->constant_data(graph, distinct);
    const int64_t axis = snug_attr_int(node->attrs, "axis");
    int64_t starts[SNUG_MAX_RANK] = {0}, steps[SNUG_MAX_RANK];
    for (int32_t i = 0; i < SNUG_MAX_RANK; i++)
        steps[i] = 1;
    if (!data || !is_progression(node, &indexes, data, part.shape[axis], &starts[axis], &steps[axis]))
        return SNUG_NO_VALUE;

    snug_value x = operand(node, 0);
    if (snug_type_elements(&indexes) < part.shape[axis]) {
        part.shape[axis] = snug_type_elements(&indexes);
        x = graph->add(graph, "slice", SNUG_VALUES(x),
                       SNUG_ATTRS(SNUG_INTS("starts", starts, part.rank), SNUG_INTS("steps", steps, part.rank),
                                  SNUG_INTS("shape", part.shape, part.rank)));
    }
    for (int32_t i = 0; i < indexes.rank; i++)
        result.shape[axis + i] = indexes.shape[i];
    return emit_reshape(graph, x, result.shape, result.rank);
}

/* The indexes of gather_elements or scatter_elements as a vector, if they pick whole slices along the axis. */
static snug_value slice_indexes(snug_graph *graph, const snug_node *node)
{
    const snug_type *x = snug_type_of(graph, operand(node, 0)), *all = snug_type_of(graph, operand(node, 1));
    const int64_t axis = snug_attr_int(node->attrs, "axis");
    const snug_value distinct = without_repeats(graph, operand(node, 1));
    const int64_t count = snug_type_elements(snug_type_of(graph, distinct));
    if (graph->status || snug_type_elements(all) == 0 || count != all->shape[axis] ||
        count != padded_to_rank(snug_type_of(graph, distinct), all->rank).shape[axis])
        return SNUG_NO_VALUE;
    for (int32_t i = 0; i < x->rank; i++)
        if (i != axis && x->shape[i] != all->shape[i])
            return SNUG_NO_VALUE;
    return emit_reshape(graph, distinct, &count, 1);
}

static snug_value gather_whole_slices(snug_graph *graph, const snug_node *node)
{
    const snug_value indexes = slice_indexes(graph, node);
    if (!indexes)
        return SNUG_NO_VALUE;
    return graph->add(graph, "gather", SNUG_VALUES(operand(node, 0), indexes),
                      SNUG_ATTRS(SNUG_INT("axis", snug_attr_int(node->attrs, "axis"))));
}

static snug_value add_whole_slices(snug_graph *graph, const snug_node *node)
{
    const snug_type *type = snug_type_of(graph, node->output);
    if (strcmp(snug_attr_string(node->attrs, "reduction"), "add") != 0 || type->dtype != SNUG_F32 ||
        !same_shape(graph, operand(node, 1), operand(node, 2)))
        return SNUG_NO_VALUE;
    const snug_value indexes = slice_indexes(graph, node);
    if (!indexes)
        return SNUG_NO_VALUE;
    const int64_t axis = snug_attr_int(node->attrs, "axis");
    const snug_value sums = graph->add(graph, "index_add", SNUG_VALUES(operand(node, 2), indexes),
                                       SNUG_ATTRS(SNUG_INT("axis", axis), SNUG_INT("size", type->shape[axis])));
    return emit_binary(graph, "add", operand(node, 0), sums);
}

const rule index_rules[] = {
    {"gather", gather_to_slice},
    {"gather_elements", gather_whole_slices},
    {"scatter_elements", add_whole_slices},
    {0},
};

/* A slice that keeps one unbroken stretch of one axis, and all of the others. */
typedef struct stretch {
    snug_value source; /* SNUG_NO_VALUE if the node is no such slice */
    int32_t axis;
    int64_t start, length;
} stretch;

static stretch stretch_of(snug_graph *graph, const snug_node *node)
{
    stretch found = {0};
    if (!snug_node_is(node, "slice") || snug_type_elements(snug_type_of(graph, node->output)) == 0)
        return found;
    const snug_type *whole = snug_type_of(graph, operand(node, 0)), *part = snug_type_of(graph, node->output);
    for (int32_t axis = 0; axis < whole->rank; axis++) {
        if (part->shape[axis] == whole->shape[axis])
            continue;
        if (found.source || (part->shape[axis] > 1 && snug_attr_ints(node->attrs, "steps")[axis] != 1))
            return (stretch){0};
        found = (stretch){operand(node, 0), axis, snug_attr_ints(node->attrs, "starts")[axis], part->shape[axis]};
    }
    return found;
}

static uint64_t hash_start(stretch part)
{
    return hash_with(hash_with(hash_with(0, (uint64_t)part.source), (uint64_t)part.axis), (uint64_t)part.start);
}

/* The index of the slice that starts where `*part` ends, which `*part` then describes; or -1. */
static int32_t next_part(snug_graph *graph, const node_table *table, stretch *part)
{
    const stretch wanted = {part->source, part->axis, part->start + part->length, 0};
    const int32_t index = node_table_find(table, hash_start(wanted));
    if (index < 0)
        return -1;
    const stretch found = stretch_of(graph, graph->node(graph, index));
    if (found.source != wanted.source || found.axis != wanted.axis || found.start != wanted.start)
        return -1;
    *part = found;
    return index;
}

static void split_from(snug_graph *graph, const node_table *table, const stretch before_first)
{
    int32_t count = 0, earliest = INT32_MAX;
    stretch part = before_first;
    for (int32_t index; (index = next_part(graph, table, &part)) >= 0; count++)
        earliest = index < earliest ? index : earliest;
    if (part.start + part.length != snug_type_of(graph, part.source)->shape[part.axis])
        return;
    int64_t *sizes = graph->allocate(graph, count * (int64_t)sizeof *sizes);
    if (!sizes)
        return;
    part = before_first;
    for (int32_t i = 0; next_part(graph, table, &part) >= 0; i++)
        sizes[i] = part.length;

    graph->move_to(graph, graph->node(graph, earliest));
    snug_value output = graph->add(graph, "split", SNUG_VALUES(part.source),
                                   SNUG_ATTRS(SNUG_INT("axis", part.axis), SNUG_INTS("sizes", sizes, count)));
    part = before_first;
    for (int32_t index; !graph->status && (index = next_part(graph, table, &part)) >= 0;)
        graph->replace(graph, graph->node(graph, index)->output, output++);
}

void join_slices(snug_host *host, snug_graph *graph)
{
    const int32_t count = graph->node_count(graph);
    node_table table = node_table_create(host, graph);
    if (!table.slots)
        return;
    for (int32_t index = 0; index < count; index++) {
        const stretch part = stretch_of(graph, graph->node(graph, index));
        if (part.source)
            node_table_add(&table, hash_start(part), index);
    }
    /* Backwards, so that the parts of a part are found under the source that they had. */
    for (int32_t index = count - 1; index >= 0 && !graph->status; index--) {
        const stretch part = stretch_of(graph, graph->node(graph, index));
        if (part.source && part.start == 0 && node_table_find(&table, hash_start(part)) == index)
            split_from(graph, &table, (stretch){part.source, part.axis, 0, 0});
    }
    host->release(host, table.slots);
}
