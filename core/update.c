/* The second half of a step's graph. The order is fixed: seed with scale / count, accumulate, unscale once, check,
 * clip, update, adjust the scale. Every change of state is guarded by the check. */
#include "step_graph.h"

#include "tensor.h"
#include "text.h"
#include "transform.h"

#include <snug/optimizer.h>
#include <snug/scaler.h>

/* Smaller state is not worth a trip to the store. */
enum { SMALLEST_OFFLOAD = 16 << 10 };

static const snug_type float_scalar = {.dtype = SNUG_F32}, bool_scalar = {.dtype = SNUG_BOOL};

typedef struct training {
    step_graph *step;
    graph *graph;
    config *config;
    snug_value scale;
    int32_t count; /* of the weights that have a gradient */
    snug_value *weights, *gradients;
} training;

static snug_value policy_state(const training *training, int32_t role, const char *name, const snug_type *type,
                               state *original)
{
    graph *graph = training->graph;
    state *declared = NULL;
    const snug_state_spec spec = {.size = sizeof spec, .role = role, .name = name, .type = *type};
    if (graph_check(graph, name ? state_declare(graph->policy_states, &spec, &declared) : SNUG_OUT_OF_MEMORY) ||
        !declared)
        return SNUG_NO_VALUE;
    declared->original = original;
    return graph_state_value(graph, declared);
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

static snug_status read_scale(training *training)
{
    instance *scaler = training->config->scaler;
    graph *graph = training->graph;
    if (!TABLE(snug_scaler, scaler)->scale || training->scale)
        return SNUG_OK;
    training->scale = TABLE(snug_scaler, scaler)->scale(&scaler->host, &graph->public);
    if (!types_equal(graph_type(graph, training->scale), &float_scalar))
        graph->public.fail(&graph->public, SNUG_FAILED, "its scale is not a float32 scalar");
    return instance_blame(scaler, graph->public.status);
}

static snug_value make_seed(void *argument)
{
    training *training = argument;
    graph *graph = training->graph;
    read_scale(training);
    const snug_value count = training->step->request->signature->mode == MODE_ACCUMULATE
                                 ? graph_scalar_input(graph, &float_scalar, offsetof(step_scalars, count))
                                 : training->step->count->value;
    const snug_value zero = emit_float(graph, 0);
    const snug_value share = EMIT(graph, "div", training->scale ? training->scale : emit_float(graph, 1), count);
    return EMIT(graph, "where", EMIT(graph, "less", zero, count), share, zero);
}

/* What reads a gradient runs as soon as that is made, while it is in the cache, so that it can be freed early. */
static void follow(const training *training, int32_t weight, int32_t phase)
{
    graph *graph = training->graph;
    const snug_node *producer = graph_value(graph, training->gradients[weight])->info.producer;
    graph_append(graph, phase, "");
    graph->public.move_to(&graph->public, producer);
    graph->phase = phase;
    graph->name = graph_value(graph, training->weights[weight])->info.name;
}

static snug_status make_room(training *training, int32_t count)
{
    training->weights = POOL_ARRAY(&training->graph->pool, snug_value, count);
    training->gradients = POOL_ARRAY(&training->graph->pool, snug_value, count);
    NEED(training->weights && training->gradients);
    return SNUG_OK;
}

static snug_status find_gradients(training *training)
{
    graph *graph = training->graph;
    const state_table *states = graph->model_states;
    TRY(make_room(training, states->all.count));
    int32_t count = 0;
    for (int32_t i = 0; i < states->all.count; i++)
        if (states->all.items[i]->trains)
            training->weights[count++] = graph_state_value(graph, states->all.items[i]);
    TRY(differentiate(graph, training->step->loss_sum, make_seed, training, (snug_values){training->weights, count},
                      training->gradients));
    for (int32_t i = 0; i < count; i++) {
        training->weights[training->count] = training->weights[i];
        training->gradients[training->count] = training->gradients[i];
        training->count += training->gradients[i] != SNUG_NO_VALUE;
    }
    if (training->count == 0)
        return FAIL(graph->pool.context, SNUG_BAD_INPUT,
                    "there is nothing to train: the loss depends on no weight that is not frozen");
    return SNUG_OK;
}

/* Between micro-batches the model's own assignments go to shadows, which the update commits. */
static snug_status accumulate(training *training)
{
    graph *graph = training->graph;
    for (int32_t i = 0; i < graph->roots.count; i++) {
        root *root = graph->roots.items[i];
        if (!root->state)
            continue;
        const snug_value real = graph_state_value(graph, root->state);
        const snug_value shadow =
            policy_state(training, STATE_SHADOW, pool_format(&graph->pool, "shadow/%s", root->name),
                         &root->state->spec.type, root->state);
        graph->public.replace(&graph->public, real, shadow);
        TRY(graph->public.status);
        root->state = graph_value(graph, shadow)->state;
    }
    TRY(graph_tidy(graph));
    TRY(find_gradients(training));
    for (int32_t i = 0; i < training->count; i++) {
        state *weight = graph_value(graph, training->weights[i])->state;
        follow(training, i, SNUG_PHASE_BACKWARD);
        const snug_value sum =
            policy_state(training, STATE_GRADIENT_SUM, pool_format(&graph->pool, "gradient/%s", weight->spec.name),
                         &weight->spec.type, weight);
        graph->public.assign(&graph->public, sum, EMIT(graph, "add", sum, training->gradients[i]));
    }
    return graph->public.status;
}

static snug_status take_sums(training *training)
{
    graph *graph = training->graph;
    const state_table *states = graph->policy_states;
    TRY(make_room(training, states->all.count));
    for (int32_t i = 0; i < states->all.count; i++) {
        state *kept = states->all.items[i];
        if (kept->spec.role == STATE_SHADOW)
            graph->public.assign(&graph->public, graph_state_value(graph, kept->original),
                                 graph_state_value(graph, kept));
        if (kept->spec.role == STATE_GRADIENT_SUM) {
            training->weights[training->count] = graph_state_value(graph, kept->original);
            training->gradients[training->count++] = graph_state_value(graph, kept);
        }
    }
    TRY(graph->public.status);
    return read_scale(training);
}

static snug_value gradient_norm(training *training)
{
    static const snug_type one = {SNUG_F32, 1, {1}};
    graph *graph = training->graph;
    snug_value *norms = graph->public.allocate(&graph->public, training->count * (int64_t)sizeof *norms);
    for (int32_t i = 0; i < training->count && !graph->public.status; i++) {
        follow(training, i, SNUG_PHASE_BACKWARD);
        norms[i] = emit_reshape(graph, EMIT(graph, "norm", training->gradients[i]), &one);
        graph_check(graph,
                    LIST_PUSH(&graph->pool, training->step->checked, graph_value(graph, training->weights[i])->state));
    }
    graph_append(graph, SNUG_PHASE_UPDATE, "check");
    const snug_value all = graph->public.add(&graph->public, "concat", (snug_values){norms, training->count},
                                             SNUG_ATTRS(SNUG_INT("axis", 0)));
    add_result(training->step, RESULT_NORMS, all);
    return EMIT(graph, "norm", all);
}

typedef struct weight_update {
    snug_update public; /* first, so that `slot` can find the rest */
    const training *training;
} weight_update;

static snug_value slot(const snug_update *public, const char *name, int32_t shape)
{
    const training *training = ((const weight_update *)public)->training;
    graph *graph = training->graph;
    const snug_value_info *weight = &graph_value(graph, public->weight)->info;
    const snug_value id =
        policy_state(training, SNUG_STATE_POLICY, pool_format(&graph->pool, "optimizer/%s/%s", name, weight->name),
                     shape == SNUG_SLOT_SCALAR ? &float_scalar : &weight->type, NULL);
    state *declared = graph_value(graph, id)->state;
    if (declared)
        declared->offloaded = training->step->request->offload_state && state_bytes(declared) >= SMALLEST_OFFLOAD;
    return id;
}

static snug_status update_weight(const training *training, int32_t index, snug_value gradient_scale, snug_value apply)
{
    graph *graph = training->graph;
    const group *groups = training->config->groups.items;
    const char *name = graph_value(graph, training->weights[index])->info.name;
    int32_t group = 0;
    while (groups[group].patterns && !patterns_select(groups[group].patterns, name))
        group++;
    instance *optimizer = groups[group].optimizer;
    const snug_optimizer *table = TABLE(snug_optimizer, optimizer);
    const bool guarded = table->flags & SNUG_OPTIMIZER_GUARDED;

    if (training->step->updates_early)
        follow(training, index, SNUG_PHASE_UPDATE);
    else
        graph_append(graph, SNUG_PHASE_UPDATE, name);
    const snug_value rate =
        graph_scalar_input(graph, &float_scalar, offsetof(step_scalars, rates) + (size_t)group * sizeof(float));
    const snug_value gradient =
        guarded ? training->gradients[index] : EMIT(graph, "mul", training->gradients[index], gradient_scale);
    const weight_update update = {
        {sizeof(snug_update), training->weights[index], gradient, rate, gradient_scale, apply, slot}, training};
    const int32_t first_root = graph->roots.count;
    TRY(graph->public.status);
    table->update(&optimizer->host, &graph->public, &update.public);
    if (!guarded)
        guard_assignments(graph, first_root, apply);
    return instance_blame(optimizer, graph->public.status);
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
    const char *obstacle = training->step->request->signature->mode == MODE_UPDATE ? "micro-batches"
                           : settings->clip_norm > 0                               ? "clipping"
                           : TABLE(snug_scaler, training->config->scaler)->adjust  ? "a loss scaler"
                                                                                   : NULL;
    if (settings->early_update && obstacle)
        log_message(training->graph->pool.context, SNUG_LOG_NOTE,
                    "memory.early_update has no effect with %s, as the update must wait for every gradient", obstacle);
    return settings->early_update && !obstacle;
}

static snug_status update(training *training)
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
    return adjust_scale(training, finite);
}

