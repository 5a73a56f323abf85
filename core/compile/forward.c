/* The first half of a step's graph: inputs, model, rewrites, precision and loss. */
#include "compile/step_graph.h"

#include "base/tensor.h"
#include "base/text.h"
#include "graph/transform.h"
#include "plugin/offer.h"

#include <snug/kernel.h>
#include <snug/loss.h>
#include <snug/rewrite.h>

enum { MAX_REWRITE_ROUNDS = 16 };

root *add_result(step_graph *step, const char *name, snug_value value)
{
    graph *graph = &step->graph;
    graph->public.output(&graph->public, name, value);
    return graph->public.status ? NULL : graph->roots.items[graph->roots.count - 1];
}

/* Data may differ from what is wanted by axes of length 1, or be flattened. Anything else could be a misreading,
 * such as channels last for channels first. */
static bool match_shape(const snug_type *given, const snug_type *wanted, snug_type *out)
{
    *out = *wanted;
    if (given->rank == 0 || wanted->rank == 0 || (wanted->shape[0] >= 0 && wanted->shape[0] != given->shape[0]))
        return snug_type_same_shape(given, wanted);
    out->shape[0] = given->shape[0];
    if (wanted->rank == 2 && given->shape[0] > 0 && wanted->shape[1] == snug_type_elements(given) / given->shape[0])
        return true;
    int32_t next = 1;
    for (int32_t axis = 1; axis < wanted->rank; axis++) {
        while (given->rank - next > wanted->rank - axis && given->shape[next] == 1 && wanted->shape[axis] != 1)
            next++;
        const int64_t length = next < given->rank ? given->shape[next] : 1;
        if (wanted->shape[axis] == 1 && length != 1)
            continue;
        if (wanted->shape[axis] != SNUG_FREE_AXIS && wanted->shape[axis] != length)
            return false;
        out->shape[axis] = length;
        next++;
    }
    return snug_type_elements(out) == snug_type_elements(given);
}

static snug_value read_field(step_graph *step, int32_t field, const char *name, const snug_type *given,
                             const snug_type *wanted, const char *reader)
{
    graph *graph = &step->graph;
    snug_type shaped;
    if (!graph->public.status && !type_is_valid(given))
        graph->public.fail(&graph->public, SNUG_BAD_INPUT,
                           "\"%s\" would be %s, but a tensor may have at most %" PRId64 " elements", name,
                           describe_type(given).text, MAX_ELEMENTS);
    if (!graph->public.status && !match_shape(given, wanted, &shaped))
        graph->public.fail(&graph->public, SNUG_BAD_INPUT, "\"%s\" is %s in a batch of the data, but %s needs %s", name,
                           describe_type(given).text, reader, describe_type(wanted).text);
    if (graph->public.status)
        return SNUG_NO_VALUE;
    if (!step->fields[field]) {
        step->needs[field].type = *given;
        step->needs[field].type.dtype = wanted->dtype;
        step->fields[field] = graph_new_value(graph, SNUG_VALUE_INPUT, &step->needs[field].type);
        if (!step->fields[field])
            return SNUG_NO_VALUE;
        graph_value(graph, step->fields[field])->field = field;
        graph_value(graph, step->fields[field])->info.name = name;
    }
    return emit_reshape(graph, emit_cast(graph, step->fields[field], wanted->dtype), &shaped);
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
            matched = state_is_in_weights_file(state) && pattern_matches(pattern, state->spec.name);
            if (state->spec.role == SNUG_STATE_WEIGHT)
                name_list_add(&names, "%s", state->spec.name);
        }
        if (!matched)
            return MANIFEST_FAIL(
                &step->request->config->manifest, place,
                "\"%s\" matches no weight; a pattern covers a whole name, as \"head.*\" does. The weights are: %s",
                pattern, names.text);
    }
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
    TABLE(snug_model, model->instance)->build(&model->instance->host, &graph->public, inputs);
    const snug_attr *path = snug_attr_get(model->instance->host.options, "path");
    if (graph->public.status && path->type == SNUG_ATTR_STRING)
        annotate(graph->pool.context, graph->public.status, "%s", (const char *)path->data);
    TRY(instance_blame(model->instance, graph_tidy(graph)));
    if (model->adapter) {
        graph->owner = model->adapter;
        TABLE(snug_adapter, model->adapter)->adapt(&model->adapter->host, &graph->public);
        TRY(instance_blame(model->adapter, graph_tidy(graph)));
        graph->owner = model->instance;
    }
    model->declared = true;

    TRY(check_patterns(step, request->config->settings.freeze, "freeze"));
    for (int32_t i = 0; i < request->config->groups.count - 1; i++)
        TRY(check_patterns(step, request->config->groups.items[i].patterns,
                           format_short("optimizer.groups[%d].params", i).text));
    for (int32_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->public.op->traits & SNUG_OP_MIXES_SAMPLES)
            step->unsplittable = "the model has batch norm in training mode, or another operator that mixes samples";
    return SNUG_OK;
}

