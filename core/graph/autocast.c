#include "graph/autocast.h"

#include "graph/builder.h"

#include <snug/precision.h>

/* What stands for an original value: as its new producer gives it, and cast to each floating-point type. */
typedef struct stand_in {
    snug_value plain;
    snug_value cast[SNUG_F16 + 1];
} stand_in;

static snug_value plain_of(const stand_in *stand_ins, snug_value id)
{
    return stand_ins[id].plain ? stand_ins[id].plain : id;
}

static snug_value as_dtype(graph *graph, stand_in *stand_ins, snug_value id, snug_dtype dtype)
{
    const state *held = graph_value(graph, id)->state;
    if (held && held->blocks)
        return CALL(snug_quantizer, graph->model->quantizer, dequantize, &graph->public,
                    graph_state_value(graph, held->blocks), dtype);
    const snug_value plain = plain_of(stand_ins, id);
    const snug_dtype own = graph_type(graph, plain)->dtype;
    if (dtype == own || !snug_dtype_is_float(own) || dtype < SNUG_F32 || dtype > SNUG_F16)
        return plain;
    /* Each reader of a 16-bit weight converts it anew, so that no wider copy is kept. */
    if (!stand_ins[id].cast[dtype] || (held && own != SNUG_F32))
        stand_ins[id].cast[dtype] = emit_cast(graph, plain, dtype);
    return stand_ins[id].cast[dtype];
}

static snug_status retype_node(graph *graph, pool *scratch, instance *precision, stand_in *stand_ins, snug_node *node)
{
    const int32_t count = node->inputs.count;
    snug_value *inputs = POOL_ARRAY(scratch, snug_value, count);
    snug_dtype *dtypes = POOL_ARRAY(scratch, snug_dtype, count);
    NEED(inputs && dtypes);
    const snug_precision *table = TABLE(snug_precision, precision);
    const snug_value *given = node->inputs.items;
    for (int32_t i = 0; i < count; i++)
        dtypes[i] = graph_type(graph, table->choose ? plain_of(stand_ins, given[i]) : given[i])->dtype;
    const int32_t values = graph->values.count;
    graph->public.move_to(&graph->public, node);
    if (table->choose)
        table->choose(&precision->host, &graph->public, node, dtypes);
    node->allows = graph->public.allows;
    if (graph->values.count != values)
        return GRAPH_FAIL(graph, SNUG_FAILED, "`choose` may not add to the graph");
    /* Of a 16-bit table, only what is picked out is converted. */
    const state *picked = node->op->view || snug_node_is(node, "gather") ? graph_value(graph, given[0])->state : NULL;
    if (picked && picked->base && !picked->blocks && picked->spec.type.dtype != SNUG_F32)
        dtypes[0] = picked->spec.type.dtype;

    bool changed = false;
    for (int32_t i = 0; i < count; i++) {
        inputs[i] = as_dtype(graph, stand_ins, node->inputs.items[i], dtypes[i]);
        changed |= inputs[i] != node->inputs.items[i];
    }
    const snug_value first =
        changed ? graph_add(graph, DEFINITION_OF(node), (snug_values){inputs, count}, node->attrs) : 0;
    for (int32_t i = 0; first && i < node->output_count; i++)
        stand_ins[node->output + i].plain = first + i;
    return graph->public.status;
}

snug_status autocast(graph *graph, instance *precision)
{
    if (TABLE(snug_precision, precision)->inspect)
        CALL(snug_precision, precision, inspect, &graph->public);
    TRY(graph->public.status);
    SCRATCH(scratch, graph->pool.context);
    stand_in *stand_ins = POOL_ARRAY(&scratch, stand_in, graph->values.count);
    NEED(stand_ins);
    graph->retyped = true;
    for (snug_value id = 1, count = graph->values.count; id < count; id++)
        if (graph_value(graph, id)->state)
            stand_ins[id].plain = graph_state_value(graph, graph_value(graph, id)->state);
    FOR_EACH (node, graph->nodes)
        TRY(retype_node(graph, &scratch, precision, stand_ins, &node->public));
    FOR_EACH (root, graph->roots) {
        graph->public.move_to(&graph->public, graph_value(graph, root->value)->info.producer);
        root->value = as_dtype(graph, stand_ins, root->value, graph_type(graph, root->value)->dtype);
    }
    return graph_prune(graph);
}
