#include "layers.h"

#include "common/head.h"

/* Nominal: the operations that a device does while it moves a byte, and the share of the light nodes' results that
 * are kept, as most are fused away or overwritten. */
#define WORK_PER_BYTE 4.0
#define KEPT_SHARE 0.4

int32_t value_limit(snug_graph *graph)
{
    int32_t limit = 1;
    for (int32_t i = 0; i < graph->node_count(graph); i++) {
        const snug_node *node = graph->node(graph, i);
        limit = node->output + node->output_count > limit ? node->output + node->output_count : limit;
        for (int32_t k = 0; k < node->inputs.count; k++)
            limit = node->inputs.items[k] >= limit ? node->inputs.items[k] + 1 : limit;
    }
    return limit;
}

uint8_t *find_origins(snug_graph *graph)
{
    const int32_t limit = value_limit(graph);
    uint8_t *origins = graph->allocate(graph, limit);
    for (snug_value id = 1; origins && id < limit; id++) {
        const int32_t kind = graph->value(graph, id)->kind;
        origins[id] = kind == SNUG_VALUE_STATE ? FROM_STATE : kind == SNUG_VALUE_INPUT ? FROM_BATCH : 0;
    }
    for (int32_t i = 0; origins && i < graph->node_count(graph); i++) {
        const snug_node *node = graph->node(graph, i);
        uint8_t origin = 0;
        for (int32_t k = 0; k < node->inputs.count; k++)
            origin |= origins[node->inputs.items[k]];
        memset(origins + node->output, origin, (size_t)node->output_count);
    }
    return origins;
}

static double elements_of(snug_graph *graph, snug_value id)
{
    return (double)snug_type_elements(snug_type_of(graph, id));
}

static double bytes_of(snug_graph *graph, snug_value id)
{
    return (double)snug_type_bytes(snug_type_of(graph, id));
}

static double arithmetic(snug_graph *graph, const snug_node *node)
{
    if (!(node->op->traits & SNUG_OP_HEAVY) || node->inputs.count < 2 || elements_of(graph, node->output) == 0)
        return 0;
    const snug_type *a = snug_type_of(graph, node->inputs.items[0]), *b = snug_type_of(graph, node->inputs.items[1]);
    const double outputs = elements_of(graph, node->output), second = (double)snug_type_elements(b);
    if (snug_node_is(node, "matmul"))
        return 2 * outputs * (double)a->shape[a->rank - 1 - snug_attr_int(node->attrs, "transpose_a")];
    if (snug_node_is(node, "attention") || snug_node_is(node, "windowed_attention"))
        return 4 * outputs * (double)b->shape[2];
    if (snug_node_is(node, "linear_cross_entropy"))
        return 2 * elements_of(graph, node->inputs.items[2]) * second;
    if (snug_node_is(node, "recurrence"))
        return 2 * outputs * (double)b->shape[0];
    if (snug_node_is(node, "conv_grad_input"))
        return 2 * (double)snug_type_elements(a) * second / (double)b->shape[0];
    /* As for a convolution, whose second input has a row for each channel that it makes. */
    return b->rank > 0 && b->shape[0] > 0 ? 2 * outputs * second / (double)b->shape[0] : 0;
}

typedef struct layer_survey {
    snug_graph *graph;
    const uint8_t *origins;
    layer *layers;
    int32_t count;
    /* For each value: the layer, plus 1, that made an activation or first read a state; and that last read it. */
    int32_t *first, *last;
    snug_value *stack;
    int32_t *visited_by; /* the node, plus 1 */
} layer_survey;

/* Lists in `stack` the states that a node reads, at once or through nodes that only prepare them. */
static int32_t find_states(const layer_survey *survey, const snug_node *node, int32_t index)
{
    int32_t count = 0, found = 0;
    for (int32_t next = -1; next < count; next++) {
        const snug_node *reader = next < 0 ? node : survey->graph->value(survey->graph, survey->stack[next])->producer;
        for (int32_t k = 0; reader && k < reader->inputs.count; k++) {
            const snug_value id = reader->inputs.items[k];
            if (survey->origins[id] == FROM_STATE && survey->visited_by[id] != index + 1) {
                survey->visited_by[id] = index + 1;
                survey->stack[count++] = id;
            }
        }
    }
    for (int32_t i = 0; i < count; i++)
        if (survey->graph->value(survey->graph, survey->stack[i])->kind == SNUG_VALUE_STATE)
            survey->stack[found++] = survey->stack[i];
    return found;
}

