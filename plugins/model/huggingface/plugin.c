/* The model plugin `huggingface`: a folder as save_pretrained or the hub gives it. */
#include "common/weights_fit.h"
#include "export/export.h"
#include "weights.h"

typedef struct folder {
    architecture described;
    snug_dtype stored;
    weight_files files;
    bool host_loads_weights;
    initializer_table initializers;
} folder;

static const snug_option options[] = {
    SNUG_OPTION("path", STRING, NULL, .help = "the folder, with its config.json and safetensors",
                .flags = SNUG_OPTION_REQUIRED | SNUG_OPTION_PATH),
    SNUG_OPTION("num_labels", INT, NULL, .help = "classes of the head; makes a language model a classifier", .min = 1,
                .max = MOST_FEATURES),
    SNUG_OPTION("pooling", STRING, NULL, .help = "makes an encoder give each text's embedding, in the place of logits",
                .choices = "mean|cls"),
    SNUG_OPTION("seq", INT, NULL, .help = "the length of synthetic data; by default 128, or all that the model takes",
                .min = 1, .max = 1 << 20),
    IGNORE_WEIGHTS_OPTION,
    {0},
};

static snug_status create(snug_host *host)
{
    enum { USUAL_LENGTH = 128 };
    folder *self = host->self = host->allocate(host, sizeof *self);
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    const char *path = snug_attr_string(host->options, "path");
    const int64_t asked = snug_attr_int(host->options, "seq");
    self->described.pooling = snug_attr_string(host->options, "pooling");
    if (self->described.pooling && snug_attr_int(host->options, "num_labels"))
        return host->fail(host, SNUG_BAD_INPUT, "\"pooling\" gives embeddings and \"num_labels\" classes; drop one");
    SNUG_TRY(check_folder(host, path));
    const snug_status status = read_architecture(host, path, snug_attr_int(host->options, "num_labels"),
                                                 asked ? asked : USUAL_LENGTH, &self->described, &self->stored);
    if (status)
        return status;
    const int64_t usable = self->described.max_length;
    for (int32_t i = 0; !asked && usable > 0 && usable < USUAL_LENGTH && i < self->described.input_count; i++)
        self->described.inputs[i].typical[self->described.inputs[i].type.rank - 1] = usable;
    return find_weight_files(host, path, &self->files);
}

static void describe(snug_host *host, snug_model_info *out_info)
{
    folder *self = host->self;
    out_info->input_count = self->described.input_count;
    out_info->inputs = self->described.inputs;
    self->host_loads_weights = out_info->size > offsetof(snug_model_info, stored_dtype);
    if (!self->host_loads_weights)
        return;
    out_info->weight_files = self->files.paths;
    out_info->missing_weights = self->files.advice;
    out_info->stored_dtype = self->stored;
    if (out_info->size <= offsetof(snug_model_info, short_length))
        return;
    out_info->folder = snug_attr_string(host->options, "path");
    out_info->max_length = self->described.max_length;
    out_info->transformers_class = self->described.class_name;
    out_info->architecture = self->described.text;
    out_info->short_length = self->described.short_length;
    if (!self->described.model.classes && !self->described.pooling)
        describe_language_model(out_info);
    /* Short samples in a long row would get the positions of a long one. */
    out_info->takes_packed_samples &= !out_info->short_length;
}

static void build(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    folder *self = host->self;
    if (!self->host_loads_weights)
        graph->fail(graph, SNUG_BAD_INPUT, "this libsnug is too old to load the folder's weights; update it");
    network net = {.host = host, .initializers = &self->initializers};
    const module root = {.graph = graph, .net = &net};
    if (self->described.pooling)
        graph->output(graph, "embeddings", build_embedder(root, &self->described, inputs));
    else
        graph->output(graph, "logits", self->described.family->build(root, &self->described, inputs));
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    const folder *self = host->self;
    return initializer_fill(host, &self->initializers, chunk);
}

static snug_status export_to(snug_host *host, const snug_export_request *request, const snug_export_source *source)
{
    return export_model(host, &((const folder *)host->self)->described, request, source);
}

static const snug_model table = {sizeof table, describe, build, initialize, export_to, check_weights_fit};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "model",
    .name = "huggingface",
    .summary = "a Hugging Face folder: Llama and its relatives, GPT-2, BERT and its relatives, or ViT",
    .options = options,
    .table = &table,
    .create = create,
};

SNUG_PLUGIN(&entry)
