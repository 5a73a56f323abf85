#include "compile/backward.h"

#include "compile/divide.h"
#include "compile/sharding.h"
#include "compile/update.h"
#include "graph/differentiate.h"

static void seed(void *argument, snug_value *gradient_of)
{
    training *training = argument;
    graph *graph = training->graph;
    const snug_node *pause = training->step->pause;
    for (int32_t i = 0; pause && i < pause->inputs.count; i++) {
        const snug_value sent = pause->inputs.items[i], back = pause->output + i;
        if (snug_dtype_is_float(graph_type(graph, back)->dtype))
            gradient_of[sent] = gradient_of[sent] ? EMIT(graph, "add", gradient_of[sent], back) : back;
    }
    if (pause)
        return;
    read_scale(training);
    const snug_value count = training->step->request->signature->mode == MODE_ACCUMULATE
                                 ? graph_scalar_input(graph, &float_scalar, offsetof(step_scalars, count))
                                 : training->step->count->value;
    const snug_value zero = emit_float(graph, 0);
    const snug_value share = EMIT(graph, "div", training->scale ? training->scale : emit_float(graph, 1), count);
    gradient_of[training->step->loss_sum->value] = EMIT(graph, "where", EMIT(graph, "less", zero, count), share, zero);
}

static snug_value gradient_or_zeros(const training *training, int32_t leaf)
{
    graph *graph = training->graph;
    const snug_type *type = graph_type(graph, training->weights[leaf]);
    if (training->gradients[leaf])
        return training->gradients[leaf];
    return emit(graph, "expand", SNUG_VALUES(emit_cast(graph, emit_float(graph, 0), type->dtype)),
                SNUG_ATTRS(SNUG_INTS("shape", type->shape, type->rank)));
}

/* Lists the weights that have a gradient, on any stage. Gradients for the stage before become results. */
static snug_status find_gradients(training *training)
{
    graph *graph = training->graph;
    const state_table *states = &graph->model->states;
    step_graph *step = training->step;
    TRY(make_room(training, states->all.count + step->received.count));
    int32_t count = 0;
    FOR_EACH (state, states->all)
        if (state_trains(state, graph->freeze))
            training->weights[count++] = graph_state_value(graph, state);
    int32_t leaves = count;
    FOR_EACH (input, step->received)
        if (graph_value(graph, input)->learns)
            training->weights[leaves++] = input;
    TRY(differentiate(graph, seed, training, (snug_values){training->weights, leaves}, training->gradients));
    for (int32_t i = count; i < leaves; i++)
        add_result(step, RESULT_HANDED_ON, gradient_or_zeros(training, i));
    for (int32_t i = 0; i < count && !graph->public.status; i++) {
        state *weight = training->updated[training->count] = graph_value(graph, training->weights[i])->state;
        REFUSE_IF(graph->divided && training->gradients[i] && !weight->route.order, graph->pool.context,
                  "\"%s\" has a gradient only for some shapes, which several ranks cannot train; freeze it",
                  weight->spec.name);
        training->weights[training->count] = training->weights[i];
        training->gradients[training->count] = training->gradients[i];
        training->count += training->gradients[i] || weight->route.order;
    }
    TRY(graph->public.status);
    REFUSE_IF(training->count == 0, graph->pool.context,
              "there is nothing to train: the loss depends on no weight that is not frozen");
    return SNUG_OK;
}

static int by_route(const void *left, const void *right)
{
    const state *a = *(state *const *)left, *b = *(state *const *)right;
    return a->route.order != b->route.order ? a->route.order - b->route.order : strcmp(a->spec.name, b->spec.name);
}

/* What every rank must know alike of the whole step. */
static snug_status survey(training *training)
{
    graph *graph = training->graph;
    model *model = training->step->request->model;
    model->ranks->digests[DIGEST_MODEL] = graph_digest(graph);
    model->unsplittable = training->step->unsplittable;
    FOR_EACH (root, graph->roots)
        if (root->state)
            root->state->changes = true;
    TRY(find_gradients(training));
    for (int32_t i = 0; i < training->count; i++)
        training->updated[i]->route.order = training->gradients[i]; /* until they are numbered from 1 */
    qsort(training->updated, (size_t)training->count, sizeof(state *), by_route);
    return route_gradients(training->step, training->updated, training->count);
}

/* Other micro-batches run during a pause, so what reads a shadow waits until after it, unless the pause needs it. */
static snug_status postpone_shadow_readers(graph *graph, const snug_node *pause)
{
    FOR_EACH (reader, graph->nodes) {
        for (int32_t k = 0; k < reader->public.inputs.count && &reader->public != pause; k++) {
            const state *read = graph_value(graph, reader->public.inputs.items[k])->state;
            const node *producer = producer_of(graph, reader->public.inputs.items[k]);
            if ((read && read->purpose == STATE_SHADOW) || (producer && producer->position == graph->nodes.count))
                reader->position = graph->nodes.count;
        }
    }
    TRY(graph_prune(graph));
    for (int32_t i = ((const node *)pause)->position; i < graph->nodes.count; i++)
        graph->nodes.items[i]->public.phase = SNUG_PHASE_BACKWARD;
    return SNUG_OK;
}

