#include "compile/divide.h"

#include "graph/differentiate.h"

typedef struct cutting {
    step_graph *step;
    graph *graph;
    const int32_t *stages; /* for each node */
    int32_t own, last;
    int32_t value_count;
    uint64_t *readers; /* for each value: the stages that need it */
} cutting;

static int32_t infer_pause(snug_graph *public, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    static const snug_type nothing = {SNUG_U8, 1, {0}};
    for (int32_t i = 0; i <= node->inputs.count && i < capacity; i++) {
        const value *sent = graph_value((graph *)public, i < node->inputs.count ? node->inputs.items[i] : 0);
        out_types[i] = sent->learns ? sent->info.type : nothing;
    }
    return node->inputs.count + 1;
}

static const snug_option no_attributes[1];
const definition pause_definition = {.op = {sizeof(snug_operator), .name = "pause", .attributes = no_attributes,
                                            .max_inputs = SNUG_ANY_INPUTS, .infer = infer_pause},
                                     .domain = "core",
                                     .label = "pause"};

static int32_t stage_of(const cutting *cutting, snug_value id)
{
    const node *producer = producer_of(cutting->graph, id);
    return producer ? cutting->stages[producer->position] : SNUG_ANY_STAGE;
}

static snug_status check_stages(const cutting *cutting)
{
    for (int32_t i = 0; i < cutting->graph->nodes.count; i++) {
        const snug_node *node = &cutting->graph->nodes.items[i]->public;
        bool valid = cutting->stages[i] >= SNUG_ANY_STAGE && cutting->stages[i] <= cutting->last;
        for (int32_t k = 0; k < node->inputs.count; k++)
            valid = valid && stage_of(cutting, node->inputs.items[k]) <= cutting->stages[i];
        FAIL_IF(!valid, cutting->graph->pool.context,
                "it puts \"%s\" in stage %d, which does not exist or comes before an input's", node->name,
                cutting->stages[i]);
    }
    return SNUG_OK;
}

static void pass_back_readers(const cutting *cutting)
{
    for (int32_t i = cutting->graph->nodes.count - 1; i >= 0; i--) {
        const snug_node *node = &cutting->graph->nodes.items[i]->public;
        uint64_t runs = cutting->stages[i] == SNUG_ANY_STAGE ? 0 : UINT64_C(1) << cutting->stages[i];
        for (int32_t k = 0; k < node->output_count && cutting->stages[i] == SNUG_ANY_STAGE; k++)
            runs |= cutting->readers[node->output + k];
        for (int32_t k = 0; k < node->inputs.count; k++)
            cutting->readers[node->inputs.items[k]] |= runs;
    }
}

/* A state that no stage reads, such as one that only another mode needs, stays with all of them. */
static snug_status settle_holders(const cutting *cutting)
{
    for (snug_value id = 1; id < cutting->value_count; id++) {
        state *read = graph_value(cutting->graph, id)->state;
        const uint64_t readers = cutting->readers[id];
        if (!read || !readers)
            continue;
        if (!cutting->graph->model->divided || read->spec.role == SNUG_STATE_CACHE) {
            read->part.stages = readers;
            read->part.absent = !(readers >> cutting->own & 1U);
        }
        REFUSE_IF(
            read->part.stages && (readers & ~read->part.stages), cutting->graph->pool.context,
            "for these shapes or in this mode, a stage reads \"%s\" that does not hold it; cut the model elsewhere",
            read->spec.name);
    }
    return SNUG_OK;
}

/* Results belong to the last stage, and a state's next version to every stage that holds the state. */
static snug_status find_readers(const cutting *cutting)
{
    const graph *graph = cutting->graph;
    FOR_EACH (root, graph->roots) {
        const int32_t stage = root->state ? stage_of(cutting, root->value) : cutting->last;
        cutting->readers[root->value] |= stage == SNUG_ANY_STAGE ? 0 : UINT64_C(1) << stage;
    }
    pass_back_readers(cutting);
    for (snug_value id = 1; id < cutting->value_count; id++) {
        const state *read = graph_value(graph, id)->state;
        const root *next = read ? map_get(&graph->assignments, read->spec.name) : NULL;
        if (!next || !types_equal(graph_type(graph, id), &read->spec.type))
            continue;
        const int32_t stage = stage_of(cutting, next->value);
        uint64_t holders = read->part.stages ? read->part.stages : UINT64_MAX >> (63 - cutting->last);
        if (!cutting->step->request->model->divided || read->spec.role == SNUG_STATE_CACHE)
            holders = MAX(cutting->readers[id] | cutting->readers[next->value], 1);
        cutting->readers[id] |= cutting->readers[next->value] |= holders;
        REFUSE_IF(stage > 0 && holders << (64 - stage), graph->pool.context,
                  "\"%s\" is changed in stage %d and held by an earlier one; cut the model elsewhere", read->spec.name,
                  stage);
    }
    pass_back_readers(cutting);
    return settle_holders(cutting);
}

