#include "compile/lower.h"

#include "compile/select.h"

static snug_status check_dtypes(const device *device, const graph *graph)
{
    FOR_EACH (node, graph->nodes)
        for (int32_t k = 0; k < node->public.output_count; k++) {
            const snug_dtype dtype = graph_type(graph, node->public.output + k)->dtype;
            REFUSE_IF(device->info.refused_dtypes >> dtype & 1U, graph->pool.context,
                      "%s is too old to compute in %s; choose another precision or device", device->info.model,
                      snug_dtype_name(dtype));
        }
    return SNUG_OK;
}

/* A state's next version gets a whole dense buffer to itself. */
static snug_status lower_assignment(lowering *lowering, const root *root)
{
    snug_value id = root->value;
    if (graph_value(lowering->graph, id)->state == root->state)
        return SNUG_OK;
    TRY(place_leaf(lowering, id));
    const snug_tensor plain = snug_row_major(&root->state->spec.type);
    const storage *holder = operand_of(lowering, id)->location.storage;
    if (holder->home != IN_ARENA || holder->becomes || holder->bytes != state_bytes(root->state) ||
        !snug_is_row_major(operand_of(lowering, id)->tensor))
        TRY(add_copy(lowering, id, &plain, &id));
    location *location = &operand_of(lowering, id)->location;
    if (state_is_offloaded(root->state))
        return add_transfer(lowering, TASK_PUT, root->state, location);
    location->storage->becomes = root->state;
    return LIST_PUSH(&lowering->graph->pool, lowering->versions, id);
}

static snug_status lower_result(lowering *lowering, const root *root)
{
    snug_value id = root->value;
    TRY(place_leaf(lowering, id));
    const snug_tensor plain = snug_row_major(graph_type(lowering->graph, id));
    /* A state may have moved on by the time the result is read. */
    if (operand_of(lowering, id)->location.storage->home == IN_STATE)
        TRY(add_copy(lowering, id, &plain, &id));
    TRY(conform(lowering, &id, &plain));
    const result added = {pool_string(lowering->program->pool, root->name), plain.type,
                          operand_of(lowering, id)->location};
    NEED(added.name);
    added.location.storage->is_result = true;
    lowering->program->handed_on_count += strcmp(root->name, RESULT_HANDED_ON) == 0;
    return LIST_PUSH(lowering->program->pool, lowering->program->results, added);
}

/* Where the kernel that makes a state's next version cannot write it in place, a last copy does. */
static snug_status copy_into_states(lowering *lowering, int32_t phase)
{
    FOR_EACH (version, lowering->versions) {
        const operand *made = operand_of(lowering, version);
        state *state = made->location.storage->becomes;
        if (made->location.storage->home == IN_STATE)
            continue;
        snug_value copy = SNUG_NO_VALUE;
        graph_append(lowering->graph, phase, state->spec.name);
        TRY(add_copy(lowering, version, made->tensor, &copy));
        storage *written = operand_of(lowering, copy)->location.storage;
        written->home = IN_STATE;
        written->state = state;
        written->producer->writes_state = true;
    }
    return SNUG_OK;
}

static snug_status lower_all(lowering *lowering)
{
    graph *graph = lowering->graph;
    /* An assignment follows its node at once, so that offloaded state leaves the arena early. */
    int32_t *first_root = POOL_ARRAY(&graph->pool, int32_t, graph->nodes.count);
    int32_t *next_root = POOL_ARRAY(&graph->pool, int32_t, graph->roots.count);
    NEED(first_root && next_root);
    for (int32_t i = graph->roots.count - 1; i >= 0; i--) {
        node *producer = (node *)graph_value(graph, graph->roots.items[i]->value)->info.producer;
        if (graph->roots.items[i]->state && producer) {
            next_root[i] = first_root[producer->position];
            first_root[producer->position] = i + 1;
        }
    }
    FOR_EACH (next, graph->nodes) {
        graph->public.move_to(&graph->public, &next->public);
        if (graph_check(graph, lower_node(lowering, &next->public, NULL)))
            return graph_blame(graph, &next->public);
        for (int32_t k = first_root[next->position]; k; k = next_root[k - 1])
            TRY(lower_assignment(lowering, graph->roots.items[k - 1]));
    }
    const int32_t last_phase = graph->phase;
    FOR_EACH (root, graph->roots) {
        graph_append(graph, last_phase, root->name);
        if (!root->state)
            TRY(lower_result(lowering, root));
        else if (!graph_value(graph, root->value)->info.producer)
            TRY(lower_assignment(lowering, root));
    }
    TRY(program_choose_overwrites(lowering->program));
    return copy_into_states(lowering, last_phase);
}

snug_status lower(step_graph *step, const device *device, program *program)
{
    program->config = step->request->config;
    lowering lowering = {&step->graph, step->graph.model->ranks, .program = program};
    program->device = device;
    TRY(check_dtypes(device, &step->graph));
    program->state_ids = 2 * MAX(step->graph.model->states.all.count, step->graph.policy_states->all.count);
    step->graph.reference = NULL; /* the copies and casts that are added here must stay nodes */
    program->updates_early = step->updates_early;
    program->preamble_bytes = sizeof(step_scalars);
    NEED(lowering.preamble = new_storage(&lowering, IN_PREAMBLE, &(snug_type){0}, NULL));
    FOR_EACH (input, step->received) {
        TRY(place_leaf(&lowering, input));
        TRY(LIST_PUSH(program->pool, program->received, operand_of(&lowering, input)->location.storage));
    }
    TRY(lower_all(&lowering));

    program->preamble_bytes = align_up(program->preamble_bytes, device->info.alignment);
    NEED(program->preamble = pool_allocate(program->pool, program->preamble_bytes));
    FOR_EACH (constant, lowering.constants)
        memcpy(program->preamble + constant.offset, constant.data, (size_t)constant.bytes);
    return program_state_problem(program);
}
