#include "compile/build.h"

#include "compile/backward.h"
#include "compile/divide.h"
#include "compile/fields.h"
#include "compile/loss.h"
#include "compile/sharding.h"
#include "compile/update.h"
#include "graph/autocast.h"
#include "plugin/offer.h"

#include <snug/rewrite.h>

enum { MAX_REWRITE_ROUNDS = 16 };

static snug_tensor as_offered(const graph *graph, snug_value id, bool widen)
{
    snug_tensor tensor = snug_row_major(graph_type(graph, id));
    if (widen && snug_dtype_is_float(tensor.type.dtype) && tensor.type.dtype != SNUG_F32)
        tensor.type.dtype = SNUG_F32;
    else if (graph_value(graph, id)->info.kind == SNUG_VALUE_CONSTANT)
        tensor.data = (void *)graph_value(graph, id)->data;
    return tensor;
}

/* Marks the node if one of the first `count` kernel plugins takes it, so that a later one does not fuse it away. Asks
 * as lowering would: with the node's own types, and then with float32 in place of 16 bits. */
static snug_status claim_node(const graph *graph, const instance_list *plugins, int32_t count, snug_node *node)
{
    SCRATCH(scratch, graph->pool.context);
    offer offer;
    node->claimed = 0;
    for (int32_t turn = 0; turn < 2 * count && !node->claimed && !node->op->view; turn++) {
        instance *kernels = plugins->items[turn / 2];
        const bool widen = turn % 2;
        TRY(offer_init(&offer, &scratch, &scratch, node));
        for (int32_t i = 0; i < node->inputs.count; i++)
            offer.given[i] = as_offered(graph, node->inputs.items[i], widen);
        for (int32_t i = 0; i < node->output_count; i++)
            offer.public.outputs[i] = as_offered(graph, node->output + i, widen);
        TRY(offer_make(&offer, kernels));
        node->claimed = offer.choice.run != NULL;
        choice_release(kernels, &offer.choice);
    }
    return SNUG_OK;
}

/* Runs the passes of rewrite plugins, or the fusion passes of kernel plugins, to a fixed point. */
static snug_status run_passes(graph *graph, const instance_list *plugins, bool kernels)
{
    for (int32_t turn = 0, idle = 0; idle < plugins->count && turn < MAX_REWRITE_ROUNDS * plugins->count; turn++) {
        instance *plugin = plugins->items[turn % plugins->count];
        void (*pass)(snug_host *, snug_graph *) =
            kernels ? TABLE(snug_kernels, plugin)->fuse : TABLE(snug_rewrite, plugin)->run;
        const int32_t before = graph->replacements;
        if (pass) {
            for (int32_t i = 0; kernels && i < graph->nodes.count; i++)
                TRY(claim_node(graph, plugins, turn % plugins->count, &graph->nodes.items[i]->public));
            pass(&plugin->host, &graph->public);
            TRY(instance_blame(plugin, graph_prune(graph)));
        }
        idle = graph->replacements == before ? idle + 1 : 0;
    }
    return SNUG_OK;
}

static snug_status check_patterns(const step_graph *step, const snug_attr *patterns, const char *place)
{
    const state_table *states = &step->request->model->states;
    for (int32_t i = 0; i < patterns->count; i++) {
        const char *pattern = ((const char *const *)patterns->data)[i];
        bool matched = false;
        name_list names = {0};
        for (int32_t k = 0; k < states->all.count && !matched; k++) {
            const state *state = states->all.items[k];
            matched = state_is_in_weights_file(state) && snug_pattern_matches(pattern, state->spec.name);
            if (state->spec.role == SNUG_STATE_WEIGHT)
                name_list_add(&names, "%s", state->spec.name);
        }
        REFUSE_KEY_IF(
            !matched, &step->request->config->manifest, place,
            "\"%s\" matches no weight; a pattern covers a whole name, as \"head.*\" does. The weights are: %s", pattern,
            names.text);
    }
    return SNUG_OK;
}

