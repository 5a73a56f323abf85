#include "compile/stage.h"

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

snug_status keep_own_stage(step_graph *step, const int32_t *stages)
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
