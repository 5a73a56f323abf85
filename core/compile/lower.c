/* Chooses a kernel for each node, in order, so that layouts propagate. Views become offsets and strides, and the
 * copies and casts that a kernel needs become tasks of their own. */
#include "compile/program.h"

#include "base/tensor.h"
#include "base/text.h"
#include "plugin/offer.h"

/* Where a value lies. */
typedef struct operand {
    snug_tensor tensor;
    location location;
    snug_value copy; /* the latest one in another layout, which readers in the same phase may share */
    int32_t copy_phase;
} operand;

typedef struct constant {
    const void *data;
    int64_t offset, bytes;
} constant;

typedef struct lowering {
    graph *graph;
    const instance_list *kernels;
    const ranks *ranks;
    int64_t alignment;
    program *program;
    storage *preamble;
    LIST(constant) constants;
    LIST(snug_value) versions; /* the states' next versions */
} lowering;

static snug_status lower_node(lowering *lowering, const snug_node *node);

static operand *operand_of(const lowering *lowering, snug_value id)
{
    return graph_value(lowering->graph, id)->operand;
}

static storage *new_storage(const lowering *lowering, home home, const snug_type *type, state *state)
{
    storage *added = POOL_NEW(lowering->program->pool, storage);
    if (added)
        *added = (storage){.home = home, .bytes = snug_type_bytes(type), .state = state};
    return added;
}

static snug_status place(const lowering *lowering, snug_value id, const snug_tensor *tensor, location location)
{
    const operand placed = {*tensor, location, SNUG_NO_VALUE, 0};
    NEED(location.storage &&
         (graph_value(lowering->graph, id)->operand = pool_copy(&lowering->graph->pool, &placed, sizeof placed)));
    return SNUG_OK;
}

static snug_status new_task(const lowering *lowering, const task *model, task **out_task)
{
    pool *pool = lowering->program->pool;
    task *added = pool_copy(pool, model, sizeof *model);
    NEED(added);
    added->index = lowering->program->tasks.count;
    added->name = pool_string(pool, model->name);
    added->tensors = POOL_ARRAY(pool, snug_tensor, model->input_count + model->output_count);
    added->locations = POOL_ARRAY(pool, location, model->input_count + model->output_count);
    added->in_place = POOL_ARRAY(pool, uint32_t, model->output_count);
    NEED(added->name && added->tensors && added->locations && added->in_place);
    *out_task = added;
    return LIST_PUSH(pool, lowering->program->tasks, added);
}

static snug_status add_transfer(const lowering *lowering, task_kind kind, state *state, location *in_arena)
{
    task *added = NULL;
    const task model = {.kind = kind,
                        .phase = SNUG_PHASE_UPDATE,
                        .name = state->spec.name,
                        .op = kind == TASK_PUT ? "put" : "fetch",
                        .writes_state = kind == TASK_PUT,
                        .bytes_moved = state_bytes(state),
                        .input_count = 1,
                        .output_count = 1};
    TRY(new_task(lowering, &model, &added));
    const location in_store = {new_storage(lowering, IN_STATE, &state->spec.type, state), 0};
    if (kind == TASK_FETCH)
        *in_arena = (location){new_storage(lowering, IN_ARENA, &state->spec.type, NULL), 0};
    NEED(in_store.storage && in_arena->storage);
    added->tensors[0] = added->tensors[1] = row_major(&state->spec.type);
    added->locations[0] = kind == TASK_PUT ? *in_arena : in_store;
    added->locations[1] = kind == TASK_PUT ? in_store : *in_arena;
    added->locations[1].storage->producer = added;
    return SNUG_OK;
}