static snug_status mark_learners(graph *graph)
{
    LIST(snug_value) weights = {0};
    for (snug_value id = 1; id < graph->values.count; id++)
        if (graph_value(graph, id)->info.trains)
            TRY(LIST_PUSH(&graph->pool, weights, id));
    const uint8_t *marks = mark_dependents(graph, &graph->pool, (snug_values){weights.items, weights.count});
    NEED(marks);
    for (snug_value id = 1; id < graph->values.count; id++)
        graph_value(graph, id)->learns = marks[id];
    return SNUG_OK;
}

/* Whether a value goes from that stage to the next. Both find such values in one order. */
static bool crosses(const cutting *cutting, snug_value id, int32_t stage)
{
    const int32_t made = cutting->readers[id] >> stage >> 1 ? stage_of(cutting, id) : SNUG_ANY_STAGE;
    return made != SNUG_ANY_STAGE && made <= stage;
}

static snug_value add_to_inbox(step_graph *step, snug_value like)
{
    graph *graph = &step->graph;
    const snug_value id = graph_new_value(graph, SNUG_VALUE_INPUT, graph_type(graph, like));
    if (id) {
        graph_value(graph, id)->in_inbox = true;
        graph_value(graph, id)->learns = graph_value(graph, like)->learns;
        graph_value(graph, id)->info.name = "";
    }
    return id;
}

/* The last stage broadcasts predictions into the others' inboxes. */
static void keep_own_roots(const cutting *cutting)
{
    graph *graph = cutting->graph;
    const bool is_last = cutting->own == cutting->last,
               predicts = cutting->step->request->signature->mode == MODE_PREDICT;
    KEEP_IF(root, graph->roots, root->state ? !root->state->part.absent : is_last || predicts);
    FOR_EACH (root, graph->roots)
        if (!root->state && !is_last)
            root->value = add_to_inbox(cutting->step, root->value);
}

static snug_status hand_on(const cutting *cutting, snug_values sent)
{
    step_graph *step = cutting->step;
    graph *graph = cutting->graph;
    const bool trains = step->request->signature->mode == MODE_ACCUMULATE;
    for (int32_t i = 0; i < sent.count && !trains; i++)
        add_result(step, RESULT_HANDED_ON, sent.items[i]);
    if (!trains || cutting->own == cutting->last)
        return graph->public.status;
    graph_append(graph, SNUG_PHASE_BACKWARD, "pipeline");
    const snug_value first = graph_add(graph, &pause_definition, sent, SNUG_NO_ATTRS);
    TRY(graph->public.status);
    step->pause = graph_value(graph, first)->info.producer;
    step->loss_sum = NULL;
    add_result(step, "/pause", first + sent.count);
    return graph->public.status;
}

/* Cuts this rank's pipeline stage out of the forward graph. `stages` has one for each node. */
static snug_status keep_own_stage(step_graph *step, const int32_t *stages)
{
    graph *graph = &step->graph;
    const ranks *ranks = step->request->model->ranks;
    const int32_t own = ranks->places[SNUG_GROUP_PIPELINE], last = own + stages_after(ranks);
    cutting cutting = {step, graph, stages, own, last, .value_count = graph->values.count};
    NEED(cutting.readers = POOL_ARRAY(&graph->pool, uint64_t, graph->values.count));
    TRY(check_stages(&cutting));
    TRY(find_readers(&cutting));
    TRY(mark_learners(graph));
    LIST(snug_value) sent = {0};
    for (snug_value id = 1; id < cutting.value_count; id++) {
        snug_value here = id;
        if (cutting.own > 0 && crosses(&cutting, id, cutting.own - 1)) {
            here = add_to_inbox(step, id);
            graph->public.replace(&graph->public, id, here);
            TRY(LIST_PUSH(&graph->pool, step->received, here));
        }
        if (crosses(&cutting, id, cutting.own))
            TRY(LIST_PUSH(&graph->pool, sent, here));
    }
    keep_own_roots(&cutting);
    TRY(hand_on(&cutting, (snug_values){sent.items, sent.count}));
    return graph_prune(graph);
}