/* Between micro-batches the model's own assignments go to shadows, which the update commits. */
static snug_status redirect_to_shadows(const training *training)
{
    graph *graph = training->graph;
    FOR_EACH (root, graph->roots) {
        state *real = root->state;
        if (!real)
            continue;
        TRY(declare_like(training, STATE_SHADOW, "shadow", real, &real->spec.type, &root->state));
        graph->public.replace(&graph->public, graph_state_value(graph, real), graph_state_value(graph, root->state));
    }
    TRY(graph_prune(graph));
    return training->step->pause ? postpone_shadow_readers(graph, training->step->pause) : SNUG_OK;
}

static snug_status accumulate(training *training)
{
    graph *graph = training->graph;
    TRY(redirect_to_shadows(training));
    TRY(find_gradients(training));
    state **scattered = POOL_ARRAY(&graph->pool, state *, training->count);
    NEED(scattered);
    for (int32_t i = 0; i < training->count; i++) {
        state *weight = training->updated[i], *sum = NULL;
        TRY(declare_like(training, STATE_GRADIENT_SUM, "gradient", weight, &weight->spec.type, &sum));
        offload_from(training, OFFLOAD_WEIGHTS, sum);
        if (weight->route.sharded >= SNUG_SHARD_GRADIENTS && updates_shard(training, weight))
            state_shard(sum, training->ranks->places[SNUG_GROUP_DATA], training->ranks->sizes[SNUG_GROUP_DATA]);
        scattered[i] = sum->part.sharded && !weight->part.absent ? sum : NULL;
        if (scattered[i] && training->gradients[i] && training->step->request->one_round)
            sum->at.kind = IN_RESULT;
        snug_type narrow = weight->spec.type;
        narrow.dtype = weight->route.comm_dtype;
        if (narrow.dtype && !sum->part.sharded)
            TRY(declare_like(training, STATE_COMM_BUFFER, "comm", weight, &narrow, &sum->comm_buffer));
        if (weight->part.absent || scattered[i])
            continue;
        follow(training, i, SNUG_PHASE_BACKWARD);
        const snug_value before = graph_state_value(graph, sum);
        const snug_value after = training->gradients[i] ? EMIT(graph, "add", before, training->gradients[i]) : before;
        if (sum->comm_buffer && training->step->request->signature->variant == VARIANT_TO_COMM_BUFFERS)
            graph->public.assign(&graph->public, graph_state_value(graph, sum->comm_buffer),
                                 emit_cast(graph, after, weight->route.comm_dtype));
        else
            graph->public.assign(&graph->public, before, after);
    }
    return graph->divided ? scatter_gradients(training, scattered) : graph->public.status;
}

static snug_status find_leaf(training *training, const char *name, snug_value *out_leaf)
{
    graph *graph = training->graph;
    state *weight = map_get(&graph->model->states.by_name, name);
    *out_leaf = weight ? graph_state_value(graph, weight) : SNUG_NO_VALUE;
    for (int32_t i = 0; i < MAX_FIELDS && !*out_leaf; i++)
        if (training->step->fields[i] && strcmp(graph_value(graph, training->step->fields[i])->info.name, name) == 0)
            *out_leaf = training->step->fields[i];
    TRY(graph->public.status);
    REFUSE_IF(!snug_dtype_is_float(graph_type(graph, *out_leaf)->dtype), graph->pool.context,
              "\"%s\" is no floating-point weight or input, so it has no gradient", name);
    return SNUG_OK;
}

static snug_status expose_gradients(training *training)
{
    graph *graph = training->graph;
    const signature *asked = training->step->request->signature;
    TRY(make_room(training, asked->wanted_count));
    for (int32_t i = 0; i < asked->wanted_count; i++)
        TRY(find_leaf(training, asked->wanted[i].name, &training->weights[i]));
    TRY(differentiate(graph, seed, training, (snug_values){training->weights, asked->wanted_count},
                      training->gradients));
    for (int32_t i = 0; i < asked->wanted_count; i++) {
        snug_value gradient = emit_cast(graph, gradient_or_zeros(training, i), SNUG_F32);
        if (asked->wanted[i].type.rank == 0 && graph_type(graph, gradient)->rank > 0)
            gradient = EMIT(graph, "norm", gradient);
        add_result(training->step, asked->wanted[i].name,
                   training->scale ? EMIT(graph, "div", gradient, training->scale) : gradient);
    }
    return graph->public.status;
}

snug_status add_training(step_graph *step)
{
    const step_request *request = step->request;
    training training = {
        .step = step, .graph = &step->graph, .config = request->config, .ranks = request->model->ranks};
    switch (request->signature->mode) {
    case MODE_GRADIENTS: TRY(graph_prune(&step->graph)); return expose_gradients(&training);
    case MODE_ACCUMULATE: return request->survey ? survey(&training) : accumulate(&training);
    case MODE_UPDATE: TRY(take_sums(&training)); return add_update(&training);
    default: TRY(find_gradients(&training)); return add_update(&training);
    }
}
