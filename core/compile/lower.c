#include "compile/lower.h"

#include "compile/operands.h"
#include "compile/stage.h"
#include "plugin/offer.h"

static snug_status lower_node(lowering *lowering, const snug_node *node, const snug_tensor *layout);

static snug_status add_copy(lowering *lowering, snug_value id, const snug_tensor *layout, snug_value *out_copy)
{
    *out_copy = EMIT(lowering->graph, "copy", id);
    TRY(lowering->graph->public.status);
    return lower_node(lowering, graph_value(lowering->graph, *out_copy)->info.producer, layout);
}

/* Makes `*id` a value with the same contents, in the type and strides of `wanted`. */
static snug_status conform(lowering *lowering, snug_value *id, const snug_tensor *wanted)
{
    graph *graph = lowering->graph;
    if (graph_type(graph, *id)->dtype != wanted->type.dtype) {
        *id = emit_cast(graph, *id, wanted->type.dtype);
        TRY(graph->public.status);
        TRY(lower_node(lowering, graph_value(graph, *id)->info.producer, NULL));
    }
    operand *source = operand_of(lowering, *id);
    if (snug_same_strides(source->tensor, wanted))
        return SNUG_OK;
    if (!source->copy || source->copy_phase != graph->phase ||
        !snug_same_strides(operand_of(lowering, source->copy)->tensor, wanted))
        TRY(add_copy(lowering, *id, wanted, &source->copy));
    source->copy_phase = graph->phase;
    *id = source->copy;
    return SNUG_OK;
}

static snug_status lower_view(lowering *lowering, const snug_node *node, int32_t output)
{
    graph *graph = lowering->graph;
    snug_value input = node->inputs.items[0];
    snug_view view = {0};
    if (!node->op->view(&graph->public, node, output, operand_of(lowering, input)->tensor->strides, &view)) {
        const snug_tensor plain = snug_row_major(graph_type(graph, input));
        TRY(conform(lowering, &input, &plain));
        FAIL_IF(!node->op->view(&graph->public, node, output, plain.strides, &view), graph->pool.context,
                "it gives no view of a dense input");
    }
    snug_tensor tensor = {.type = *graph_type(graph, node->output + output)};
    memcpy(tensor.strides, view.strides, sizeof view.strides);
    location location = operand_of(lowering, input)->location;
    if (snug_type_elements(&tensor.type) == 0)
        return place(lowering, node->output + output, &tensor, location);

    const int64_t size = MAX(snug_dtype_bytes(tensor.type.dtype), 1);
    const int64_t limit =
        location.storage->home == IN_PREAMBLE ? lowering->program->preamble_bytes : location.storage->bytes;
    FAIL_IF(!view_fits(&tensor, view.offset, location.offset / size, limit / size), graph->pool.context,
            "its view lies outside its input");
    location.offset += view.offset * size;
    return place(lowering, node->output + output, &tensor, location);
}

static bool is_half(snug_dtype dtype)
{
    return dtype == SNUG_BF16 || dtype == SNUG_F16;
}

/* Returns whether the node has a 16-bit tensor. */
static bool fill_offer(const lowering *lowering, offer *offer, const snug_tensor *layout, bool widen)
{
    const snug_node *node = offer->public.node;
    bool has_half = false;
    for (int32_t i = 0; i < node->inputs.count; i++) {
        const value *input = graph_value(lowering->graph, node->inputs.items[i]);
        snug_tensor *given = &offer->given[i];
        *given = node->inputs.items[i] ? *operand_of(lowering, node->inputs.items[i])->tensor : (snug_tensor){0};
        given->data = input->info.kind == SNUG_VALUE_CONSTANT ? (void *)input->data : NULL;
        has_half |= is_half(given->type.dtype);
        if (widen && is_half(given->type.dtype)) {
            *given = snug_is_dense(given) ? *given : snug_row_major(&given->type);
            given->type.dtype = SNUG_F32;
            given->data = NULL;
        }
    }
    for (int32_t i = 0; i < node->output_count; i++) {
        snug_tensor *output = &offer->public.outputs[i];
        *output = layout ? *layout : snug_row_major(graph_type(lowering->graph, node->output + i));
        has_half |= is_half(output->type.dtype);
        if (widen && is_half(output->type.dtype))
            output->type.dtype = SNUG_F32;
    }
    return has_half;
}

