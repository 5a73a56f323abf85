#include "compile/fields.h"

/* Data may differ from what is wanted by axes of length 1, or be flattened. Anything else could be a misreading,
 * such as channels last for channels first. */
static bool match_shape(const snug_type *given, const snug_type *wanted, snug_type *out)
{
    *out = *wanted;
    if (given->rank == 0 || wanted->rank == 0 || (wanted->shape[0] >= 0 && wanted->shape[0] != given->shape[0]))
        return snug_type_same_shape(given, wanted);
    out->shape[0] = given->shape[0];
    if (wanted->rank == 2 && given->shape[0] > 0 && wanted->shape[1] == snug_type_elements(given) / given->shape[0])
        return true;
    int32_t next = 1;
    for (int32_t axis = 1; axis < wanted->rank; axis++) {
        while (given->rank - next > wanted->rank - axis && given->shape[next] == 1 && wanted->shape[axis] != 1)
            next++;
        const int64_t length = next < given->rank ? given->shape[next] : 1;
        if (wanted->shape[axis] == 1 && length != 1)
            continue;
        if (wanted->shape[axis] != SNUG_FREE_AXIS && wanted->shape[axis] != length)
            return false;
        out->shape[axis] = length;
        next++;
    }
    return snug_type_elements(out) == snug_type_elements(given);
}

static const char *likely_cause(const snug_type *given, const snug_type *wanted)
{
    const bool last =
        given->rank == wanted->rank && given->rank > 2 && given->shape[given->rank - 1] == wanted->shape[1];
    return last && given->shape[1] != wanted->shape[1]
               ? "; the data seems to have its channels last, so make that axis the second"
               : "";
}

snug_value read_field(step_graph *step, int32_t field, const char *name, const snug_type *given,
                      const snug_type *wanted, const char *reader)
{
    graph *graph = &step->graph;
    snug_type shaped;
    if (!type_is_valid(given))
        GRAPH_FAIL(graph, SNUG_BAD_INPUT, "\"%s\" would be %s, but a tensor may have at most %" PRId64 " elements",
                   name, snug_show_type(given).text, MAX_ELEMENTS);
    else if (!match_shape(given, wanted, &shaped))
        GRAPH_FAIL(graph, SNUG_BAD_INPUT, "\"%s\" is %s in a batch of the data, but %s needs %s%s", name,
                   snug_show_type(given).text, reader, snug_show_type(wanted).text, likely_cause(given, wanted));
    if (graph->public.status)
        return SNUG_NO_VALUE;
    if (!step->fields[field]) {
        step->needs[field].type = *given;
        step->needs[field].type.dtype = wanted->dtype;
        step->fields[field] = graph_new_value(graph, SNUG_VALUE_INPUT, &step->needs[field].type);
        if (!step->fields[field])
            return SNUG_NO_VALUE;
        graph_value(graph, step->fields[field])->field = field;
        graph_value(graph, step->fields[field])->info.name = name;
    }
    return emit_reshape(graph, emit_cast(graph, step->fields[field], wanted->dtype), &shaped);
}

/* The field whose every element reaches this value unchanged, or NOT_A_FIELD. */
static int32_t source_field(const graph *graph, snug_value id)
{
    for (const snug_node *node; (node = graph_value(graph, id)->info.producer); id = node->inputs.items[0]) {
        const bool passes = node->op->view || (snug_node_is(node, "cast") && graph_type(graph, id)->dtype != SNUG_BOOL);
        if (!passes ||
            snug_type_elements(graph_type(graph, id)) < snug_type_elements(graph_type(graph, node->inputs.items[0])))
            return NOT_A_FIELD;
    }
    return graph_value(graph, id)->field;
}

static bool range_allows(const snug_range *range, int64_t index)
{
    return index == range->exempt || (index >= range->low && index < range->high);
}

static void narrow_range(snug_range *range, snug_range other)
{
    if (range->low < range->high) {
        const int64_t low = MAX(range->low, other.low);
        const int64_t exempt = range_allows(range, other.exempt) && other.exempt < low ? other.exempt
                               : range_allows(&other, range->exempt)                   ? range->exempt
                                                                                       : low;
        other = (snug_range){low, MIN(range->high, other.high), exempt};
    }
    *range = other;
}

void find_index_ranges(step_graph *step)
{
    graph *graph = &step->graph;
    for (int32_t i = 0; i < graph->nodes.count; i++) {
        const snug_node *node = &graph->nodes.items[i]->public;
        for (int32_t k = 0; node->op->index_range && k < node->inputs.count; k++) {
            snug_range range = {0};
            if (node->op->index_range(&graph->public, node, k, &range) &&
                source_field(graph, node->inputs.items[k]) != NOT_A_FIELD)
                narrow_range(&step->needs[source_field(graph, node->inputs.items[k])].range, range);
        }
    }
}
