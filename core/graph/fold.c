#include "graph/fold.h"

#include "plugin/offer.h"

/* Folding runs nodes on the host, with the kernels that are the oracle. Larger results stay nodes, since each plan
 * holds its constants and a step can often make them for nothing. */
enum { SMALL_ELEMENTS = 4096 };

static snug_tensor known_tensor(const graph *graph, snug_value id)
{
    snug_tensor tensor = snug_row_major(graph_type(graph, id));
    tensor.data = (void *)graph_value(graph, id)->data;
    return tensor;
}

/* Leaves the outputs without data if the kernels decline, or want other strides than these. */
static snug_status run_on_host(graph *graph, pool *scratch, offer *offer, snug_value first_output)
{
    snug_host *host = &graph->reference->host;
    const snug_choice *choice = &offer->choice;
    snug_tensor *inputs = offer->public.inputs, *outputs = offer->public.outputs;
    bool empty = true;
    for (int32_t i = 0; i < offer->input_count; i++) {
        if (!snug_same_strides(&inputs[i], &offer->given[i]))
            return SNUG_OK;
        inputs[i].data = offer->given[i].data;
    }
    for (int32_t i = 0; i < offer->output_count; i++) {
        if (!snug_is_row_major(&outputs[i]))
            return SNUG_OK;
        NEED(outputs[i].data = pool_allocate(&graph->pool, snug_type_bytes(&outputs[i].type)));
        empty &= snug_type_bytes(&outputs[i].type) == 0;
    }
    char *workspace = pool_allocate(scratch, choice->workspace_bytes + HOST_ALIGNMENT);
    NEED(workspace);
    workspace += -(uintptr_t)workspace % HOST_ALIGNMENT;
    if (choice->prepare && !empty)
        TRY(choice->prepare(host, choice->prepared));
    const snug_launch launch = choice_launch(choice, inputs, offer->input_count, offer->output_count, workspace);
    if (!empty)
        TRY(choice->run(host, &launch));
    for (int32_t i = 0; i < offer->output_count; i++)
        graph_value(graph, first_output + i)->data = outputs[i].data;
    return SNUG_OK;
}

/* `strided`, if given, stands for the node's only input. */
static snug_status offer_on_host(graph *graph, pool *scratch, const snug_node *node, const snug_tensor *strided)
{
    offer offer;
    TRY(offer_init(&offer, scratch, scratch, node));
    for (int32_t i = 0; i < node->inputs.count; i++)
        offer.given[i] = strided ? *strided : known_tensor(graph, node->inputs.items[i]);
    for (int32_t i = 0; i < node->output_count; i++)
        offer.public.outputs[i] = snug_row_major(graph_type(graph, node->output + i));
    TRY(offer_make(&offer, graph->reference));
    const snug_status status = offer.choice.run ? run_on_host(graph, scratch, &offer, node->output) : SNUG_OK;
    choice_release(graph->reference, &offer.choice);
    return status;
}

static snug_status fold_view(graph *graph, pool *scratch, const snug_node *node, int32_t output)
{
    const snug_tensor source = known_tensor(graph, node->inputs.items[0]);
    snug_view view = {0};
    const definition *copy = operators_find(graph->operators, "copy");
    if (!copy || !node->op->view(&graph->public, node, output, source.strides, &view))
        return SNUG_OK;
    snug_tensor part = {.type = *graph_type(graph, node->output + output)};
    memcpy(part.strides, view.strides, sizeof part.strides);
    FAIL_IF(snug_type_bytes(&part.type) && !view_fits(&part, view.offset, 0, snug_type_elements(&source.type)),
            graph->pool.context, "its view lies outside its input");
    part.data =
        (char *)source.data + (snug_type_bytes(&part.type) ? view.offset * snug_dtype_bytes(part.type.dtype) : 0);
    if (snug_is_row_major(&part)) {
        graph_value(graph, node->output + output)->data = part.data;
        return SNUG_OK;
    }
    const snug_node copying = {
        sizeof copying,          node->phase,           &copy->op,        copy->domain, node->name, SNUG_NO_ATTRS,
        {node->inputs.items, 1}, node->output + output, .output_count = 1};
    return offer_on_host(graph, scratch, &copying, &part);
}

static bool is_folded(const graph *graph, const snug_node *node)
{
    for (int32_t i = 0; i < node->output_count; i++)
        if (!graph_value(graph, node->output + i)->data)
            return false;
    return true;
}

/* The node's inputs have their data. */
static bool fold_node(graph *graph, const snug_node *node)
{
    SCRATCH(scratch, graph->pool.context);
    for (int32_t i = 0; node->op->view && i < node->output_count && !graph->public.status; i++)
        graph_check(graph, fold_view(graph, &scratch, node, i));
    if (!node->op->view)
        graph_check(graph, offer_on_host(graph, &scratch, node, NULL));
    if (!is_folded(graph, node) && node->op->decompose) {
        graph->nesting++;
        const snug_value *parts = graph_decompose(graph, node);
        for (int32_t i = 0; parts && i < node->output_count; i++)
            graph_value(graph, node->output + i)->data = graph->public.constant_data(&graph->public, parts[i]);
        graph->nesting--;
    }
    return !graph->public.status && is_folded(graph, node);
}

static snug_value first_unknown_input(const graph *graph, const snug_node *node)
{
    for (int32_t i = 0; i < node->inputs.count; i++)
        if (node->inputs.items[i] && !graph_value(graph, node->inputs.items[i])->data)
            return node->inputs.items[i];
    return SNUG_NO_VALUE;
}

/* Turns the outputs of a node that is being added into constants, if they are small and its inputs are known. */
bool fold_if_small(graph *graph, const snug_node *node)
{
    if (!graph->reference || !graph_value(graph, node->output)->foldable || first_unknown_input(graph, node))
        return false;
    for (int32_t i = 0; i < node->output_count; i++)
        if (snug_type_elements(graph_type(graph, node->output + i)) > SMALL_ELEMENTS)
            return false;
    if (!fold_node(graph, node))
        return false;
    for (int32_t i = 0; i < node->output_count; i++) {
        graph_value(graph, node->output + i)->info.kind = SNUG_VALUE_CONSTANT;
        graph_value(graph, node->output + i)->info.producer = NULL;
    }
    return true;
}

const void *constant_data(snug_graph *public, snug_value id)
{
    graph *graph = (struct graph *)public;
    const value *asked = graph_value(graph, id);
    if (asked->data || !asked->foldable || !graph->reference)
        return asked->data;
    SCRATCH(scratch, graph->pool.context);
    LIST(snug_value) pending = {0};
    graph_check(graph, LIST_PUSH(&scratch, pending, id));
    while (pending.count > 0 && !graph->public.status) {
        const value *top = graph_value(graph, LAST(pending));
        if (!top->foldable)
            break;
        const snug_value unknown = first_unknown_input(graph, top->info.producer);
        if (unknown)
            graph_check(graph, LIST_PUSH(&scratch, pending, unknown));
        else if (fold_node(graph, top->info.producer))
            pending.count--;
        else
            break;
    }
    FOR_EACH (unknown, pending)
        graph_value(graph, unknown)->foldable = false;
    return asked->data;
}