/* Once this has made the task, the task owns the choice. */
static snug_status add_kernel_task(lowering *lowering, offer *offer, instance *kernels, pool *scratch)
{
    graph *graph = lowering->graph;
    const snug_node *node = offer->public.node;
    const int32_t inputs = node->inputs.count, outputs = node->output_count;
    EXPECT(kernels, offer->choice.alignment <= lowering->program->device->info.alignment,
           "it asks for more than the device's alignment");
    snug_value *ids = pool_copy(scratch, node->inputs.items, inputs * (int64_t)sizeof *ids);
    NEED(ids);
    for (int32_t i = 0; i < inputs; i++)
        if (ids[i])
            TRY(conform(lowering, &ids[i], &offer->public.inputs[i]));

    task *added = NULL;
    task model = {
        .kernels = kernels, offer->choice, .tensors = offer->public.inputs, .in_place = offer->public.in_place};
    const snug_status status = add_node_task(lowering, node, ids, &model, &added);
    offer->choice.run = added ? NULL : offer->choice.run;
    TRY(status);
    assert(added);
    for (int32_t i = 0; i < outputs; i++) {
        const snug_tensor *made = &added->tensors[inputs + i];
        const snug_type *type = graph_type(graph, node->output + i);
        EXPECT(kernels, snug_type_same_shape(&made->type, type), "it changed the shape of an output");
        snug_value id = made->type.dtype == type->dtype ? node->output + i
                                                        : graph_new_value(graph, SNUG_VALUE_COMPUTED, &made->type);
        TRY(graph->public.status);
        TRY(place(lowering, id, made, added->locations[inputs + i]));
        snug_tensor narrowed = *made;
        narrowed.type = *type;
        TRY(conform(lowering, &id, &narrowed));
        TRY(set_operand(lowering, node->output + i, operand_of(lowering, id)));
    }
    return SNUG_OK;
}

static snug_status lower_decomposition(lowering *lowering, const snug_node *node)
{
    graph *graph = lowering->graph;
    const int32_t first = graph->nodes.count;
    const snug_value *parts = graph_decompose(graph, node);
    if (!parts)
        return graph->public.status;
    const int32_t end = graph->nodes.count;
    graph->nesting++;
    for (int32_t i = first; i < end; i++)
        TRY(lower_node(lowering, &graph->nodes.items[i]->public, NULL));
    graph->nesting--;
    for (int32_t i = 0; i < node->output_count; i++) {
        TRY(place_leaf(lowering, parts[i]));
        TRY(set_operand(lowering, node->output + i, operand_of(lowering, parts[i])));
    }
    return SNUG_OK;
}

/* An input that the kernel would read where it lies, off the boundary that it asks for. A micro-batch may start
 * anywhere. */
static snug_value misaligned_input(const lowering *lowering, const offer *offer)
{
    for (int32_t i = 0; offer->choice.alignment > 1 && i < offer->input_count; i++) {
        const snug_value id = offer->public.node->inputs.items[i];
        const operand *input = id ? operand_of(lowering, id) : NULL;
        if (input && snug_same_strides(input->tensor, &offer->public.inputs[i]) &&
            (input->location.storage->home == IN_BATCH || input->location.offset % offer->choice.alignment))
            return id;
    }
    return SNUG_NO_VALUE;
}

static snug_status lower_with_copy_of(lowering *lowering, const snug_node *node, snug_value id)
{
    operand *original = operand_of(lowering, id);
    const snug_tensor dense =
        snug_is_dense(original->tensor) ? *original->tensor : snug_row_major(&original->tensor->type);
    snug_value copy = SNUG_NO_VALUE;
    TRY(add_copy(lowering, id, &dense, &copy));
    TRY(set_operand(lowering, id, operand_of(lowering, copy)));
    TRY(lower_node(lowering, node, NULL));
    return set_operand(lowering, id, original);
}

static snug_status choose_kernel(lowering *lowering, const snug_node *node, const snug_tensor *layout, pool *scratch)
{
    offer offer;
    TRY(offer_init(&offer, scratch, lowering->program->pool, node));
    const char *reason = NULL;
    const bool may_widen = fill_offer(lowering, &offer, layout, false) && !layout && !snug_node_is(node, "cast");
    FOR_EACH (kernels, lowering->program->config->kernels) {
        for (int32_t widen = 0; widen <= may_widen; widen++) {
            fill_offer(lowering, &offer, layout, widen);
            TRY(offer_make(&offer, kernels));
            const snug_value misaligned = offer.choice.run ? misaligned_input(lowering, &offer) : SNUG_NO_VALUE;
            if (misaligned || (layout && !(snug_same_strides(&offer.public.outputs[0], layout) &&
                                           snug_same_strides(&offer.public.inputs[0], &offer.given[0]))))
                choice_release(kernels, &offer.choice);
            if (misaligned && !snug_node_is(node, "copy"))
                return lower_with_copy_of(lowering, node, misaligned);
            if (offer.choice.run) {
                const snug_status status = add_kernel_task(lowering, &offer, kernels, scratch);
                choice_release(kernels, &offer.choice);
                return status;
            }
            if (!reason && offer.choice.name)
                NEED(reason = pool_format(scratch, "; \"%s\" says: %s", NAME_OF(kernels), offer.choice.name));
        }
    }
    if (node->op->decompose && !layout)
        return lower_decomposition(lowering, node);
    return FAIL(
        scratch->context, SNUG_BAD_INPUT, "no kernel takes it with %s, and it has no decomposition%s",
        snug_show_type(graph_type(lowering->graph, node->inputs.count ? node->inputs.items[0] : node->output)).text,
        reason ? reason : "");
}