const snug_node *adapted_head_of(snug_graph *graph, const snug_node *node)
{
    enum { MOST_STEPS = 12 };
    snug_value passed = SNUG_NO_VALUE;
    for (int32_t step = 0; node && step < MOST_STEPS; step++) {
        if (snug_node_is(node, "linear_cross_entropy"))
            return node->inputs.items[HEAD_H] && (!passed || passed == node->inputs.items[HEAD_H]) ? node : NULL;
        passed = node->output;
        node = graph->value(graph, passed)->uses == 1 ? graph->user(graph, passed, 0) : NULL;
    }
    return NULL;
}

static void add_states(layer_survey *survey, const snug_node *node, int32_t index)
{
    snug_graph *graph = survey->graph;
    const int32_t states = find_states(survey, node, index);
    const char *fresh = NULL;
    for (int32_t i = 0; i < states && !fresh; i++)
        fresh = survey->first[survey->stack[i]] ? NULL : graph->value(graph, survey->stack[i])->name;
    /* Batch norm reads its running statistics in other nodes in training than in evaluation. */
    if (survey->count == 0 || (fresh && !(node->op->traits & SNUG_OP_ELEMENTWISE) && !adapted_head_of(graph, node)))
        survey->layers[survey->count++].weight = fresh;
    for (int32_t i = 0; i < states; i++) {
        const snug_value id = survey->stack[i];
        /* A tied weight may come to be held twice, but one that every layer reads is not held by each. */
        if (!survey->first[id] || (survey->last[id] == survey->first[id] && survey->last[id] != survey->count))
            survey->layers[survey->count - 1].state_bytes +=
                bytes_of(graph, id) * (graph->value(graph, id)->trains ? 4 : 1);
        survey->first[id] = survey->first[id] ? survey->first[id] : survey->count;
        survey->last[id] = survey->count;
    }
}

static void add_node(layer_survey *survey, const snug_node *node, int32_t index)
{
    snug_graph *graph = survey->graph;
    add_states(survey, node, index);
    layer *own = &survey->layers[survey->count - 1];
    double made = 0;
    for (snug_value id = node->output; id < node->output + node->output_count; id++) {
        made += node->op->view ? 0 : bytes_of(graph, id);
        survey->first[id] = survey->last[id] = survey->count;
    }
    for (int32_t k = 0; k < node->inputs.count; k++)
        survey->last[node->inputs.items[k]] = survey->count;
    own->work += arithmetic(graph, node) + 2 * WORK_PER_BYTE * made;
    own->activation_bytes += node->op->traits & SNUG_OP_HEAVY ? made : KEPT_SHARE * made;
}

int32_t find_layers(snug_graph *graph, layer **out_layers)
{
    const int64_t values = value_limit(graph), bytes = values * (int64_t)sizeof(int32_t);
    layer_survey survey = {.graph = graph, .origins = find_origins(graph)};
    survey.layers = *out_layers = graph->allocate(graph, (graph->node_count(graph) + 1) * (int64_t)sizeof(layer));
    survey.first = graph->allocate(graph, bytes);
    survey.last = graph->allocate(graph, bytes);
    survey.stack = graph->allocate(graph, bytes);
    survey.visited_by = graph->allocate(graph, bytes);
    if (graph->status || !survey.origins)
        return 0;
    for (int32_t i = 0; i < graph->node_count(graph); i++)
        if (survey.origins[graph->node(graph, i)->output] == ACTIVATION)
            add_node(&survey, graph->node(graph, i), i);
    for (snug_value id = 1; id < values; id++) {
        if (survey.origins[id] == ACTIVATION) {
            survey.layers[survey.first[id]].crossing_bytes += bytes_of(graph, id);
            survey.layers[survey.last[id]].crossing_bytes -= bytes_of(graph, id);
        }
    }
    for (int32_t i = 1; i < survey.count; i++)
        survey.layers[i].crossing_bytes += survey.layers[i - 1].crossing_bytes;
    return survey.count;
}
