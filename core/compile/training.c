#include "compile/training.h"

#include <snug/scaler.h>

snug_status declare_like(const training *training, purpose purpose, const char *kind, state *like,
                         const snug_type *type, state **out_state)
{
    const char *name =
        pool_format(&training->graph->pool, "%s/%s", kind, (like->original ? like->original : like)->spec.name);
    NEED(name);
    TRY(state_declare_beside(training->graph->policy_states,
                             (snug_state_spec){sizeof(snug_state_spec), SNUG_STATE_POLICY, name, .type = *type}, like,
                             out_state));
    (*out_state)->purpose = purpose;
    (*out_state)->saved = purpose == STATE_LASTING;
    return SNUG_OK;
}

void offload_from(const training *training, int32_t level, state *state)
{
    enum { SMALLEST_OFFLOAD = 16 << 10 }; /* smaller state is not worth a trip to the store */
    const bool wanted = (int32_t)training->step->request->levers.offload >= level;
    if (wanted && state_bytes(state) >= SMALLEST_OFFLOAD && !training->graph->policy_states->store)
        state->at.kind = IN_STORE;
}

snug_status read_scale(training *training)
{
    instance *scaler = training->config->scaler;
    graph *graph = training->graph;
    if (!TABLE(snug_scaler, scaler)->scale || training->scale)
        return SNUG_OK;
    training->scale = CALL(snug_scaler, scaler, scale, &graph->public);
    if (!types_equal(graph_type(graph, training->scale), &float_scalar))
        GRAPH_FAIL(graph, SNUG_FAILED, "its scale is not a float32 scalar");
    return instance_blame(scaler, graph->public.status);
}

void follow(const training *training, int32_t weight, int32_t phase)
{
    graph *graph = training->graph;
    const snug_node *producer = graph_value(graph, training->gradients[weight])->info.producer;
    graph_append(graph, phase, "");
    graph->public.move_to(&graph->public, producer);
    graph->phase = phase;
    graph->name = graph_value(graph, training->weights[weight])->info.name;
}

snug_status make_room(training *training, int32_t count)
{
    training->weights = POOL_ARRAY(&training->graph->pool, snug_value, count);
    training->gradients = POOL_ARRAY(&training->graph->pool, snug_value, count);
    training->updated = POOL_ARRAY(&training->graph->pool, state *, count);
    NEED(training->weights && training->gradients && training->updated);
    return SNUG_OK;
}

int32_t group_of(const training *training, const state *weight)
{
    const group *groups = training->config->groups.items;
    int32_t group = 0;
    while (groups[group].patterns && !snug_patterns_select(groups[group].patterns, weight->spec.name))
        group++;
    return group;
}

snug_value emit_dealt(graph *graph, const char *op, snug_value x, int32_t group, int64_t length, int64_t unit)
{
    const ranks *ranks = graph->model->ranks;
    const snug_attr attrs[] = {SNUG_INT("group", group), SNUG_INT("rank", ranks->places[group]),
                               SNUG_INT("ranks", ranks->sizes[group]), SNUG_INT("unit", unit),
                               SNUG_INT("length", length)};
    return emit(graph, op, SNUG_VALUES(x), (snug_attrs){attrs, COUNT_OF(attrs) - (length == 0)});
}
