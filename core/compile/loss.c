#include "compile/loss.h"

#include "compile/fields.h"

static snug_value find_output(const graph *graph, const char *name, int32_t skipped)
{
    FOR_EACH (root, graph->roots)
        if (!root->state && (!name || strcmp(root->name, name) == 0) && skipped-- == 0)
            return root->value;
    return SNUG_NO_VALUE;
}

static snug_value choose_output(step_graph *step, const char *name, bool of_reference)
{
    graph *graph = &step->graph;
    suggestion meant = {.given = name ? name : "logits"};
    FOR_EACH (root, graph->roots)
        if (!root->state)
            suggestion_consider(&meant, root->name);
    const bool is_alone = meant.valid.count == 1 + step->has_reference;
    const snug_value output = find_output(graph, !name && is_alone ? NULL : meant.given, of_reference);
    if (!output)
        GRAPH_FAIL(graph, SNUG_BAD_INPUT, "the model has no output \"%s\"; %s", meant.given, suggestion_text(&meant));
    return output;
}

static snug_status emit_plugin_loss(step_graph *step, snug_loss_terms *terms)
{
    const step_request *request = step->request;
    instance *loss = request->config->loss;
    const snug_loss *table = TABLE(snug_loss, loss);
    const char *name =
        table->flags & SNUG_LOSS_OF_EMBEDDINGS ? request->model->info.inputs[0].name : request->config->loss_target;
    graph *graph = &step->graph;
    const snug_value output = choose_output(step, request->config->loss_output, false);
    terms->reference = step->has_reference ? choose_output(step, request->config->loss_output, true) : SNUG_NO_VALUE;
    TRY(manifest_annotate(&request->config->manifest, graph->public.status, "loss.output"));

    int32_t field = 0;
    while (field < target_field(request->model) && strcmp(request->model->info.inputs[field].name, name) != 0)
        field++;
    const snug_type *offered = request->signature->fields[field].dtype ? &request->signature->fields[field] : NULL;
    REFUSE_IF(!offered && !request->any_target, graph->pool.context,
              "the loss's target \"%s\" is missing; loss.target gives it another name", name);
    const settings *settings = &request->config->settings;
    REFUSE_IF((table->flags & SNUG_LOSS_OF_EMBEDDINGS) && least_limit(settings->batch, settings->micro_batch) == 1 &&
                  graph_type(graph, output)->shape[1] == 2,
              graph->pool.context,
              "a pair that is alone has nothing to be told from; raise train.batch and train.micro_batch, or give each "
              "pair a negative");
    snug_type wanted = {0};
    table->target_type(&loss->host, &graph->public, output, offered, &wanted);
    if (!graph->public.status && (!type_is_valid(&wanted) || wanted.rank == 0 || wanted.shape[0] == 0))
        GRAPH_FAIL(graph, SNUG_BAD_INPUT, "the model's output has no batch axis");
    const snug_value target = read_field(step, field, name, offered ? offered : &wanted, &wanted, "the loss");
    if (!graph->public.status)
        table->emit(&loss->host, &graph->public, output, target, terms);
    if (!(table->flags & SNUG_LOSS_INDEPENDENT))
        step->unsplittable = step->mixing = "the loss mixes samples";
    return instance_blame(loss, graph->public.status);
}

