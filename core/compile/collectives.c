#include "compile/collectives.h"

#include "compile/stage.h"

bool is_ordered(const snug_node *node)
{
    return (node->op->traits & SNUG_OP_COLLECTIVE) || node->op == &pause_definition.op;
}

static snug_status describe_exchange(const lowering *lowering, const snug_node *node, task *task)
{
    const ranks *ranks = lowering->ranks;
    const snug_type *type = graph_type(lowering->graph, node->output);
    const int64_t group = snug_attr_int(node->attrs, "group"), elements = snug_type_elements(type);
    const bool gathers = snug_node_is(node, "all_gather");
    REFUSE_IF(!(gathers || snug_node_is(node, "all_reduce")) || group >= GROUP_COUNT || ranks->sizes[group] == 1 ||
                  (gathers && (snug_attr_int(node->attrs, "ranks") != ranks->sizes[group] ||
                               snug_attr_int(node->attrs, "rank") != ranks->places[group])),
              ranks->context, "it does not fit the manifest's parallel layout");
    task->exchange = (snug_exchange){gathers ? SNUG_ALL_GATHER : SNUG_ALL_REDUCE, (int32_t)group, .dtype = type->dtype,
                                     .count = elements};
    if (!gathers && strcmp(snug_attr_string(node->attrs, "reduction"), "max") == 0)
        task->exchange.reduction = SNUG_COMBINE_MAX;
    /* Where only a share of a sum is read, only that is made. */
    const value *made = graph_value(lowering->graph, node->output);
    const snug_node *reader = made->uses.count == 1 && made->uses.items->node ? &made->uses.items->node->public : NULL;
    task->keeps_shard = !gathers && group == SNUG_GROUP_DATA && snug_node_is(reader, "share") && snug_attr_int(reader->attrs, "group") == group;
    task->exchange.kind = task->keeps_shard ? SNUG_REDUCE_SCATTER : task->exchange.kind;
    if ((gathers || task->keeps_shard) && elements > 0) {
        const int64_t unit = task->exchange.unit = elements / type->shape[0] * snug_attr_int((gathers ? node : reader)->attrs, "unit");
        assert(unit > 0);
        task->share_offset = snug_share_start(elements / unit, ranks->places[group], ranks->sizes[group]) * unit *
                             snug_dtype_bytes(type->dtype);
    }
    uint64_t *order = &lowering->program->background_order;
    *order = task_is_background(task) ? XXH3_64bits_withSeed(task->name, strlen(task->name), *order + gathers) : *order;
    lowering->program->exchange_groups |= 1U << group;
    return SNUG_OK;
}

snug_status add_ordered_task(lowering *lowering, const snug_node *node, const snug_value *ids)
{
    const int32_t inputs = node->inputs.count;
    SCRATCH(scratch, lowering->ranks->context);
    snug_tensor *tensors = POOL_ARRAY(&scratch, snug_tensor, inputs + node->output_count);
    uint32_t *in_place = POOL_ARRAY(&scratch, uint32_t, node->output_count);
    NEED(tensors && in_place);
    in_place[0] = snug_node_is(node, "all_reduce");
    for (int32_t i = 0; i < inputs + node->output_count; i++)
        tensors[i] = snug_row_major(graph_type(lowering->graph, i < inputs ? ids[i] : node->output + i - inputs));
    task model = {node->op == &pause_definition.op ? TASK_PAUSE : TASK_EXCHANGE, .tensors = tensors,
                  .in_place = in_place};
    task *added = NULL;
    TRY(add_node_task(lowering, node, ids, &model, &added));
    for (int32_t i = 0; i < node->output_count; i++)
        TRY(place(lowering, node->output + i, &added->tensors[inputs + i], added->locations[inputs + i]));
    lowering->program->pause = added->kind == TASK_PAUSE ? added : lowering->program->pause;
    return added->kind == TASK_PAUSE ? SNUG_OK : describe_exchange(lowering, node, added);
}