static snug_status find_leaf(training *training, const char *name, snug_value *out_leaf)
{
    state *weight = map_get(&training->graph->model_states->by_name, name);
    *out_leaf = weight ? graph_state_value(training->graph, weight) : SNUG_NO_VALUE;
    for (int32_t i = 0; i < MAX_FIELDS && !*out_leaf; i++)
        if (training->step->fields[i] &&
            strcmp(graph_value(training->graph, training->step->fields[i])->info.name, name) == 0)
            *out_leaf = training->step->fields[i];
    TRY(training->graph->public.status);
    if (snug_dtype_is_float(graph_type(training->graph, *out_leaf)->dtype))
        return SNUG_OK;
    return FAIL(training->graph->pool.context, SNUG_BAD_INPUT,
                "\"%s\" is no floating-point weight or input, so it has no gradient", name);
}

static snug_status expose_gradients(training *training)
{
    graph *graph = training->graph;
    const step_request *request = training->step->request;
    TRY(make_room(training, request->wanted_count));
    for (int32_t i = 0; i < request->wanted_count; i++)
        TRY(find_leaf(training, request->wanted[i].name, &training->weights[i]));
    TRY(differentiate(graph, training->step->loss_sum, make_seed, training,
                      (snug_values){training->weights, request->wanted_count}, training->gradients));
    for (int32_t i = 0; i < request->wanted_count; i++) {
        const snug_type *type = graph_type(graph, training->weights[i]);
        snug_value gradient = training->gradients[i];
        if (!gradient)
            gradient = graph->public.add(&graph->public, "expand", SNUG_VALUES(emit_float(graph, 0)),
                                         SNUG_ATTRS(SNUG_INTS("shape", type->shape, type->rank)));
        gradient = emit_cast(graph, gradient, SNUG_F32);
        add_result(training->step, request->wanted[i].name,
                   training->scale ? EMIT(graph, "div", gradient, training->scale) : gradient);
    }
    return graph->public.status;
}

snug_status add_training(step_graph *step)
{
    training training = {.step = step, .graph = &step->graph, .config = step->request->config};
    switch (step->request->signature->mode) {
    case MODE_GRADIENTS: TRY(graph_tidy(&step->graph)); return expose_gradients(&training);
    case MODE_ACCUMULATE: return accumulate(&training);
    case MODE_UPDATE: TRY(take_sums(&training)); return update(&training);
    default: TRY(find_gradients(&training)); return update(&training);
    }
}
