#include "compile/update.h"

#include "compile/sharding.h"

#include <snug/scaler.h>

static const snug_type bool_scalar = {.dtype = SNUG_BOOL}, one_float = {SNUG_F32, 1, {1}};

/* Of one scalar from each rank. */
static snug_value norm_over_ranks(const training *training, snug_value own)
{
    graph *graph = training->graph;
    if (!ranks_are_many(training->ranks))
        return own;
    return EMIT(graph, "norm",
                emit_dealt(graph, "all_gather", emit_reshape(graph, own, &one_float), SNUG_GROUP_ALL,
                           training->ranks->sizes[SNUG_GROUP_ALL], 1));
}

/* With the loss scale. Each element counts on one rank, and all then work out the same norm from the same parts. */
static snug_value gradient_norm(training *training)
{
    graph *graph = training->graph;
    snug_value *norms = graph_allocate(graph, (training->count + 1) * (int64_t)sizeof *norms);
    int32_t count = 0;
    for (int32_t i = 0; i < training->count && !graph->public.status; i++) {
        if (!state_is_counted(training->updated[i], training->ranks))
            continue;
        follow(training, i, SNUG_PHASE_BACKWARD);
        norms[count++] = emit_reshape(graph, EMIT(graph, "norm", training->gradients[i]), &one_float);
        graph_check(graph,
                    LIST_PUSH(&graph->pool, training->step->checked, graph_value(graph, training->weights[i])->state));
    }
    graph_append(graph, SNUG_PHASE_UPDATE, "check");
    if (norms && count == 0)
        norms[count++] = emit_reshape(graph, emit_float(graph, 0), &one_float);
    const snug_value all = emit(graph, "concat", (snug_values){norms, count}, SNUG_ATTRS(SNUG_INT("axis", 0)));
    add_result(training->step, RESULT_NORMS, all);
    return norm_over_ranks(training, EMIT(graph, "norm", all));
}

/* `unscale`, made smaller if the gradients would otherwise be above train.clip_norm. */
static snug_value clip_scale(const training *training, snug_value norm, snug_value unscale)
{
    graph *graph = training->graph;
    const float limit = (float)training->config->settings.clip_norm;
    if (!(limit > 0))
        return unscale;
    const snug_value true_norm = EMIT(graph, "add", EMIT(graph, "mul", norm, unscale), emit_float(graph, 1e-6F));
    const snug_value ratio = EMIT(graph, "div", emit_float(graph, limit), true_norm);
    return EMIT(graph, "mul", unscale, EMIT(graph, "minimum", emit_float(graph, 1), ratio));
}

/* Makes the assignments from root `first` on depend on a condition. */
static void guard_assignments(graph *graph, int32_t first, snug_value condition)
{
    for (int32_t i = first; i < graph->roots.count; i++) {
        root *root = graph->roots.items[i];
        if (root->state)
            root->value = EMIT(graph, "where", condition, root->value, graph_state_value(graph, root->state));
    }
}

/* If the value is an offloaded state, later readers fetch it again, so that it is not held until then. */
static snug_value fetched_anew(graph *graph, snug_value id)
{
    state *held = graph_value(graph, id)->state;
    if (!held || !state_is_offloaded(held))
        return id;
    graph_check(graph, map_put(&graph->pool, &graph->state_values, held->spec.name, NULL));
    return graph_state_value(graph, held);
}

