#include "optimizer/shared/layers.h"

#include "common/match.h"

#include <stdlib.h>

enum {
    USES = USED_AS_EMBEDDING | USED_AS_MATRICES | USED_AS_FILTERS | USED_FOR_OUTPUT,
    /* The other marks of a value. */
    FROM_INPUT = 16,
    FROM_STATE = 32,
    FEEDS_LAYER = 64
};

typedef struct weight_uses {
    const char *name;
    uint32_t uses;
} weight_uses;

/* In the order of their names, which follow them in memory. */
typedef struct layers {
    size_t count;
    weight_uses weights[];
} layers;

static void mark_sources(snug_graph *graph, uint8_t *marks, snug_value limit)
{
    for (snug_value value = 1; value < limit; value++) {
        const int32_t kind = graph->value(graph, value)->kind;
        marks[value] = kind == SNUG_VALUE_INPUT ? FROM_INPUT : kind == SNUG_VALUE_STATE ? FROM_STATE : 0;
    }
    for (int32_t i = 0; i < graph->node_count(graph); i++) {
        const snug_node *node = graph->node(graph, i);
        uint8_t sources = 0;
        for (int32_t k = 0; k < node->inputs.count; k++)
            sources |= marks[operand(node, k)];
        memset(marks + node->output, sources, (size_t)node->output_count);
    }
}

static bool is_parameter(uint8_t mark)
{
    return (mark & (FROM_INPUT | FROM_STATE)) == FROM_STATE;
}

/* How the node uses a parameter, and which of its inputs that is. 0 if it is no layer. */
static uint8_t layer_use(const snug_node *node, const uint8_t *marks, snug_value *out_weight)
{
    const bool gathers = snug_node_is(node, "gather"), multiplies = snug_node_is(node, "matmul");
    *out_weight = operand(node, gathers || (multiplies && !is_parameter(marks[operand(node, 1)])) ? 0 : 1);
    if (!is_parameter(marks[*out_weight]))
        return 0;
    if (multiplies || snug_node_is(node, "recurrence") || snug_node_is(node, "linear_cross_entropy"))
        return USED_AS_MATRICES;
    if (snug_node_is(node, "conv") || snug_node_is(node, "conv_grad_input"))
        return USED_AS_FILTERS;
    return gathers ? USED_AS_EMBEDDING : 0;
}

static bool end_alike(const snug_type *a, const snug_type *b)
{
    return a->rank >= 2 && b->rank >= 2 &&
           memcmp(a->shape + a->rank - 2, b->shape + b->rank - 2, sizeof(int64_t[2])) == 0;
}

/* The uses of a parameter pass to what it is a view, a join or an element-wise function of. */
static uint8_t inherited_uses(snug_graph *graph, const snug_node *node, snug_value input, uint8_t uses)
{
    if (snug_node_is(node, "reshape") && uses & USED_AS_MATRICES &&
        !end_alike(snug_type_of(graph, input), snug_type_of(graph, node->output)))
        return (uses & ~USED_AS_MATRICES) | USED_AS_FILTERS;
    const bool elementwise = node->op->traits & SNUG_OP_ELEMENTWISE && same_shape(graph, input, node->output);
    return node->op->view || elementwise || snug_node_is(node, "concat") ? uses : 0;
}

static void mark_uses(snug_graph *graph, uint8_t *marks)
{
    for (int32_t i = graph->node_count(graph) - 1; i >= 0; i--) {
        const snug_node *node = graph->node(graph, i);
        uint8_t later = 0;
        for (int32_t k = 0; k < node->output_count; k++)
            later |= marks[node->output + k];
        snug_value weight;
        const uint8_t use = layer_use(node, marks, &weight);
        if (use)
            marks[weight] |= use | (later & FEEDS_LAYER ? 0 : USED_FOR_OUTPUT);
        for (int32_t k = 0; k < node->inputs.count; k++) {
            const snug_value input = operand(node, k);
            marks[input] |=
                (use ? FEEDS_LAYER : later & FEEDS_LAYER) | inherited_uses(graph, node, input, later & USES);
        }
    }
}

static int by_name(const void *left, const void *right)
{
    return strcmp(((const weight_uses *)left)->name, ((const weight_uses *)right)->name);
}

static const char *name_if_used(snug_graph *graph, const uint8_t *marks, snug_value value)
{
    const snug_value_info *info = graph->value(graph, value);
    return info->kind == SNUG_VALUE_STATE && marks[value] & USES ? info->name : NULL;
}

static layers *list_weights(snug_host *host, snug_graph *graph, const uint8_t *marks, snug_value limit)
{
    size_t count = 0, text_bytes = 0;
    for (snug_value value = 1; value < limit; value++) {
        const char *name = name_if_used(graph, marks, value);
        count += name != NULL;
        text_bytes += name ? strlen(name) + 1 : 0;
    }
    layers *found = host->allocate(host, (int64_t)(sizeof *found + count * sizeof(weight_uses) + text_bytes));
    if (!found)
        return NULL;
    char *text = (char *)(found->weights + count);
    for (snug_value value = 1; value < limit; value++) {
        const char *name = name_if_used(graph, marks, value);
        if (name) {
            found->weights[found->count++] = (weight_uses){memcpy(text, name, strlen(name) + 1), marks[value] & USES};
            text += strlen(name) + 1;
        }
    }
    qsort(found->weights, count, sizeof(weight_uses), by_name);
    return found;
}

/* The first graph decides, since a weight's slots must be the same in every plan. */
void find_layers(snug_host *host, snug_graph *graph)
{
    const snug_value limit = value_limit(graph);
    uint8_t *marks = host->self ? NULL : graph->allocate(graph, limit);
    if (!marks)
        return;
    mark_sources(graph, marks, limit);
    mark_uses(graph, marks);
    if (!(host->self = list_weights(host, graph, marks, limit)))
        graph->fail(graph, SNUG_OUT_OF_MEMORY, "out of memory while listing the layers");
}

uint32_t uses_of_weight(const snug_host *host, const char *name)
{
    const layers *all = host->self;
    const weight_uses *found =
        all ? bsearch(&(weight_uses){.name = name}, all->weights, all->count, sizeof *found, by_name) : NULL;
    return found ? found->uses : 0;
}