typedef struct division {
    snug_division public; /* first, so that a service can find the rest */
    graph *graph;
} division;

static const snug_cut *cut_of(const snug_division *public, snug_value id)
{
    const state *held = graph_value(((const division *)public)->graph, id)->state;
    return held && held->part.cut.blocks ? &held->part.cut : NULL;
}

static bool can_cut(const snug_division *division, const state *whole, const snug_cut *cut)
{
    const snug_cut *settled = &whole->part.cut;
    if (division->settled || settled->blocks)
        return settled->blocks && settled->axis == cut->axis && settled->blocks == cut->blocks &&
               settled->unit == cut->unit;
    const int64_t length = cut->axis >= 0 && cut->axis < whole->spec.type.rank ? whole->spec.type.shape[cut->axis] : 0;
    return cut->blocks > 0 && cut->unit > 0 && length % cut->blocks == 0 && length / cut->blocks % cut->unit == 0 &&
           length / cut->blocks / cut->unit >= division->ranks;
}

static snug_value share(const snug_division *public, snug_value id, const snug_cut *cut)
{
    graph *graph = ((const division *)public)->graph;
    state *whole = graph_value(graph, id)->state;
    if (!whole || !cut || public->group != SNUG_GROUP_TENSOR || !can_cut(public, whole, cut)) {
        GRAPH_FAIL(graph, SNUG_FAILED, "it cannot cut \"%s\" so",
                   whole ? whole->spec.name : "a value that is no state");
        return SNUG_NO_VALUE;
    }
    if (!whole->part.cut.blocks)
        state_cut(whole, *cut, public->rank, public->ranks);
    return graph_state_value(graph, whole);
}

static snug_value next_version(const snug_division *public, snug_value id)
{
    const graph *graph = ((const division *)public)->graph;
    const state *assigned = graph_value(graph, id)->state;
    const root *next = assigned ? map_get(&graph->assignments, assigned->spec.name) : NULL;
    return next ? next->value : SNUG_NO_VALUE;
}

static division division_for(step_graph *step, int32_t group)
{
    const model *model = step->request->model;
    return (division){{sizeof(snug_division), group, model->ranks->places[group], model->ranks->sizes[group],
                       model->divided, share, cut_of, next_version},
                      &step->graph};
}

static snug_status check_shares(graph *graph)
{
    FOR_EACH (read, graph->values)
        FAIL_IF(read->state && read->info.uses && !types_equal(&read->info.type, state_unsharded(read->state)),
                graph->pool.context, "\"%s\" is cut, but is still read whole", read->info.name);
    FOR_EACH (root, graph->roots)
        FAIL_IF(root->state && !types_equal(graph_type(graph, root->value), &root->state->spec.type),
                graph->pool.context, "\"%s\" is cut, but is still assigned whole", root->name);
    return SNUG_OK;
}

static snug_status split(step_graph *step, int32_t group)
{
    graph *graph = &step->graph;
    instance *plugin = step->request->model->ranks->parallel[group];
    if (!plugin || !TABLE(snug_parallel, plugin)->split)
        return SNUG_OK;
    const division offered = division_for(step, group);
    CALL(snug_parallel, plugin, split, &graph->public, &offered.public);
    TRY(instance_blame(plugin, graph_prune(graph)));
    return instance_blame(plugin, group == SNUG_GROUP_TENSOR ? check_shares(graph) : SNUG_OK);
}

static snug_status assign_stages(step_graph *step, bool settled, int32_t **out_stages)
{
    graph *graph = &step->graph;
    instance *plugin = step->request->model->ranks->parallel[SNUG_GROUP_PIPELINE];
    division offered = division_for(step, SNUG_GROUP_PIPELINE);
    offered.public.settled = settled;
    NEED(*out_stages = POOL_ARRAY(&graph->pool, int32_t, graph->nodes.count));
    if (TABLE(snug_parallel, plugin)->assign_stages)
        CALL(snug_parallel, plugin, assign_stages, &graph->public, &offered.public, *out_stages);
    else
        GRAPH_FAIL(graph, SNUG_BAD_INPUT, "it makes no stages");
    return instance_blame(plugin, graph->public.status);
}