static snug_value typed_slot(const snug_update *public, const char *name, const snug_type *type, int64_t block)
{
    const weight_update *update = (const weight_update *)public;
    graph *graph = update->training->graph;
    state like = {.spec = update->updated->spec, .original = update->weight, .part = update->updated->part}, *declared;
    partition *part = &like.part;
    if (!name || !type || !type_is_valid(type) || block < 0 ||
        (block && (part->sharded || part->cut.blocks) && optimizer_block(update->training, update->weight) % block)) {
        GRAPH_FAIL(graph, SNUG_FAILED, "a slot needs a name and a SNUG_SLOT_* shape, or a type and a block that fits");
        return SNUG_NO_VALUE;
    }
    if (block == 0) {
        *part = (partition){.whole = like.spec.type = *type, .stages = part->stages, .absent = part->absent};
    } else if (block > 1) {
        like.spec.type = (snug_type){0, 1, {align_up(snug_type_elements(&like.spec.type), block) / block}};
        part->whole = (snug_type){0, 1, {align_up(snug_type_elements(&part->whole), block) / block}};
        part->period /= block, part->start /= block, part->run /= block, part->skipped /= block;
    }
    like.spec.type.dtype = type->dtype;
    if (graph_check(graph, declare_like(update->training, STATE_LASTING, format_short("optimizer/%s", name).text, &like,
                                        &like.spec.type, &declared)))
        return SNUG_NO_VALUE;
    offload_from(update->training, OFFLOAD_SLOTS, declared);
    return graph_state_value(graph, declared);
}

static snug_value slot(const snug_update *public, const char *name, int32_t shape)
{
    const bool known = shape == SNUG_SLOT_SCALAR || shape == SNUG_SLOT_LIKE_WEIGHT;
    return typed_slot(public, name, known ? &float_scalar : NULL, shape == SNUG_SLOT_LIKE_WEIGHT);
}

/* An optimizer that cannot update a weight's cut or shard gets a stand-in, which is whole. */
static snug_status open_stand_in(weight_update *update)
{
    graph *graph = update->training->graph;
    state *weight = update->weight;
    const state whole = {
        .spec = {.name = pool_format(&graph->pool, "whole/%s", weight->spec.name), .type = weight->part.whole},
        .original = weight,
        .part = {weight->part.whole, weight->part.stages, weight->part.absent}};
    update->public.gradient = gather_part(&update->public, update->public.gradient);
    NEED(whole.spec.name && (update->updated = pool_copy(&graph->pool, &whole, sizeof whole)));
    return graph->public.status;
}

static void close_stand_in(weight_update *update)
{
    graph *graph = update->training->graph;
    root *next = map_get(&graph->assignments, update->updated->spec.name);
    graph_check(graph, map_put(&graph->pool, &graph->state_values, update->updated->spec.name, NULL));
    next->state = update->updated = update->weight;
    graph->public.replace(&graph->public, update->public.weight,
                          gather_part(&update->public, graph_state_value(graph, update->weight)));
    next->value = take_part(&update->public, next->value);
}

static snug_status update_weight(const training *training, int32_t index, snug_value gradient_scale, snug_value apply)
{
    graph *graph = training->graph;
    state *weight = graph_value(graph, training->weights[index])->state;
    instance *optimizer = optimizer_of(training, weight);
    const bool guarded = TABLE(snug_optimizer, optimizer)->flags & SNUG_OPTIMIZER_GUARDED;
    const int64_t block = optimizer_block(training, weight);
    const bool stands_in = block ? weight->part.shard_unit % block : weight->part.cut.blocks || weight->part.sharded;

    if (training->step->updates_early && !training->step->request->levers.second_backward)
        follow(training, index, SNUG_PHASE_UPDATE);
    else
        graph_append(graph, SNUG_PHASE_UPDATE, weight->spec.name);
    const snug_value rate = graph_scalar_input(
        graph, &float_scalar, offsetof(step_scalars, rates) + (size_t)group_of(training, weight) * sizeof(float));
    const snug_value wide = emit_cast(graph, fetched_anew(graph, training->gradients[index]), SNUG_F32);
    const snug_value gradient = guarded ? wide : EMIT(graph, "mul", wide, gradient_scale);
    weight_update update = {{sizeof(snug_update), SNUG_NO_VALUE, gradient, rate, gradient_scale, apply, slot,
                             typed_slot, &weight->part.whole, gather_part, take_part},
                            training,
                            weight,
                            training->updated[index]};
    if (stands_in)
        TRY(open_stand_in(&update));
    update.public.weight = graph_state_value(graph, update.updated);
    const int32_t first_root = graph->roots.count;
    if (map_get(&graph->assignments, weight->spec.name))
        GRAPH_FAIL(graph, SNUG_BAD_INPUT, "the model assigns \"%s\", which trains; make it a buffer",
                   weight->spec.name);
    TRY(graph->public.status);
    graph_value(graph, update.public.weight)->info.name = weight->spec.name;
    graph->updating = update.updated;
    CALL(snug_optimizer, optimizer, update, &graph->public, &update.public);
    graph->updating = NULL;
    TRY(instance_blame(optimizer, graph->public.status));
    EXPECT(optimizer, map_get(&graph->assignments, update.updated->spec.name), "it does not assign \"%s\"",
           weight->spec.name);
    if (!guarded)
        guard_assignments(graph, first_root, apply);
    if (stands_in)
        close_stand_in(&update);
    return instance_blame(optimizer, graph->public.status);
}