/* Inputs, states and constants get their place when they are first read. */
static snug_status place_leaf(lowering *lowering, snug_value id)
{
    const value *leaf = graph_value(lowering->graph, id);
    if (!id || leaf->operand)
        return SNUG_OK;
    const snug_tensor tensor = row_major(&leaf->info.type);
    location location = {lowering->preamble, leaf->scalar_offset};
    if (leaf->state && leaf->state->offloaded) {
        TRY(add_transfer(lowering, TASK_FETCH, leaf->state, &location));
    } else if (leaf->state || leaf->field != NOT_A_FIELD) {
        NEED(location.storage = new_storage(lowering, leaf->state ? IN_STATE : IN_BATCH, &tensor.type, leaf->state));
        location.storage->index = leaf->field;
    } else if (leaf->in_inbox) {
        NEED(location.storage = new_storage(lowering, IN_INBOX, &tensor.type, NULL));
        location.storage->inbox_offset = lowering->program->inbox_bytes;
        lowering->program->inbox_bytes += align_up(location.storage->bytes, lowering->alignment);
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

static snug_status lower_node_as(lowering *lowering, const snug_node *node, const snug_tensor *layout);

static snug_status add_copy(lowering *lowering, snug_value id, const snug_tensor *layout, snug_value *out_copy)
{
    *out_copy = EMIT(lowering->graph, "copy", id);
    TRY(lowering->graph->public.status);
    return lower_node_as(lowering, graph_value(lowering->graph, *out_copy)->info.producer, layout);
}

/* Makes `*id` a value with the same contents, in the type and strides of `wanted`. */
static snug_status conform(lowering *lowering, snug_value *id, const snug_tensor *wanted)
{
    graph *graph = lowering->graph;
    if (graph_type(graph, *id)->dtype != wanted->type.dtype) {
        *id = emit_cast(graph, *id, wanted->type.dtype);
        TRY(graph->public.status);
        TRY(lower_node(lowering, graph_value(graph, *id)->info.producer));
    }
    operand *source = operand_of(lowering, *id);
    if (same_strides(&source->tensor, wanted))
        return SNUG_OK;
    if (!source->copy || source->copy_phase != graph->phase ||
        !same_strides(&operand_of(lowering, source->copy)->tensor, wanted))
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
    if (!node->op->view(&graph->public, node, output, operand_of(lowering, input)->tensor.strides, &view)) {
        const snug_tensor plain = row_major(graph_type(graph, input));
        TRY(conform(lowering, &input, &plain));
        if (!node->op->view(&graph->public, node, output, plain.strides, &view))
            return FAIL(graph->pool.context, SNUG_FAILED, "it gives no view of a dense input");
    }
    snug_tensor tensor = {.type = *graph_type(graph, node->output + output)};
    memcpy(tensor.strides, view.strides, sizeof view.strides);
    location location = operand_of(lowering, input)->location;
    if (snug_type_elements(&tensor.type) == 0)
        return place(lowering, node->output + output, &tensor, location);

    const int64_t size = snug_dtype_bytes(tensor.type.dtype);
    const int64_t limit =
        location.storage->home == IN_PREAMBLE ? lowering->program->preamble_bytes : location.storage->bytes;
    location.offset += view.offset * size;
    int64_t end = location.offset + size;
    for (int32_t axis = 0; axis < tensor.type.rank; axis++)
        end += tensor.type.shape[axis] > 1 && view.strides[axis] < 0
                   ? limit
                   : (tensor.type.shape[axis] - 1) * view.strides[axis] * size;
    if (location.offset < 0 || end > limit)
        return FAIL(graph->pool.context, SNUG_FAILED, "its view lies outside its input");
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
        *given = input->operand ? input->operand->tensor : (snug_tensor){0};
        given->data = input->info.kind == SNUG_VALUE_CONSTANT ? (void *)input->data : NULL;
        has_half |= is_half(given->type.dtype);
        if (widen && is_half(given->type.dtype)) {
            *given = is_dense(given) ? *given : row_major(&given->type);
            given->type.dtype = SNUG_F32;
            given->data = NULL;
        }
    }
    for (int32_t i = 0; i < node->output_count; i++) {
        snug_tensor *output = &offer->public.outputs[i];
        *output = layout ? *layout : row_major(graph_type(lowering->graph, node->output + i));
        has_half |= is_half(output->type.dtype);
        if (widen && is_half(output->type.dtype))
            output->type.dtype = SNUG_F32;
    }
    return has_half;
}

static int64_t bytes_touched(const snug_tensor *tensor)
{
    int64_t bytes = snug_dtype_bytes(tensor->type.dtype);
    for (int32_t axis = 0; axis < tensor->type.rank; axis++)
        bytes *= tensor->strides[axis] ? tensor->type.shape[axis] : 1;
    return bytes;
}

/* Once this has made the task, the task owns the choice. */
static snug_status add_kernel_task(lowering *lowering, offer *offer, instance *kernels, pool *scratch)
{
    graph *graph = lowering->graph;
    const snug_node *node = offer->public.node;
    const int32_t inputs = node->inputs.count, outputs = node->output_count;
    snug_value *ids = pool_copy(scratch, node->inputs.items, inputs * (int64_t)sizeof *ids);
    NEED(ids);
    for (int32_t i = 0; i < inputs; i++)
        TRY(ids[i] ? conform(lowering, &ids[i], &offer->public.inputs[i]) : SNUG_OK);

    task *added = NULL;
    task model = {.phase = node->phase,
                  .name = node->name,
                  .op = DEFINITION_OF(node)->label,
                  .heavy = node->op->traits & SNUG_OP_HEAVY,
                  .kernels = kernels,
                  .choice = offer->choice,
                  .input_count = inputs,
                  .output_count = outputs};
    NEED(model.choice.name = pool_string(lowering->program->pool, model.choice.name ? model.choice.name : model.op));
    TRY(new_task(lowering, &model, &added));
    offer->choice.run = NULL;
    memcpy(added->tensors, offer->public.inputs, (size_t)(inputs + outputs) * sizeof(snug_tensor));
    memcpy(added->in_place, offer->public.in_place, (size_t)outputs * sizeof(uint32_t));
    for (int32_t i = 0; i < inputs + outputs; i++) {
        if (i >= inputs) {
            NEED(added->locations[i].storage = new_storage(lowering, IN_ARENA, &added->tensors[i].type, NULL));
            added->locations[i].storage->producer = added;
        } else if (ids[i]) {
            added->locations[i] = operand_of(lowering, ids[i])->location;
        }
        added->bytes_moved += bytes_touched(&added->tensors[i]);
    }

    for (int32_t i = 0; i < outputs; i++) {
        const snug_tensor *made = &added->tensors[inputs + i];
        const snug_type *type = graph_type(graph, node->output + i);
        if (!snug_type_same_shape(&made->type, type))
            return instance_blame(kernels, FAIL(graph->pool.context, SNUG_FAILED, "it changed the shape of an output"));
        snug_value id = made->type.dtype == type->dtype ? node->output + i
                                                        : graph_new_value(graph, SNUG_VALUE_COMPUTED, &made->type);
        TRY(graph->public.status);
        TRY(place(lowering, id, made, added->locations[inputs + i]));
        snug_tensor narrowed = *made;
        narrowed.type = *type;
        TRY(conform(lowering, &id, &narrowed));
        graph_value(graph, node->output + i)->operand = operand_of(lowering, id);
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
        TRY(lower_node(lowering, &graph->nodes.items[i]->public));
    graph->nesting--;
    for (int32_t i = 0; i < node->output_count; i++) {
        TRY(place_leaf(lowering, parts[i]));
        graph_value(graph, node->output + i)->operand = operand_of(lowering, parts[i]);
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
        if (input && same_strides(&input->tensor, &offer->public.inputs[i]) &&
            (input->location.storage->home == IN_BATCH || input->location.offset % offer->choice.alignment))
            return id;
    }
    return SNUG_NO_VALUE;
}

static snug_status lower_with_copy_of(lowering *lowering, const snug_node *node, snug_value id)
{
    operand *original = operand_of(lowering, id);
    const snug_tensor dense = is_dense(&original->tensor) ? original->tensor : row_major(&original->tensor.type);
    snug_value copy = SNUG_NO_VALUE;
    TRY(add_copy(lowering, id, &dense, &copy));
    graph_value(lowering->graph, id)->operand = operand_of(lowering, copy);
    const snug_status status = lower_node(lowering, node);
    graph_value(lowering->graph, id)->operand = original;
    return status;
}

static snug_status choose_kernel(lowering *lowering, const snug_node *node, const snug_tensor *layout, pool *scratch)
{
    offer offer;
    TRY(offer_init(&offer, scratch, lowering->program->pool, node));
    const char *reason = NULL;
    const bool may_widen = fill_offer(lowering, &offer, layout, false) && !layout && !snug_node_is(node, "cast");
    for (int32_t turn = 0; turn < 2 * lowering->kernels->count; turn += may_widen ? 1 : 2) {
        instance *kernels = lowering->kernels->items[turn / 2];
        fill_offer(lowering, &offer, layout, turn % 2);
        TRY(offer_make(&offer, kernels));
        const snug_value misaligned = offer.choice.run ? misaligned_input(lowering, &offer) : SNUG_NO_VALUE;
        if (misaligned || (layout && !(same_strides(&offer.public.outputs[0], layout) &&
                                       same_strides(&offer.public.inputs[0], &offer.given[0]))))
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
    if (node->op->decompose && !layout)
        return lower_decomposition(lowering, node);
    return FAIL(
        scratch->context, SNUG_BAD_INPUT, "no kernel takes it with %s, and it has no decomposition%s",
        describe_type(graph_type(lowering->graph, node->inputs.count ? node->inputs.items[0] : node->output)).text,
        reason ? reason : "");
}

static snug_status describe_exchange(const lowering *lowering, const snug_node *node, task *task)
{
    const ranks *ranks = lowering->ranks;
    const snug_type *type = graph_type(lowering->graph, node->output);
    const int64_t group = snug_attr_int(node->attrs, "group"), elements = snug_type_elements(type);
    const bool gathers = snug_node_is(node, "all_gather");
    if (!(gathers || snug_node_is(node, "all_reduce")) || group >= GROUP_COUNT || ranks->sizes[group] == 1 ||
        (gathers && (snug_attr_int(node->attrs, "ranks") != ranks->sizes[group] ||
                     snug_attr_int(node->attrs, "rank") != ranks->places[group])))
        return FAIL(ranks->context, SNUG_BAD_INPUT, "it does not fit the manifest's parallel layout");
    task->exchange = (snug_exchange){gathers ? SNUG_ALL_GATHER : SNUG_ALL_REDUCE, (int32_t)group, .dtype = type->dtype,
                                     .count = elements};
    if (!gathers && strcmp(snug_attr_string(node->attrs, "reduction"), "max") == 0)
        task->exchange.reduction = SNUG_COMBINE_MAX;
    if (gathers && elements > 0) {
        const int64_t unit = task->exchange.unit = elements / type->shape[0] * snug_attr_int(node->attrs, "unit");
        task->share_offset = snug_share_start(elements / unit, ranks->places[group], ranks->sizes[group]) * unit *
                             snug_dtype_bytes(type->dtype);
    }
    task->in_place[0] = !gathers;
    lowering->program->exchange_groups |= 1U << group;
    return SNUG_OK;
}

/* Collectives and the pause are the core's own to run, on dense row-major tensors. */
static snug_status lower_ordered(lowering *lowering, const snug_node *node, pool *scratch)
{
    const int32_t inputs = node->inputs.count;
    snug_value *ids = pool_copy(scratch, node->inputs.items, inputs * (int64_t)sizeof *ids);
    NEED(ids);
    for (int32_t i = 0; i < inputs; i++) {
        const snug_tensor plain = row_major(graph_type(lowering->graph, ids[i]));
        TRY(conform(lowering, &ids[i], &plain));
    }
    task *added = NULL;
    const task model = {.kind = node->op == &pause_definition.op ? TASK_PAUSE : TASK_EXCHANGE,
                        .phase = node->phase,
                        .name = node->name,
                        .op = DEFINITION_OF(node)->label,
                        .input_count = inputs,
                        .output_count = node->output_count};
    TRY(new_task(lowering, &model, &added));
    for (int32_t i = 0; i < inputs + node->output_count; i++) {
        const snug_value id = i < inputs ? ids[i] : node->output + i - inputs;
        added->tensors[i] = row_major(graph_type(lowering->graph, id));
        added->bytes_moved += snug_type_bytes(&added->tensors[i].type);
        if (i >= inputs) {
            TRY(place(lowering, id, &added->tensors[i],
                      (location){new_storage(lowering, IN_ARENA, &added->tensors[i].type, NULL), 0}));
            operand_of(lowering, id)->location.storage->producer = added;
        }
        added->locations[i] = operand_of(lowering, id)->location;
    }
    lowering->program->pause = added->kind == TASK_PAUSE ? added : lowering->program->pause;
    return added->kind == TASK_PAUSE ? SNUG_OK : describe_exchange(lowering, node, added);
}

/* `layout` is for a copy, whose output must get these strides. */
static snug_status lower_node_as(lowering *lowering, const snug_node *node, const snug_tensor *layout)
{
    snug_status status = poll_cancel(lowering->graph->pool.context);
    for (int32_t i = 0; i < node->inputs.count && !status; i++)
        status = place_leaf(lowering, node->inputs.items[i]);
    for (int32_t i = 0; node->op->view && i < node->output_count && !status; i++)
        status = lower_view(lowering, node, i);
    pool scratch = {.context = lowering->graph->pool.context};
    const bool ordered = (node->op->traits & SNUG_OP_COLLECTIVE) || node->op == &pause_definition.op;
    if (!node->op->view && !status)
        status = ordered ? lower_ordered(lowering, node, &scratch) : choose_kernel(lowering, node, layout, &scratch);
    pool_release(&scratch);
    return status;
}

static snug_status lower_node(lowering *lowering, const snug_node *node)
{
    return lower_node_as(lowering, node, NULL);
}

/* A state's next version gets a whole dense buffer to itself. */
static snug_status lower_assignment(lowering *lowering, const root *root)
{
    snug_value id = root->value;
    if (graph_value(lowering->graph, id)->state == root->state)
        return SNUG_OK;
    TRY(place_leaf(lowering, id));
    const snug_tensor plain = row_major(&root->state->spec.type);
    const storage *holder = operand_of(lowering, id)->location.storage;
    if (holder->home != IN_ARENA || holder->becomes || holder->bytes != state_bytes(root->state) ||
        !is_row_major(&operand_of(lowering, id)->tensor))
        TRY(add_copy(lowering, id, &plain, &id));
    location *location = &operand_of(lowering, id)->location;
    if (root->state->offloaded)
        return add_transfer(lowering, TASK_PUT, root->state, location);
    location->storage->becomes = root->state;
    return LIST_PUSH(&lowering->graph->pool, lowering->versions, id);
}

static snug_status lower_result(lowering *lowering, const root *root)
{
    snug_value id = root->value;
    TRY(place_leaf(lowering, id));
    const snug_tensor plain = row_major(graph_type(lowering->graph, id));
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
    for (int32_t i = 0; i < lowering->versions.count; i++) {
        const operand *made = operand_of(lowering, lowering->versions.items[i]);
        state *state = made->location.storage->becomes;
        if (made->location.storage->home == IN_STATE)
            continue;
        snug_value copy = SNUG_NO_VALUE;
        graph_append(lowering->graph, phase, state->spec.name);
        TRY(add_copy(lowering, lowering->versions.items[i], &made->tensor, &copy));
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
    for (int32_t i = 0; i < graph->nodes.count; i++)
        graph->nodes.items[i]->mark = 0;
    int32_t *next_root = POOL_ARRAY(&graph->pool, int32_t, graph->roots.count + 1);
    NEED(next_root);
    for (int32_t i = graph->roots.count - 1; i >= 0; i--) {
        node *producer = (node *)graph_value(graph, graph->roots.items[i]->value)->info.producer;
        if (graph->roots.items[i]->state && producer) {
            next_root[i] = producer->mark;
            producer->mark = i + 1;
        }
    }
    for (int32_t i = 0, count = graph->nodes.count; i < count; i++) {
        const node *next = graph->nodes.items[i];
        graph->public.move_to(&graph->public, &next->public);
        if (graph_check(graph, lower_node(lowering, &next->public)))
            return graph_blame(graph, &next->public);
        for (int32_t k = next->mark; k; k = next_root[k - 1])
            TRY(lower_assignment(lowering, graph->roots.items[k - 1]));
    }
    const int32_t last_phase = graph->phase;
    for (int32_t i = 0; i < graph->roots.count; i++) {
        const root *root = graph->roots.items[i];
        graph_append(graph, last_phase, root->name);
        if (!root->state)
            TRY(lower_result(lowering, root));
        else if (!graph_value(graph, root->value)->info.producer)
            TRY(lower_assignment(lowering, root));
    }
    program_choose_overwrites(lowering->program);
    return copy_into_states(lowering, last_phase);
}

snug_status lower(step_graph *step, const device *device, program *program)
{
    lowering lowering = {.graph = &step->graph,
                         .kernels = &step->request->config->kernels,
                         .ranks = step->request->model->ranks,
                         .alignment = device->info.alignment,
                         .program = program};
    step->graph.folder = NULL; /* the copies and casts that are added here must stay nodes */
    program->updates_early = step->updates_early;
    program->preamble_bytes = sizeof(step_scalars);
    NEED(lowering.preamble = new_storage(&lowering, IN_PREAMBLE, &(snug_type){0}, NULL));
    for (int32_t i = 0; i < step->received.count; i++) {
        TRY(place_leaf(&lowering, step->received.items[i]));
        TRY(LIST_PUSH(program->pool, program->received,
                      operand_of(&lowering, step->received.items[i])->location.storage));
    }
    TRY(lower_all(&lowering));

    program->preamble_bytes = align_up(program->preamble_bytes, device->info.alignment);
    NEED(program->preamble = pool_allocate(program->pool, program->preamble_bytes));
    for (int32_t i = 0; i < lowering.constants.count; i++) {
        const constant *constant = &lowering.constants.items[i];
        memcpy(program->preamble + constant->offset, constant->data, (size_t)constant->bytes);
    }
    return program_state_problem(program, device);
}
