/* The last part of a step's graph. The order is fixed: unscale once, check, clip, update, adjust the scale. Every
 * change of state is guarded by the check. */
#include "session/training.h"

#include "base/tensor.h"
#include "base/text.h"
#include "state/part.h"

#include <snug/optimizer.h>
#include <snug/scaler.h>

/* Smaller state is not worth a trip to the store. */
enum { SMALLEST_OFFLOAD = 16 << 10 };

static const snug_type bool_scalar = {.dtype = SNUG_BOOL};

/* Makes the assignments from root `first` on depend on a condition. */
static void guard_assignments(graph *graph, int32_t first, snug_value condition)
{
    for (int32_t i = first; i < graph->roots.count; i++) {
        root *root = graph->roots.items[i];
        if (root->state)
            root->value = EMIT(graph, "where", condition, root->value, graph_state_value(graph, root->state));
    }
}

static int32_t group_of(const training *training, const state *weight)
{
    const group *groups = training->config->groups.items;
    int32_t group = 0;
    while (groups[group].patterns && !patterns_select(groups[group].patterns, weight->spec.name))
        group++;
    return group;
}

static bool is_elementwise(const training *training, const state *weight)
{
    const instance *optimizer = training->config->groups.items[group_of(training, weight)].optimizer;
    return TABLE(snug_optimizer, optimizer)->flags & SNUG_OPTIMIZER_ELEMENTWISE;
}

/* Columns `start` to `start + count` of x, seen as rows of `period`, in the shape of `like`. */
static snug_value take_columns(graph *graph, snug_value x, int64_t period, int64_t start, int64_t count,
                               const snug_type *like)
{
    const int64_t rows = snug_type_elements(graph_type(graph, x)) / period;
    const int64_t starts[] = {0, start}, steps[] = {1, 1}, shape[] = {rows, count};
    const snug_value columns = graph->public.add(
        &graph->public, "slice", SNUG_VALUES(emit_reshape(graph, x, &(snug_type){0, 2, {rows, period}})),
        SNUG_ATTRS(SNUG_INTS("starts", starts, 2), SNUG_INTS("steps", steps, 2), SNUG_INTS("shape", shape, 2)));
    return emit_reshape(graph, columns, like);
}

static snug_status take_sum(training *training, state *sum)
{
    graph *graph = training->graph;
    state *weight = sum->original;
    const int64_t elements = snug_type_elements(&weight->spec.type);
    const int32_t ranks = training->ranks->sizes[SNUG_GROUP_DATA];
    snug_value gradient = graph_state_value(graph, sum->wire ? sum->wire : sum);
    if (weight->route.sharded && is_elementwise(training, weight) && elements % SHARD_UNIT == 0 &&
        elements / SHARD_UNIT >= ranks) {
        TRY(declare_like(training, STATE_WINDOW, "window", weight, weight, &sum->window));
        state_shard(sum->window, training->ranks->places[SNUG_GROUP_DATA], ranks);
        const snug_type *share = &sum->window->spec.type;
        gradient = take_columns(graph, gradient, elements, sum->window->part.skipped, share->shape[0], share);
    }
    training->weights[training->count] = graph_state_value(graph, weight);
    training->updated[training->count] = sum->window ? sum->window : weight;
    training->gradients[training->count++] = gradient;
    return graph->public.status;
}

snug_status take_sums(training *training)
{
    graph *graph = training->graph;
    const state_table *states = graph->policy_states;
    TRY(make_room(training, states->all.count));
    for (int32_t i = 0; i < states->all.count; i++) {
        state *kept = states->all.items[i];
        if (kept->spec.role == STATE_SHADOW)
            graph->public.assign(&graph->public, graph_state_value(graph, kept->original),
                                 graph_state_value(graph, kept));
        TRY(kept->spec.role == STATE_GRADIENT_SUM ? take_sum(training, kept) : graph->public.status);
    }
    return read_scale(training);
}

static snug_value emit_all_gather(const training *training, snug_value x, int32_t group, int64_t length, int64_t unit)
{
    return training->graph->public.add(&training->graph->public, "all_gather", SNUG_VALUES(x),
                                       SNUG_ATTRS(SNUG_INT("group", group),
                                                  SNUG_INT("rank", training->ranks->places[group]),
                                                  SNUG_INT("ranks", training->ranks->sizes[group]),
                                                  SNUG_INT("length", length), SNUG_INT("unit", unit)));
}

