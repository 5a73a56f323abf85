/* The model plugin `onnx`. docs/onnx.md describes it. */
#include "export/export.h"

#include "common/weights_fit.h"

#include <inttypes.h>

static void check_input(onnx_model *model, const onnx_input *input)
{
    const char *name = input->name->text;
    if (!input->element)
        model_fail(model, "input %s is not a tensor", name);
    else if (!dtype_of_element(input->element))
        model_fail(model, "input %s has ONNX's element type %d, which Snug lacks", name, input->element);
    else if (input->rank < 0)
        model_fail(model, "input %s has no shape. Declare its axes, by name where they vary", name);
    else if (input->rank + model->batch.whole_examples > SNUG_MAX_RANK)
        model_fail(model, "input %s leaves no axis for the samples within the limit of %d", name, SNUG_MAX_RANK);
    for (int32_t axis = 0; axis < input->rank; axis++)
        if (input->shape[axis] > ONNX_MAX_LENGTH)
            model_fail(model, "axis %d of input %s is longer than the limit of %d", axis, name, ONNX_MAX_LENGTH);
}

/* Inputs that disagree on their first axis, as a graph network's nodes and edges do, cannot have the batch there. */
static batch_form find_batch_form(onnx_model *model)
{
    int64_t first = 0;
    bool agree = true;
    for (int32_t i = 0; i < model->graph.inputs.count; i++) {
        const onnx_input *input = &model->declared_inputs[i];
        if (input->name->tensor || input->rank < 0)
            continue;
        agree = agree && input->rank > 0 && (!first || input->shape[0] == first);
        first = input->shape[0];
    }
    if (!agree || snug_attr_int(model->host->options, "whole_examples"))
        return (batch_form){.group = 1, .whole_examples = true};
    return (batch_form){.group = first > 0 ? first : 0};
}

void choose_inputs(onnx_model *model)
{
    snug_host *host = model->host;
    const int32_t added = (model->batch = find_batch_form(model)).whole_examples;
    for (int32_t i = 0; i < model->graph.inputs.count && !model->status; i++) {
        const onnx_input *declared = &model->declared_inputs[i];
        if (declared->name->tensor)
            continue;
        check_input(model, declared);
        if (model->status)
            return;
        snug_model_input input = {.name = declared->name->text, .optional = !declared->name->uses};
        input.type = (snug_type){.dtype = dtype_of_element(declared->element), .rank = declared->rank + added};
        memcpy(input.type.shape + added, declared->shape, (size_t)declared->rank * sizeof(int64_t));
        input.type.shape[0] = SNUG_FREE_AXIS;
        int32_t count = model->input_names.count;
        MODEL_APPEND(model, model->inputs, count, input);
        MODEL_APPEND(model, model->input_names.at, model->input_names.count, declared->name);
    }
    if (added)
        host->log(host, SNUG_LOG_NOTE,
                  "%s: its inputs share no batch axis, so each sample is a whole set of inputs, and the data and the "
                  "outputs have one more axis in front",
                  model->path);
    else if (model->batch.group > 1)
        host->log(host, SNUG_LOG_NOTE,
                  "%s was exported at a fixed batch size of %" PRId64 ", so it runs on groups of that size side by "
                  "side, and pads a short one. A symbolic batch axis avoids this",
                  model->path, model->batch.group);
}

static snug_status create(snug_host *host)
{
    onnx_model *model = host->self = host->allocate(host, sizeof *model);
    if (!model)
        return SNUG_OUT_OF_MEMORY;
    model->host = model->memory.host = host;
    model->path = snug_attr_string(host->options, "path");
    model->status = host->open_file(host, model->path, &model->file, &model->file_bytes);

    void (*const stages[])(onnx_model *) = {
        decode_model, drop_preparation,   digest_model, read_signature,   repair_export,
        check_model,  sort_outputs,       mark_uses,    find_ties,        choose_inputs,
        choose_state, note_first_release, find_mode,    find_label_shift, prepare_self_test,
    };
    for (size_t i = 0; i < sizeof stages / sizeof *stages && !model->status; i++)
        stages[i](model);
    return model->status;
}

static void destroy(snug_host *host)
{
    onnx_model *model = host->self;
    if (!model)
        return;
    if (model->file)
        host->close_file(host, model->file);
    if (model->external_file)
        host->close_file(host, model->external_file);
    arena_release(&model->memory);
    host->release(host, model);
}

static void describe(snug_host *host, snug_model_info *out_info)
{
    const onnx_model *model = host->self;
    out_info->input_count = model->input_names.count;
    out_info->inputs = model->inputs;
    if (out_info->size > offsetof(snug_model_info, architecture))
        out_info->architecture = model->architecture;
    if (out_info->size <= offsetof(snug_model_info, shifts_labels))
        return;
    out_info->self_test = model->self_test.size ? &model->self_test : NULL;
    out_info->shifts_labels = model->shifts_labels;
}

static void build(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    build_model(host->self, graph, inputs);
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    onnx_model *model = host->self;
    model->status = SNUG_OK; /* a read that failed may be tried again */
    const symbol *name = model_lookup(model, 0, chunk->name);
    if (!name || !name->tensor)
        return model_fail(model, "it has no tensor named %s", chunk->name);
    return read_tensor(model, name->tensor, chunk->first, chunk->count, chunk->data);
}

static snug_status export_to(snug_host *host, const snug_export_request *request, const snug_export_source *source)
{
    return export_model(host->self, request, source);
}

static const snug_option options[] = {
    SNUG_OPTION("path", STRING, NULL, .help = "the .onnx file", .flags = SNUG_OPTION_REQUIRED | SNUG_OPTION_PATH),
    SNUG_OPTION("whole_examples", BOOL, "false",
                .help = "the model's inputs have no batch axis, so the data has one more axis in front"),
    SNUG_OPTION("roles", STRING, NULL,
                .help = "for names or patterns that the file leaves in doubt: whether they train",
                .flags = SNUG_OPTION_MAP, .choices = "parameter|buffer"),
    SNUG_OPTION("self_test", STRING, "\"first\"", .choices = "first|skip|only",
                .help = "whether to compare the model with PyTorch's results that snug_export.py stored"),
    IGNORE_WEIGHTS_OPTION,
    {0},
};

static const snug_model table = {sizeof table, describe, build, initialize, export_to, check_weights};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "model",
    .name = "onnx",
    .summary = "a model in an ONNX file, such as PyTorch exports",
    .options = options,
    .table = &table,
    .create = create,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
