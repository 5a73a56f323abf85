#include "compile/operands.h"

snug_status set_operand(lowering *lowering, snug_value id, operand *operand)
{
    while (lowering->operands.count <= id)
        TRY(LIST_PUSH(&lowering->graph->pool, lowering->operands, NULL));
    NEED(lowering->operands.items[id] = operand);
    return SNUG_OK;
}

snug_status place(lowering *lowering, snug_value id, const snug_tensor *tensor, location location)
{
    const operand placed = {map_intern(&lowering->graph->pool, &lowering->layouts, tensor, sizeof *tensor), location,
                            SNUG_NO_VALUE, 0};
    NEED(placed.tensor && location.storage);
    return set_operand(lowering, id, pool_copy(&lowering->graph->pool, &placed, sizeof placed));
}

storage *new_storage(lowering *lowering, home home, const snug_type *type, state *state)
{
    storage *added = POOL_NEW(lowering->program->pool, storage);
    if (added)
        *added = (storage){.home = home, .bytes = snug_type_bytes(type), .state = state};
    return added;
}

/* The task shares its arrays with those that have the same, since deep models repeat their layers. */
static snug_status new_task(lowering *lowering, const task *model, task **out_task)
{
    pool *pool = lowering->program->pool;
    task *added = pool_copy(pool, model, sizeof *model);
    NEED(added);
    added->index = lowering->program->tasks.count;
    const size_t count = (size_t)model->input_count + (size_t)model->output_count;
    const char *kernel = model->choice.name ? model->choice.name : model->op;
    added->name = pool_string(pool, model->name);
    added->choice.name = map_intern(pool, &lowering->interned, kernel, strlen(kernel) + 1);
    added->tensors = map_intern(pool, &lowering->interned, model->tensors, count * sizeof(snug_tensor));
    added->in_place =
        map_intern(pool, &lowering->interned, model->in_place, (size_t)model->output_count * sizeof(uint32_t));
    added->locations = POOL_ARRAY(pool, location, (int64_t)count);
    NEED(added->name && added->choice.name && added->tensors && added->locations && added->in_place);
    TRY(LIST_PUSH(pool, lowering->program->tasks, added));
    *out_task = added;
    return SNUG_OK;
}

static int64_t bytes_touched(const snug_tensor *tensor)
{
    int64_t bytes = snug_dtype_bytes(tensor->type.dtype);
    for (int32_t axis = 0; axis < tensor->type.rank; axis++)
        bytes *= tensor->strides[axis] ? tensor->type.shape[axis] : 1;
    return bytes;
}

snug_status add_node_task(lowering *lowering, const snug_node *node, const snug_value *ids, task *model,
                          task **out_task)
{
    model->phase = node->phase;
    model->name = node->name;
    model->op = DEFINITION_OF(node)->label;
    model->heavy = model->kernels && (node->op->traits & SNUG_OP_HEAVY);
    model->input_count = node->inputs.count;
    model->output_count = node->output_count;
    TRY(new_task(lowering, model, out_task));
    task *added = *out_task;
    for (int32_t i = 0; i < added->input_count + added->output_count; i++) {
        if (i >= added->input_count) {
            NEED(added->locations[i].storage = new_storage(lowering, IN_ARENA, &added->tensors[i].type, NULL));
            added->locations[i].storage->producer = added;
        } else if (ids[i]) {
            added->locations[i] = operand_of(lowering, ids[i])->location;
            const task *producer = added->locations[i].storage->producer;
            added->keeps_shard |= producer && producer->keeps_shard;
        }
        added->bytes_moved += bytes_touched(&added->tensors[i]);
    }
    return SNUG_OK;
}

snug_status add_transfer(lowering *lowering, task_kind kind, state *state, location *in_arena)
{
    task *added = NULL;
    snug_tensor tensors[] = {snug_row_major(&state->spec.type), snug_row_major(&state->spec.type)};
    task model = {kind, .phase = SNUG_PHASE_UPDATE, .bytes_moved = state_bytes(state), 1, 1, tensors};
    model.name = state->spec.name;
    model.op = (model.writes_state = kind == TASK_PUT) ? "put" : "fetch";
    model.in_place = &(uint32_t){0};
    TRY(new_task(lowering, &model, &added));
    const location in_store = {new_storage(lowering, IN_STATE, &state->spec.type, state), 0};
    if (kind == TASK_FETCH)
        *in_arena = (location){new_storage(lowering, IN_ARENA, &state->spec.type, NULL), 0};
    NEED(in_store.storage && in_arena->storage);
    added->locations[0] = kind == TASK_PUT ? *in_arena : in_store;
    added->locations[1] = kind == TASK_PUT ? in_store : *in_arena;
    added->locations[1].storage->producer = added;
    return SNUG_OK;
}

snug_status place_leaf(lowering *lowering, snug_value id)
{
    const value *leaf = graph_value(lowering->graph, id);
    if (!id || operand_of(lowering, id))
        return SNUG_OK;
    const snug_tensor tensor = snug_row_major(&leaf->info.type);
    location location = {lowering->preamble, leaf->scalar_offset};
    REFUSE_IF(leaf->state && leaf->state->part.absent, lowering->graph->pool.context,
              "it reads \"%s\", which another pipeline stage holds; an optimizer cannot share such state among weights",
              leaf->state->spec.name);
    REFUSE_IF(leaf->state && !snug_type_same_shape(&tensor.type, &leaf->state->spec.type),
              lowering->graph->pool.context, "it needs all of \"%s\", which is divided among ranks",
              leaf->state->spec.name);
    if (leaf->state && state_is_offloaded(leaf->state)) {
        TRY(add_transfer(lowering, TASK_FETCH, leaf->state, &location));
    } else if (leaf->state || leaf->field != NOT_A_FIELD) {
        NEED(location.storage = new_storage(lowering, leaf->state ? IN_STATE : IN_BATCH, &tensor.type, leaf->state));
        location.storage->index = leaf->field;
        lowering->program->reads_results |= leaf->state && leaf->state->at.kind == IN_RESULT;
    } else if (leaf->in_inbox) {
        NEED(location.storage = new_storage(lowering, IN_INBOX, &tensor.type, NULL));
        location.storage->inbox_offset = lowering->program->inbox_bytes;
        lowering->program->inbox_bytes += align_up(location.storage->bytes, lowering->program->device->info.alignment);
    } else if (leaf->info.kind == SNUG_VALUE_CONSTANT) {
        const int64_t bytes = snug_type_bytes(&tensor.type);
        location.offset = align_up(lowering->program->preamble_bytes, bytes < HOST_ALIGNMENT ? 16 : HOST_ALIGNMENT);
        lowering->program->preamble_bytes = location.offset + bytes;
        TRY(LIST_PUSH(&lowering->graph->pool, lowering->constants, (constant){leaf->data, location.offset, bytes}));
    } else if (leaf->info.kind != SNUG_VALUE_INPUT) {
        return FAIL(lowering->graph->pool.context, SNUG_FAILED, "a decomposition reads a value that is not made yet");
    }
    return place(lowering, id, &tensor, location);
}