/* Each element counts on one rank. All ranks then work out the same norm from the same parts. */
static snug_value gradient_norm(training *training)
{
    static const snug_type one = {SNUG_F32, 1, {1}};
    graph *graph = training->graph;
    snug_value *norms = graph->public.allocate(&graph->public, (training->count + 1) * (int64_t)sizeof *norms);
    int32_t count = 0;
    for (int32_t i = 0; i < training->count && !graph->public.status; i++) {
        if (!state_is_counted(training->updated[i], training->ranks))
            continue;
        follow(training, i, SNUG_PHASE_BACKWARD);
        norms[count++] = emit_reshape(graph, EMIT(graph, "norm", training->gradients[i]), &one);
        graph_check(graph,
                    LIST_PUSH(&graph->pool, training->step->checked, graph_value(graph, training->weights[i])->state));
    }
    graph_append(graph, SNUG_PHASE_UPDATE, "check");
    if (norms && count == 0)
        norms[count++] = emit_reshape(graph, emit_float(graph, 0), &one);
    const snug_value all =
        graph->public.add(&graph->public, "concat", (snug_values){norms, count}, SNUG_ATTRS(SNUG_INT("axis", 0)));
    add_result(training->step, RESULT_NORMS, all);
    const snug_value own = EMIT(graph, "norm", all);
    if (!ranks_are_many(training->ranks))
        return own;
    return EMIT(graph, "norm",
                emit_all_gather(training, emit_reshape(graph, own, &one), SNUG_GROUP_ALL,
                                training->ranks->sizes[SNUG_GROUP_ALL], 1));
}

typedef struct weight_update {
    snug_update public; /* first, so that `slot` can find the rest */
    const training *training;
    state *weight, *updated;
} weight_update;

static snug_value slot(const snug_update *public, const char *name, int32_t shape)
{
    const weight_update *update = (const weight_update *)public;
    graph *graph = update->training->graph;
    const part *held = &update->weight->part;
    const state scalar = {.spec.type.dtype = SNUG_F32,
                          .part = {.whole.dtype = SNUG_F32, .stages = held->stages, .absent = held->absent}};
    state *declared = NULL;
    if (graph_check(graph,
                    declare_like(update->training, SNUG_STATE_POLICY, format_short("optimizer/%s", name).text,
                                 update->weight, shape == SNUG_SLOT_SCALAR ? &scalar : update->updated, &declared)))
        return SNUG_NO_VALUE;
    declared->offloaded = update->training->step->request->offload_state && state_bytes(declared) >= SMALLEST_OFFLOAD;
    return graph_state_value(graph, declared);
}

static snug_value emit_transposed(graph *graph, snug_value x)
{
    return graph->public.add(&graph->public, "transpose", SNUG_VALUES(x),
                             SNUG_ATTRS(SNUG_INTS("axes", ((const int64_t[]){1, 0}), 2)));
}

static snug_value gather_whole(const training *training, snug_value x, const part *part)
{
    graph *graph = training->graph;
    const int64_t rows = snug_type_elements(&part->whole) / part->period;
    const int64_t unit = part->period / (part->whole.shape[part->cut.axis] / part->cut.blocks) * part->cut.unit;
    const snug_value own = emit_transposed(graph, emit_reshape(graph, x, &(snug_type){0, 2, {rows, part->run}}));
    const snug_value all = emit_all_gather(training, own, SNUG_GROUP_TENSOR, part->period, unit);
    return emit_reshape(graph, emit_transposed(graph, all), &part->whole);
}

/* An optimizer that is not element-wise gets a stand-in for a weight that is cut, which is whole. */
static snug_status open_stand_in(weight_update *update)
{
    graph *graph = update->training->graph;
    const state *weight = update->weight;
    const state whole = {
        .spec = {.name = pool_format(&graph->pool, "whole/%s", weight->spec.name), .type = weight->part.whole},
        .part = {weight->part.whole, weight->part.stages, weight->part.absent}};
    NEED(whole.spec.name && (update->updated = pool_copy(&graph->pool, &whole, sizeof whole)));
    update->public.gradient = gather_whole(update->training, update->public.gradient, &weight->part);
    return graph->public.status;
}

static void close_stand_in(const weight_update *update)
{
    graph *graph = update->training->graph;
    const part *part = &update->weight->part;
    root *next = map_get(&graph->assignments, update->updated->spec.name);
    graph->public.replace(&graph->public, update->public.weight,
                          gather_whole(update->training, graph_state_value(graph, update->weight), part));
    if (!next)
        return;
    next->state = update->weight;
    next->value = take_columns(graph, next->value, part->period, part->start, part->run, &update->weight->spec.type);
}