static snug_status declare_blocks(graph *graph)
{
    instance *quantizer = graph->model->quantizer;
    graph->model->failed_key = "quantize";
    bool rounds = false;
    for (snug_value id = 1; id < graph->values.count; id++) {
        state *weight = graph_value(graph, id)->state;
        snug_state_spec spec = {sizeof spec, .role = SNUG_STATE_FIXED};
        if (weight && weight->base && weight->spec.role == SNUG_STATE_WEIGHT)
            CALL(snug_quantizer, quantizer, choose, &graph->public, id, &spec.type);
        TRY(instance_blame(quantizer, graph->public.status));
        if (!weight || !spec.type.dtype)
            continue;
        EXPECT(quantizer, type_is_valid(&spec.type), "it gives the blocks of \"%s\" no valid type", weight->spec.name);
        NEED(spec.name = pool_format(&graph->pool, "%s/%s", NAME_OF(quantizer), weight->spec.name));
        TRY(state_declare(&graph->model->states, &spec, &weight->blocks));
        weight->blocks->owner = quantizer;
        weight->blocks->original = weight;
        rounds = weight->blocks->base = weight->part.absent = true;
    }
    REFUSE_IF(!rounds, graph->pool.context,
              "there is nothing to round; quantize takes the linear layers, but for the last, that an adapter leaves "
              "frozen or that `freeze` names in a huggingface model, if their inputs fill whole blocks");
    graph->model->failed_key = NULL;
    return SNUG_OK;
}

static snug_status add_model(step_graph *step)
{
    const step_request *request = step->request;
    model *model = request->model;
    graph *graph = &step->graph;
    snug_value inputs[MAX_FIELDS] = {0};
    for (int32_t i = 0; i < model->info.input_count; i++) {
        const snug_model_input *input = &model->info.inputs[i];
        if (request->signature->fields[i].dtype)
            inputs[i] = read_field(step, i, input->name, &request->signature->fields[i], &input->type, "the model");
        else if (!input->optional)
            return FAIL(graph->pool.context, SNUG_BAD_INPUT, "the model's input \"%s\" is missing", input->name);
    }
    TRY(graph->public.status);
    const uint32_t mode = graph->public.mode, loss_flags = TABLE(snug_loss, request->config->loss)->flags;
    step->has_reference = (loss_flags & SNUG_LOSS_OF_PREFERENCES) && request->signature->mode != MODE_PREDICT;
    graph->public.mode = step->has_reference ? 0 : mode; /* dropout would part the two by chance */
    CALL(snug_model, model->instance, build, &graph->public, inputs);
    const snug_attr *path = snug_attr_get(model->instance->host.options, "path");
    if (graph->public.status && path->type == SNUG_ATTR_STRING)
        annotate(graph->pool.context, graph->public.status, "%s", (const char *)path->data);
    TRY(instance_blame(model->instance, graph_prune(graph)));
    if (model->quantizer && !model->declared)
        TRY(declare_blocks(graph));
    if (model->adapter) {
        graph->owner = model->adapter;
        CALL(snug_adapter, model->adapter, adapt, &graph->public);
        model->failed_key = graph->public.status ? "adapter" : NULL;
        TRY(instance_blame(model->adapter, graph_prune(graph)));
        graph->owner = model->instance;
    }
    model->declared = true;
    if (step->has_reference) {
        CALL(snug_model, model->instance, build, &graph->public, inputs);
        TRY(instance_blame(model->instance, graph_prune(graph)));
    }
    graph->public.mode = mode;

    TRY(check_patterns(step, request->config->settings.freeze, "freeze"));
    for (int32_t i = 0; i < request->config->groups.count - 1; i++)
        TRY(check_patterns(step, request->config->groups.items[i].patterns,
                           format_short("optimizer.groups[%d].params", i).text));
    return survey_samples(step);
}

static snug_status add_forward(step_graph *step, bool probe)
{
    config *config = step->request->config;
    TRY(add_model(step));
    for (int32_t i = 0; i < config->groups.count && step->graph.public.mode && !probe; i++) {
        instance *optimizer = config->groups.items[i].optimizer;
        if (TABLE(snug_optimizer, optimizer)->inspect)
            CALL(snug_optimizer, optimizer, inspect, &step->graph.public);
        TRY(instance_blame(optimizer, step->graph.public.status));
    }
    if (!probe) {
        TRY(run_passes(&step->graph, &config->rewrites, false));
        TRY(instance_blame(config->precision, autocast(&step->graph, config->precision)));
    }
    find_index_ranges(step);
    TRY(add_loss(step));
    find_index_ranges(step);
    return SNUG_OK;
}