/* Computes the updates of optimizers that do not vouch for theirs, and keeps only whether all stay finite. To keep the
 * results instead would double the state. Gives SNUG_NO_VALUE if there are none. */
static snug_value dry_run(const training *training, snug_value gradient_scale, snug_value finite)
{
    graph *graph = training->graph;
    const snug_value zero = emit_float(graph, 0);
    snug_value sum = SNUG_NO_VALUE; /* of zeros and NaNs */
    for (int32_t i = 0, first = graph->roots.count; i < training->count && !graph->public.status; i++) {
        if (TABLE(snug_optimizer, optimizer_of(training, training->updated[i]))->flags & SNUG_OPTIMIZER_FINITE)
            continue;
        graph_check(graph, update_weight(training, i, gradient_scale, finite));
        for (sum = sum ? sum : zero; graph->roots.count > first;) {
            const root *next = graph->roots.items[--graph->roots.count];
            graph_check(graph, map_put(&graph->pool, &graph->assignments, next->name, NULL));
            if (!next->state || next->state->part.absent || next->state->spec.type.dtype != SNUG_F32)
                continue;
            const snug_value was_finite = EMIT(graph, "is_finite", graph_state_value(graph, next->state));
            sum = EMIT(graph, "add", sum,
                       EMIT(graph, "norm",
                            EMIT(graph, "where", was_finite, EMIT(graph, "sub", next->value, next->value), zero)));
            fetched_anew(graph, graph_state_value(graph, next->state));
        }
    }
    return sum ? EMIT(graph, "is_finite", norm_over_ranks(training, sum)) : SNUG_NO_VALUE;
}

static snug_status adjust_scale(const training *training, snug_value finite, snug_value sound)
{
    graph *graph = training->graph;
    instance *scaler = training->config->scaler;
    graph_append(graph, SNUG_PHASE_UPDATE, "scaler");
    if (training->scale)
        add_result(training->step, RESULT_SCALE, training->scale);
    const int32_t first_root = graph->roots.count;
    snug_value fatal = TABLE(snug_scaler, scaler)->adjust && !graph->public.status
                           ? CALL(snug_scaler, scaler, adjust, &graph->public, finite)
                           : EMIT(graph, "not", finite);
    if (!types_equal(graph_type(graph, fatal), &bool_scalar))
        GRAPH_FAIL(graph, SNUG_FAILED, "its verdict is not a bool scalar");
    fatal = sound ? EMIT(graph, "or", fatal, EMIT(graph, "not", sound)) : fatal;
    guard_assignments(graph, first_root, EMIT(graph, "not", fatal));
    add_result(training->step, RESULT_FATAL, fatal);
    return instance_blame(scaler, graph->public.status);
}

bool update_awaits_norm(const config *config)
{
    return config->settings.clip_norm > 0 || TABLE(snug_scaler, config->scaler)->adjust;
}

