#include "compile/divide.h"

#include "compile/stage.h"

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