/* A prediction does without an input whose values it does not read, unless other lengths of it give another graph. */
static snug_status drop_unused_inputs(step_graph *step)
{
    step_request request = *step->request;
    signature longer = *request.signature;
    for (int32_t i = 0; i < request.model->info.input_count; i++)
        for (int32_t axis = 1; axis < longer.fields[i].rank && !graph_value(&step->graph, step->fields[i])->info.uses;
             axis++)
            longer.fields[i].shape[axis] += request.model->info.inputs[i].type.shape[axis] == SNUG_FREE_AXIS;
    bool matter = !SAME_SIGNATURE(&longer, request.signature);
    if (matter) {
        step_graph other;
        request.signature = &longer;
        request.survey = true;
        const snug_status status = step_graph_build(&other, &request, false);
        matter = !status && graph_digest(&other.graph) != graph_digest(&step->graph);
        pool_release(&other.graph.pool);
        TRY(status == SNUG_BAD_INPUT ? SNUG_OK : status); /* the model ties those lengths to a given input's */
    }
    for (int32_t i = 0; i < MAX_FIELDS && !matter; i++)
        step->needs[i] = graph_value(&step->graph, step->fields[i])->info.uses ? step->needs[i] : (field_need){0};
    return SNUG_OK;
}

snug_status step_graph_build(step_graph *step, const step_request *request, bool probe)
{
    config *config = request->config;
    graph *graph = &step->graph;
    const int64_t mode = request->signature->mode;
    *step = (step_graph){.request = request};
    TRY(graph_init(graph, config->pool.context, &config->operators));
    graph->reference = config->reference;
    graph->model = request->model;
    graph->owner = request->model->instance;
    graph->policy_states = request->policy_states;
    graph->freeze = config->settings.freeze;
    graph->public.cache_length = request->cache_length;
    /* A budget too small to mean anything is a way to ask for the least, which most models can still be told. */
    if (config->settings.budget_bytes && config->plans_count && !config->pool.context->only_plans &&
        !request->model->fitted)
        graph->ceiling = MAX(config->settings.budget_bytes, INT64_C(64) << 20) + FREE_PLAN_BYTES;
    if (mode < MODE_EVALUATE)
        graph->public.mode =
            SNUG_MODE_TRAINING | (config->settings.freeze_batch_norm ? SNUG_MODE_FREEZE_BATCH_NORM : 0);

    if (mode != MODE_UPDATE)
        TRY(add_forward(step, probe));
    if (probe)
        return SNUG_OK;
    if (mode == MODE_PREDICT && request->signature->wanted_count && !request->survey)
        TRY(drop_unused_inputs(step));
    REFUSE_KEY_IF(step->mixing && request->model->ranks->sizes[SNUG_GROUP_DATA] > 1 && mode != MODE_PREDICT &&
                      mode != MODE_GRADIENTS && !config->settings.micro_batch,
                  &config->manifest, "parallel",
                  "each rank would see only its share of a batch, and %s; train.micro_batch splits it all "
                  "the same",
                  step->mixing);
    if (mode != MODE_STEP && mode != MODE_ACCUMULATE && !request->cache_length)
        graph_drop_roots(graph, true);
    graph->divided = graph->sharded = mode == MODE_UPDATE;
    if (ranks_are_many(request->model->ranks) && mode != MODE_UPDATE && mode != MODE_COUNT && !request->survey)
        TRY(divide_graph(step));
    if (mode < MODE_EVALUATE && mode != MODE_COUNT)
        TRY(add_training(step));
    TRY(graph_prune(graph));
    if (request->model->sharded && graph->divided && !graph->sharded)
        TRY(gather_shards(graph));
    TRY(request->survey ? SNUG_OK : run_passes(graph, &config->kernels, true));
    return step->updates_early && request->levers.second_backward ? repeat_backward(graph) : SNUG_OK;
}

snug_status step_graph_dry_run(step_request request, field_need *out_needs)
{
    step_graph step;
    state_table unused = {.pool = &step.graph.pool};
    request.policy_states = &unused;
    const snug_status status = step_graph_build(&step, &request, out_needs);
    if (out_needs)
        memcpy(out_needs, step.needs, sizeof step.needs);
    pool_release(&step.graph.pool);
    return status;
}