static bool may_update_early(const training *training)
{
    const step_request *request = training->step->request;
    const bool asked = training->config->settings.early_update, split = request->signature->mode == MODE_UPDATE;
    if (asked && split)
        log_message(training->graph->pool.context, SNUG_LOG_NOTE,
                    "memory.early_update has no effect with %s, as the update must wait for every gradient",
                    ranks_are_many(training->ranks) ? "several ranks" : "micro-batches");
    return asked && !split && (request->levers.second_backward || !update_awaits_norm(training->config));
}

snug_status add_update(training *training)
{
    graph *graph = training->graph;
    const bool early = training->step->updates_early = may_update_early(training);
    const snug_value one = emit_float(graph, 1);
    const snug_value scaled_norm = gradient_norm(training);
    snug_value gradient_scale = training->scale ? EMIT(graph, "div", one, training->scale) : one;
    const snug_value finite = EMIT(graph, "is_finite", scaled_norm);
    add_result(training->step, RESULT_FINITE, finite);
    gradient_scale = clip_scale(training, scaled_norm, gradient_scale);
    const snug_value sound = early ? SNUG_NO_VALUE : dry_run(training, gradient_scale, finite);
    if (sound)
        add_result(training->step, RESULT_SOUND, sound);
    const snug_value passed = sound ? EMIT(graph, "and", finite, sound) : finite;
    guard_assignments(graph, 0, passed);
    const bool blindly = early && !update_awaits_norm(training->config);
    const snug_value apply = blindly ? graph->public.constant(&graph->public, &bool_scalar, &(uint8_t){1}) : passed;
    for (int32_t i = 0; i < training->count && !graph->public.status; i++)
        TRY(update_weight(training, i, gradient_scale, apply));
    TRY(graph->public.status);
    /* Other stages' weights were updated only so that every rank knows of all the optimizer's state. */
    KEEP_IF(root, graph->roots, !root->state || !root->state->part.absent);
    return adjust_scale(training, finite, sound);
}

/* An update that reads a twin moves up to it, and brings along what else it needs. The rest go to the end. */
static void follow_twins(graph *graph, node *update, snug_value *twins)
{
    int32_t latest = -1;
    for (int32_t k = 0; k < update->public.inputs.count && strcmp(update->public.name, "check") != 0; k++) {
        snug_value *input = (snug_value *)&update->public.inputs.items[k];
        if (twins[*input]) {
            *input = twins[*input];
            latest = MAX(latest, producer_of(graph, *input)->position);
        }
    }
    update->position = latest < 0 ? INT32_MAX : latest;
    for (int32_t k = 0; k < update->public.output_count && latest >= 0; k++)
        twins[update->public.output + k] = update->public.output + k;
}

snug_status repeat_backward(graph *graph)
{
    snug_value *twins = POOL_ARRAY(&graph->pool, snug_value, graph->values.count);
    NEED(twins);
    for (int32_t i = 0, count = graph->nodes.count; i < count && !graph->public.status; i++) {
        const snug_node *node = &graph->nodes.items[i]->public;
        if (node->phase == SNUG_PHASE_UPDATE)
            follow_twins(graph, graph->nodes.items[i], twins);
        if (node->phase != SNUG_PHASE_BACKWARD)
            continue;
        snug_value *inputs = pool_copy(&graph->pool, node->inputs.items, node->inputs.count * (int64_t)sizeof *inputs);
        NEED(inputs);
        for (int32_t k = 0; k < node->inputs.count; k++)
            inputs[k] = twins[inputs[k]] ? twins[inputs[k]] : inputs[k];
        graph_append(graph, SNUG_PHASE_BACKWARD, node->name);
        graph->public.allows = node->allows;
        const snug_value first =
            graph_add(graph, DEFINITION_OF(node), (snug_values){inputs, node->inputs.count}, node->attrs);
        for (int32_t k = 0; k < node->output_count; k++)
            twins[node->output + k] = first + k;
    }
    return graph_prune(graph);
}