static snug_status describe_exchange(const lowering *lowering, const snug_node *node, task *task)
{
    const ranks *ranks = lowering->graph->model->ranks;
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
    task->keeps_shard = reader && !gathers && group == SNUG_GROUP_DATA && snug_node_is(reader, "share") &&
                        snug_attr_int(reader->attrs, "group") == group;
    task->exchange.kind = task->keeps_shard ? SNUG_REDUCE_SCATTER : task->exchange.kind;
    if ((gathers || task->keeps_shard) && elements > 0) {
        const snug_node *dealer = gathers ? node : reader;
        const int64_t unit = task->exchange.unit = elements / type->shape[0] * snug_attr_int(dealer->attrs, "unit");
        assert(unit > 0);
        task->share_offset = snug_share_start(elements / unit, ranks->places[group], ranks->sizes[group]) * unit *
                             snug_dtype_bytes(type->dtype);
    }
    uint64_t *order = &lowering->program->background_order;
    *order = task_is_background(task) ? XXH3_64bits_withSeed(task->name, strlen(task->name), *order + gathers) : *order;
    lowering->program->exchange_groups |= 1U << group;
    return SNUG_OK;
}

/* Collectives and the pipeline's pause, which the core itself runs, on dense and row-major tensors. */
static snug_status add_ordered_task(lowering *lowering, const snug_node *node, pool *scratch)
{
    const int32_t inputs = node->inputs.count;
    snug_value *ids = pool_copy(scratch, node->inputs.items, inputs * (int64_t)sizeof *ids);
    snug_tensor *tensors = POOL_ARRAY(scratch, snug_tensor, inputs + node->output_count);
    uint32_t *in_place = POOL_ARRAY(scratch, uint32_t, node->output_count);
    NEED(ids && tensors && in_place);
    in_place[0] = snug_node_is(node, "all_reduce");
    for (int32_t i = 0; i < inputs + node->output_count; i++)
        tensors[i] = snug_row_major(graph_type(lowering->graph, i < inputs ? ids[i] : node->output + i - inputs));
    for (int32_t i = 0; i < inputs; i++)
        TRY(conform(lowering, &ids[i], &tensors[i]));
    task model = {node->op == &pause_definition.op ? TASK_PAUSE : TASK_EXCHANGE, .tensors = tensors,
                  .in_place = in_place};
    task *added = NULL;
    TRY(add_node_task(lowering, node, ids, &model, &added));
    for (int32_t i = 0; i < node->output_count; i++)
        TRY(place(lowering, node->output + i, &added->tensors[inputs + i], added->locations[inputs + i]));
    return added->kind == TASK_PAUSE ? SNUG_OK : describe_exchange(lowering, node, added);
}

/* `layout` is NULL, or for a copy the strides that its output must get. */
static snug_status lower_node(lowering *lowering, const snug_node *node, const snug_tensor *layout)
{
    SCRATCH(scratch, lowering->graph->pool.context);
    TRY(graph_poll(lowering->graph));
    for (int32_t i = 0; i < node->inputs.count; i++)
        TRY(place_leaf(lowering, node->inputs.items[i]));
    for (int32_t i = 0; node->op->view && i < node->output_count; i++)
        TRY(lower_view(lowering, node, i));
    if (node->op->view)
        return SNUG_OK;
    const bool ordered = (node->op->traits & SNUG_OP_COLLECTIVE) || node->op == &pause_definition.op;
    return ordered ? add_ordered_task(lowering, node, &scratch) : choose_kernel(lowering, node, layout, &scratch);
}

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
        const node *producer = producer_of(graph, graph->roots.items[i]->value);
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
    lowering lowering = {&step->graph, .program = program};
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