static snug_tensor as_offered(const graph *graph, snug_value id, bool widen)
{
    snug_tensor tensor = row_major(graph_type(graph, id));
    tensor.data =
        graph_value(graph, id)->info.kind == SNUG_VALUE_CONSTANT ? (void *)graph_value(graph, id)->data : NULL;
    if (widen && snug_dtype_is_float(tensor.type.dtype) && tensor.type.dtype != SNUG_F32) {
        tensor.type.dtype = SNUG_F32;
        tensor.data = NULL;
    }
    return tensor;
}

/* Asks as lowering would: with the node's own types, and then with float32 in place of 16 bits. */
static snug_status try_claim(const graph *graph, instance *kernels, snug_node *node, pool *scratch)
{
    offer offer;
    TRY(offer_init(&offer, scratch, scratch, node));
    for (int32_t widen = 0; widen < 2 && !node->claimed; widen++) {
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

/* Marks the nodes that the first `count` kernel plugins take, so that a later one does not fuse them away. */
static snug_status claim_nodes(const graph *graph, const instance_list *kernels, int32_t count)
{
    snug_status status = SNUG_OK;
    for (int32_t i = 0; i < graph->nodes.count && !status; i++) {
        snug_node *node = &graph->nodes.items[i]->public;
        pool scratch = {.context = graph->pool.context};
        node->claimed = 0;
        for (int32_t k = 0; k < count && !node->op->view && !status; k++)
            status = try_claim(graph, kernels->items[k], node, &scratch);
        pool_release(&scratch);
    }
    return status;
}

/* Runs the plugins' passes in turn until none of them replaces anything. */
static snug_status rewrite(graph *graph, const instance_list *plugins, bool kernels)
{
    int32_t idle = 0;
    for (int32_t turn = 0; idle < plugins->count && turn < MAX_REWRITE_ROUNDS * plugins->count; turn++) {
        instance *plugin = plugins->items[turn % plugins->count];
        void (*pass)(snug_host *, snug_graph *) =
            kernels ? TABLE(snug_kernels, plugin)->fuse : TABLE(snug_rewrite, plugin)->run;
        const int32_t before = graph->replacements;
        if (pass) {
            TRY(kernels ? claim_nodes(graph, plugins, turn % plugins->count) : SNUG_OK);
            pass(&plugin->host, &graph->public);
            TRY(instance_blame(plugin, graph_tidy(graph)));
        }
        idle = graph->replacements == before ? idle + 1 : 0;
    }
    return SNUG_OK;
}

static snug_value find_output(const graph *graph, const char *name)
{
    for (int32_t i = 0; i < graph->roots.count; i++)
        if (!graph->roots.items[i]->state && (!name || strcmp(graph->roots.items[i]->name, name) == 0))
            return graph->roots.items[i]->value;
    return SNUG_NO_VALUE;
}

static snug_status choose_output(step_graph *step, snug_value *out_output)
{
    const config *config = step->request->config;
    suggestion meant = {.given = config->loss_output ? config->loss_output : "logits"};
    for (int32_t i = 0; i < step->graph.roots.count; i++) {
        const root *root = step->graph.roots.items[i];
        if (!root->state)
            suggestion_consider(&meant, root->name, strlen(root->name));
    }
    *out_output = find_output(&step->graph, !config->loss_output && meant.valid.count == 1 ? NULL : meant.given);
    if (*out_output)
        return SNUG_OK;
    return MANIFEST_FAIL(&config->manifest, "loss.output", "the model has no output \"%s\"; %s", meant.given,
                         suggestion_text(&meant));
}

static snug_status emit_plugin_loss(step_graph *step, snug_loss_terms *terms)
{
    const step_request *request = step->request;
    instance *loss = request->config->loss;
    const snug_loss *table = TABLE(snug_loss, loss);
    const char *name = request->config->loss_target;
    graph *graph = &step->graph;
    snug_value output = SNUG_NO_VALUE;
    TRY(choose_output(step, &output));

    int32_t field = 0;
    while (field < target_field(request->model) && strcmp(request->model->info.inputs[field].name, name) != 0)
        field++;
    const snug_type *offered = request->signature->fields[field].dtype ? &request->signature->fields[field] : NULL;
    if (!offered && !request->any_target)
        return FAIL(graph->pool.context, SNUG_BAD_INPUT,
                    "the loss's target \"%s\" is missing; loss.target gives it another name", name);
    snug_type wanted = {0};
    table->target_type(&loss->host, &graph->public, output, offered, &wanted);
    if (!graph->public.status && (!type_is_valid(&wanted) || wanted.rank == 0 || wanted.shape[0] == 0))
        graph->public.fail(&graph->public, SNUG_BAD_INPUT, "the model's output has no batch axis");
    const snug_value target = read_field(step, field, name, offered ? offered : &wanted, &wanted, "the loss");
    if (!graph->public.status)
        table->emit(&loss->host, &graph->public, output, target, terms);
    if (!(table->flags & SNUG_LOSS_INDEPENDENT))
        step->unsplittable = "the loss mixes samples";
    return instance_blame(loss, graph->public.status);
}

static snug_status add_loss(step_graph *step)
{
    static const snug_type scalar = {.dtype = SNUG_F32};
    graph *graph = &step->graph;
    graph_append(graph, SNUG_PHASE_FORWARD, "loss");
    snug_loss_terms terms = {.size = sizeof terms};
    const snug_value own =
        manifest_get(&step->request->config->manifest, "loss") ? SNUG_NO_VALUE : find_output(graph, "loss");
    if (own && snug_type_elements(graph_type(graph, own)) == 1) {
        int64_t samples = 1;
        for (int32_t i = 0; i < MAX_FIELDS; i++)
            samples = step->fields[i] ? step->needs[i].type.shape[0] : samples;
        terms.count = emit_float(graph, (float)samples);
        terms.sum = EMIT(graph, "mul", emit_reshape(graph, emit_cast(graph, own, SNUG_F32), &scalar), terms.count);
        step->unsplittable = "the model computes its own loss";
        if (step->request->survey && step->request->model->ranks->sizes[SNUG_GROUP_DATA] > 1)
            log_message(
                graph->pool.context, SNUG_LOG_WARNING,
                "the model's own loss is averaged over the ranks by their samples, which is one device's result "
                "only if every sample has as many valid targets; the key \"loss\" counts the targets instead");
    } else {
        TRY(emit_plugin_loss(step, &terms));
    }
    TRY(graph->public.status);
    if (!types_equal(graph_type(graph, terms.sum), &scalar) || !types_equal(graph_type(graph, terms.count), &scalar) ||
        (terms.correct && !types_equal(graph_type(graph, terms.correct), &scalar)))
        return instance_blame(step->request->config->loss,
                              FAIL(graph->pool.context, SNUG_FAILED, "its terms must be float32 scalars"));

    graph_drop_results(graph);
    const int64_t mode = step->request->signature->mode;
    step->count = add_result(step, RESULT_COUNT, terms.count);
    if (mode != MODE_COUNT)
        step->loss_sum = add_result(step, RESULT_LOSS_SUM, terms.sum);
    if (mode == MODE_EVALUATE && terms.correct)
        add_result(step, RESULT_CORRECT, terms.correct);
    return graph_tidy(graph);
}

/* The field whose every element reaches this value unchanged, or NOT_A_FIELD. */
static int32_t source_field(const graph *graph, snug_value id)
{
    for (const snug_node *node; (node = graph_value(graph, id)->info.producer); id = node->inputs.items[0]) {
        const bool passes = node->op->view || (snug_node_is(node, "cast") && graph_type(graph, id)->dtype != SNUG_BOOL);
        if (!passes ||
            snug_type_elements(graph_type(graph, id)) < snug_type_elements(graph_type(graph, node->inputs.items[0])))
            return NOT_A_FIELD;
    }
    return graph_value(graph, id)->field;
}

static bool range_allows(const snug_range *range, int64_t index)
{
    return index == range->exempt || (index >= range->low && index < range->high);
}

static void narrow_range(snug_range *range, snug_range other)
{
    if (range->low < range->high) {
        const int64_t low = LARGER(range->low, other.low);
        const int64_t exempt = range_allows(range, other.exempt) && other.exempt < low ? other.exempt
                               : range_allows(&other, range->exempt)                   ? range->exempt
                                                                                       : low;
        other = (snug_range){low, SMALLER(range->high, other.high), exempt};
    }
    *range = other;
}

static void find_ranges(step_graph *step)
{
    graph *graph = &step->graph;
    for (int32_t i = 0; i < graph->nodes.count; i++) {
        const snug_node *node = &graph->nodes.items[i]->public;
        for (int32_t k = 0; node->op->index_range && k < node->inputs.count; k++) {
            snug_range range = {0};
            const int32_t field = node->op->index_range(&graph->public, node, k, &range)
                                      ? source_field(graph, node->inputs.items[k])
                                      : NOT_A_FIELD;
            if (field != NOT_A_FIELD)
                narrow_range(&step->needs[field].range, range);
        }
    }
}

static snug_status add_forward(step_graph *step, bool probe)
{
    config *config = step->request->config;
    TRY(add_model(step));
    if (!probe) {
        TRY(rewrite(&step->graph, &config->rewrites, false));
        TRY(autocast(&step->graph, config->precision));
    }
    find_ranges(step);
    if (step->request->signature->mode != MODE_PREDICT)
        TRY(add_loss(step));
    find_ranges(step);
    return SNUG_OK;
}

snug_status step_graph_build(step_graph *step, const step_request *request, bool probe)
{
    config *config = request->config;
    graph *graph = &step->graph;
    const int64_t mode = request->signature->mode;
    *step = (step_graph){.request = request};
    TRY(graph_init(graph, config->pool.context, &config->operators));
    graph->folder = config->folder;
    graph->model = request->model;
    graph->owner = request->model->instance;
    graph->policy_states = request->policy_states;
    graph->freeze = config->settings.freeze;
    if (mode < MODE_EVALUATE)
        graph->public.mode =
            SNUG_MODE_TRAINING | (config->settings.freeze_batch_norm ? SNUG_MODE_FREEZE_BATCH_NORM : 0);

    if (mode != MODE_UPDATE)
        TRY(add_forward(step, probe));
    if (probe)
        return SNUG_OK;
    if (mode != MODE_STEP && mode != MODE_ACCUMULATE)
        graph_drop_assignments(graph);
    graph->divided = mode == MODE_UPDATE;
    if (ranks_are_many(request->model->ranks) && mode != MODE_UPDATE && mode != MODE_COUNT && !request->survey)
        TRY(divide_graph(step));
    if (mode < MODE_EVALUATE && mode != MODE_COUNT)
        TRY(add_training(step));
    TRY(graph_tidy(graph));
    return request->survey ? SNUG_OK : rewrite(graph, &config->kernels, true);
}