static snug_status update_weight(const training *training, int32_t index, snug_value gradient_scale, snug_value apply)
{
    graph *graph = training->graph;
    state *weight = graph_value(graph, training->weights[index])->state;
    const int32_t group = group_of(training, weight);
    instance *optimizer = training->config->groups.items[group].optimizer;
    const snug_optimizer *table = TABLE(snug_optimizer, optimizer);
    const bool guarded = table->flags & SNUG_OPTIMIZER_GUARDED;
    const bool stands_in = weight->part.cut.blocks && !is_elementwise(training, weight);

    if (training->step->updates_early)
        follow(training, index, SNUG_PHASE_UPDATE);
    else
        graph_append(graph, SNUG_PHASE_UPDATE, weight->spec.name);
    const snug_value rate =
        graph_scalar_input(graph, &float_scalar, offsetof(step_scalars, rates) + (size_t)group * sizeof(float));
    const snug_value wide = emit_cast(graph, training->gradients[index], SNUG_F32);
    const snug_value gradient = guarded ? wide : EMIT(graph, "mul", wide, gradient_scale);
    weight_update update = {{sizeof(snug_update), SNUG_NO_VALUE, gradient, rate, gradient_scale, apply, slot},
                            training,
                            weight,
                            training->updated[index]};
    TRY(stands_in ? open_stand_in(&update) : SNUG_OK);
    update.public.weight = graph_state_value(graph, update.updated);
    const int32_t first_root = graph->roots.count;
    TRY(graph->public.status);
    table->update(&optimizer->host, &graph->public, &update.public);
    if (!guarded)
        guard_assignments(graph, first_root, apply);
    if (stands_in)
        close_stand_in(&update);
    return instance_blame(optimizer, graph->public.status);
}

/* Other stages' weights are updated only so that every rank knows of all the optimizer's state. */
static void drop_absent_assignments(graph *graph)
{
    int32_t kept = 0;
    for (int32_t i = 0; i < graph->roots.count; i++)
        if (!graph->roots.items[i]->state || !graph->roots.items[i]->state->part.absent)
            graph->roots.items[kept++] = graph->roots.items[i];
    graph->roots.count = kept;
}

static snug_status adjust_scale(const training *training, snug_value finite)
{
    graph *graph = training->graph;
    instance *scaler = training->config->scaler;
    graph_append(graph, SNUG_PHASE_UPDATE, "scaler");
    if (training->scale)
        add_result(training->step, RESULT_SCALE, training->scale);
    const int32_t first_root = graph->roots.count;
    const snug_value fatal = TABLE(snug_scaler, scaler)->adjust && !graph->public.status
                                 ? TABLE(snug_scaler, scaler)->adjust(&scaler->host, &graph->public, finite)
                                 : EMIT(graph, "not", finite);
    if (!types_equal(graph_type(graph, fatal), &bool_scalar))
        graph->public.fail(&graph->public, SNUG_FAILED, "its verdict is not a bool scalar");
    guard_assignments(graph, first_root, EMIT(graph, "not", fatal));
    add_result(training->step, RESULT_FATAL, fatal);
    return instance_blame(scaler, graph->public.status);
}

static bool may_update_early(const training *training)
{
    const settings *settings = &training->config->settings;
    const char *obstacle = ranks_are_many(training->ranks)                           ? "several ranks"
                           : training->step->request->signature->mode == MODE_UPDATE ? "micro-batches"
                           : settings->clip_norm > 0                                 ? "clipping"
                           : TABLE(snug_scaler, training->config->scaler)->adjust    ? "a loss scaler"
                                                                                     : NULL;
    if (settings->early_update && obstacle)
        log_message(training->graph->pool.context, SNUG_LOG_NOTE,
                    "memory.early_update has no effect with %s, as the update must wait for every gradient", obstacle);
    return settings->early_update && !obstacle;
}

snug_status add_update(training *training)
{
    graph *graph = training->graph;
    const bool early = training->step->updates_early = may_update_early(training);
    const snug_value one = emit_float(graph, 1);
    snug_value gradient_scale = training->scale ? EMIT(graph, "div", one, training->scale) : one;
    const snug_value scaled_norm = gradient_norm(training);
    const snug_value finite = EMIT(graph, "is_finite", scaled_norm);
    add_result(training->step, RESULT_FINITE, finite);
    const float limit = (float)training->config->settings.clip_norm;
    if (limit > 0) {
        const snug_value norm =
            EMIT(graph, "add", EMIT(graph, "mul", scaled_norm, gradient_scale), emit_float(graph, 1e-6F));
        gradient_scale = EMIT(graph, "mul", gradient_scale,
                              EMIT(graph, "minimum", one, EMIT(graph, "div", emit_float(graph, limit), norm)));
    }
    guard_assignments(graph, 0, finite);
    const snug_value apply = early ? graph->public.constant(&graph->public, &bool_scalar, &(uint8_t){1}) : finite;
    for (int32_t i = 0; i < training->count && !graph->public.status; i++)
        TRY(update_weight(training, i, gradient_scale, apply));
    TRY(graph->public.status);
    drop_absent_assignments(graph);
    return adjust_scale(training, finite);
}