/* The sum of an output times its given gradient has that gradient. It counts once, however the batch is split. */
static snug_status emit_linear_loss(step_graph *step, snug_loss_terms *terms)
{
    static const int64_t axes[SNUG_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    const signature *signature = step->request->signature;
    const int32_t field = target_field(step->request->model);
    graph *graph = &step->graph;
    const snug_value output = emit_cast(graph, choose_output(step, signature->output.text, false), SNUG_F32);
    const snug_type type = *graph_type(graph, output);
    const snug_value given = read_field(step, field, "gradient", &signature->fields[field], &type, "the output");
    terms->sum = emit(graph, "sum", SNUG_VALUES(EMIT(graph, "mul", output, given)),
                      SNUG_ATTRS(SNUG_INTS("axes", axes, type.rank)));
    terms->count = emit_float(graph, 1);
    return SNUG_OK;
}

snug_status survey_samples(step_graph *step)
{
    const config *config = step->request->config;
    graph *graph = &step->graph;
    const bool is_replaced = manifest_get(&config->manifest, "loss") || step->request->signature->output.text[0];
    const snug_value own = is_replaced ? SNUG_NO_VALUE : find_output(graph, "loss", 0);
    snug_sample_survey survey = {.size = sizeof survey};
    if (own && snug_type_elements(graph_type(graph, own)) == 1 && step->request->signature->mode != MODE_PREDICT)
        survey.loss = own;
    FOR_EACH (root, graph->roots)
        survey.unsplittable = root->state ? "the model updates its buffers as it runs" : survey.unsplittable;
    config->standard->follow_samples(&graph->public, &survey);
    step->mixing = survey.mixing;
    step->unsplittable = survey.mixing ? survey.mixing : survey.unsplittable;
    if (survey.loss) {
        step->loss_sum = add_result(step, RESULT_LOSS_SUM, survey.sum);
        step->count = add_result(step, RESULT_COUNT, survey.count);
    }
    return graph_prune(graph);
}

/* The wanted outputs become the last results, and the only ones unless ranks divide the model. */
static snug_status select_outputs(step_graph *step)
{
    const signature *asked = step->request->signature;
    graph *graph = &step->graph;
    graph_drop_roots(graph, true);
    const ranks *ranks = graph->model->ranks;
    int32_t dropped = ranks->sizes[SNUG_GROUP_ALL] > ranks->sizes[SNUG_GROUP_DATA] ? 0 : graph->roots.count;
    for (const snug_array *wanted = asked->wanted; wanted < asked->wanted + asked->wanted_count; wanted++) {
        const char *name = wanted->name ? wanted->name : graph->roots.count ? graph->roots.items[0]->name : "";
        add_result(step, name, choose_output(step, name, false));
    }
    KEEP_IF(root, graph->roots, dropped-- <= 0);
    return graph_prune(graph);
}

snug_status add_loss(step_graph *step)
{
    if (step->request->signature->mode == MODE_PREDICT)
        return step->request->signature->wanted_count ? select_outputs(step) : SNUG_OK;
    graph *graph = &step->graph;
    graph_append(graph, SNUG_PHASE_FORWARD, "loss");
    snug_loss_terms terms = {.size = sizeof terms, .record = *step->request->model->holdout_record};
    if (step->loss_sum)
        terms = (snug_loss_terms){sizeof terms, step->loss_sum->value, .count = step->count->value};
    else
        TRY((step->request->signature->output.text[0] ? emit_linear_loss : emit_plugin_loss)(step, &terms));
    TRY(graph->public.status);
    if (!types_equal(graph_type(graph, terms.sum), &float_scalar) ||
        !types_equal(graph_type(graph, terms.count), &float_scalar) ||
        (terms.correct && !types_equal(graph_type(graph, terms.correct), &float_scalar)))
        return instance_blame(step->request->config->loss,
                              FAIL(graph->pool.context, SNUG_FAILED, "its terms must be float32 scalars"));

    graph_drop_roots(graph, false);
    const int64_t mode = step->request->signature->mode;
    step->count = add_result(step, RESULT_COUNT, terms.count);
    step->loss_sum = mode == MODE_COUNT ? NULL : add_result(step, RESULT_LOSS_SUM, terms.sum);
    if (mode == MODE_EVALUATE && terms.correct)
        add_result(step, RESULT_CORRECT, terms.correct);
    if (mode == MODE_EVALUATE && terms.observed && TABLE(snug_loss, step->request->config->loss)->tally)
        add_result(step, RESULT_OBSERVED, terms.observed);
    return graph_prune(graph);
}
