#include "compile/rewrite.h"

#include "plugin/offer.h"

#include <snug/rewrite.h>

enum { MAX_REWRITE_ROUNDS = 16 };

static snug_tensor as_offered(const graph *graph, snug_value id, bool widen)
{
    snug_tensor tensor = snug_row_major(graph_type(graph, id));
    if (widen && snug_dtype_is_float(tensor.type.dtype) && tensor.type.dtype != SNUG_F32)
        tensor.type.dtype = SNUG_F32;
    else if (graph_value(graph, id)->info.kind == SNUG_VALUE_CONSTANT)
        tensor.data = (void *)graph_value(graph, id)->data;
    return tensor;
}

/* Marks the node if one of the first `count` kernel plugins takes it, so that a later one does not fuse it away. Asks
 * as lowering would: with the node's own types, and then with float32 in place of 16 bits. */
static snug_status claim_node(const graph *graph, const instance_list *plugins, int32_t count, snug_node *node)
{
    SCRATCH(scratch, graph->pool.context);
    offer offer;
    node->claimed = 0;
    for (int32_t turn = 0; turn < 2 * count && !node->claimed && !node->op->view; turn++) {
        instance *kernels = plugins->items[turn / 2];
        const bool widen = turn % 2;
        TRY(offer_init(&offer, &scratch, &scratch, node));
        for (int32_t i = 0; i < node->inputs.count; i++)
            offer.given[i] = as_offered(graph, node->inputs.items[i], widen);
        for (int32_t i = 0; i < node->output_count; i++)
            offer.public.outputs[i] = as_offered(graph, node->output + i, widen);
        TRY(offer_make(&offer, kernels));
        node->claimed = offer.choice.run != NULL;
        choice_release(kernels, &offer.choice);
    }
    return SNUG_OK;
}

snug_status run_passes(graph *graph, const instance_list *plugins, bool kernels)
{
    int32_t idle = 0;
    for (int32_t turn = 0; idle < plugins->count && turn < MAX_REWRITE_ROUNDS * plugins->count; turn++) {
        instance *plugin = plugins->items[turn % plugins->count];
        void (*pass)(snug_host *, snug_graph *) =
            kernels ? TABLE(snug_kernels, plugin)->fuse : TABLE(snug_rewrite, plugin)->run;
        const int32_t before = graph->replacements;
        if (pass) {
            for (int32_t i = 0; kernels && i < graph->nodes.count; i++)
                TRY(claim_node(graph, plugins, turn % plugins->count, &graph->nodes.items[i]->public));
            pass(&plugin->host, &graph->public);
            TRY(instance_blame(plugin, graph_prune(graph)));
        }
        idle = graph->replacements == before ? idle + 1 : 0;
    }
    return SNUG_OK;
}