/* NULL if memory runs out. */
static snug_gradient_route *ask_routes(step_graph *step, state *const *weights, int32_t count)
{
    instance *plugin = step->request->model->ranks->parallel[SNUG_GROUP_DATA];
    snug_gradient_route *routes = POOL_ARRAY(&step->graph.pool, snug_gradient_route, count);
    for (int32_t i = 0; routes && i < count; i++)
        routes[i] = (snug_gradient_route){.name = weights[i]->spec.name,
                                          .elements = snug_type_elements(&weights[i]->part.whole)};
    const division offered = division_for(step, SNUG_GROUP_DATA);
    if (routes && plugin && TABLE(snug_parallel, plugin)->route_gradients)
        CALL(snug_parallel, plugin, route_gradients, &offered.public, routes, count);
    return routes;
}

/* Weights get their memory before it is known which have gradients. */
static snug_status shard_weights(step_graph *step)
{
    model *model = step->request->model;
    const int32_t ranks = model->ranks->sizes[SNUG_GROUP_DATA];
    LIST(state *) weights = {0};
    FOR_EACH (state, model->states.all)
        if (state_is_own_weight(state))
            TRY(LIST_PUSH(&step->graph.pool, weights, state));
    const snug_gradient_route *routes = ask_routes(step, weights.items, weights.count);
    NEED(routes);
    for (int32_t i = 0; i < weights.count; i++)
        if (routes[i].sharded == SNUG_SHARD_WEIGHTS && state_shard_unit(weights.items[i], ranks)) {
            state_shard(weights.items[i], model->ranks->places[SNUG_GROUP_DATA], ranks);
            model->sharded = true;
        }
    return SNUG_OK;
}

static snug_status divide(step_graph *step)
{
    const model *model = step->request->model;
    instance *pipeline = model->ranks->parallel[SNUG_GROUP_PIPELINE];
    int32_t *stages = NULL;
    TRY(graph_prune(&step->graph));
    step->graph.divided = true;
    if (pipeline && !model->divided)
        TRY(assign_stages(step, false, &stages));
    TRY(split(step, SNUG_GROUP_TENSOR));
    /* With gradients on request, each rank takes the whole batch. */
    if (step->request->signature->mode != MODE_GRADIENTS)
        TRY(split(step, SNUG_GROUP_DATA));
    if (!model->divided)
        TRY(shard_weights(step));
    if (!pipeline)
        return SNUG_OK;
    TRY(assign_stages(step, true, &stages));
    return instance_blame(pipeline, keep_own_stage(step, stages));
}

snug_status divide_graph(step_graph *step)
{
    model *model = step->request->model;
    snug_status status = divide(step);
    /* All ranks settle on this graph or none does, since another might be divided otherwise. */
    status = status || model->divided ? status : ranks_agree(model->ranks);
    for (int32_t i = 0; status && !model->divided && i < model->states.all.count; i++) {
        state *undone = model->states.all.items[i];
        undone->spec.type = undone->part.whole;
        undone->part = (partition){.whole = undone->spec.type, .absent = undone->blocks};
    }
    model->divided |= !status;
    return status;
}

snug_status route_gradients(step_graph *step, state *const *weights, int32_t count)
{
    instance *plugin = step->request->model->ranks->parallel[SNUG_GROUP_DATA];
    const snug_gradient_route *routes = ask_routes(step, weights, count);
    NEED(routes);
    for (int32_t i = 0; i < count; i++) {
        const snug_dtype wire = routes[i].wire == SNUG_F32 ? 0 : routes[i].wire;
        EXPECT(plugin,
               (!wire || wire == SNUG_BF16 || wire == SNUG_F16) && (i == 0 || routes[i].bucket >= routes[i - 1].bucket),
               "\"%s\" has no valid bucket or wire type", weights[i]->spec.name);
        weights[i]->route = (route){i + 1, routes[i].bucket, wire, routes[i].sharded};
    }
    return SNUG_OK;
}
