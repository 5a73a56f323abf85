/* The model plugin `zoo`: well-known networks, built from options alone. */
#include "model/shared/transformer.h"
#include "zoo.h"

#include "common/weights_fit.h"
#include "sizes.h"

#include <inttypes.h>
#include <stdio.h>

enum { MAX_SIZE = 1 << 24 };

typedef struct zoo {
    const zoo_model *model;
    zoo_config config;
    snug_model_input inputs[ZOO_MAX_INPUTS];
    int32_t input_count;
    initializer_table initializers;
    char architecture[200];
} zoo;

static const zoo_model *const models[] = {&zoo_lenet, &zoo_mlp,  &zoo_resnet18, &zoo_resnet50, &zoo_cifar_resnet,
                                          &zoo_bert,  &zoo_gpt2, &zoo_lstm,     &zoo_gcn};

static const snug_option options[] = {
    SNUG_OPTION("name", STRING, NULL, .help = "which model", .flags = SNUG_OPTION_REQUIRED,
                .choices = "lenet|mlp|resnet18|resnet50|cifar_resnet|bert|gpt2|lstm|gcn"),
    SNUG_OPTION("num_classes", INT, NULL,
                .help = "outputs of the head, by default as the data needs; makes a language model a classifier",
                .min = 1, .max = MAX_SIZE),
    SNUG_OPTION("depth", INT, NULL, .help = "mlp: hidden layers; cifar_resnet: layers, 6n+2", .min = 0, .max = 20000),
    SNUG_OPTION("width", INT, NULL, .help = "mlp, bert, gpt2, lstm, gcn: hidden features", .min = 1, .max = 1 << 20),
    SNUG_OPTION("inputs", INT, NULL, .help = "mlp, lstm, gcn: input features, by default the data's", .min = 1,
                .max = MAX_SIZE),
    SNUG_OPTION("seq", INT, NULL, .help = "bert, gpt2, lstm: the typical sequence length", .min = 1, .max = 1 << 20),
    SNUG_OPTION("layers", INT, NULL, .help = "bert, gpt2, lstm, gcn: layers", .min = 1, .max = 2000),
    SNUG_OPTION("heads", INT, NULL, .help = "bert, gpt2: attention heads", .min = 1, .max = 1 << 20),
    SNUG_OPTION("vocabulary", INT, NULL, .help = "bert, gpt2, lstm: distinct tokens", .min = 1, .max = 1 << 24),
    SNUG_OPTION("dropout", FLOAT, NULL, .help = "bert, gpt2, lstm, gcn: the dropout rate", .min = 0, .max = 1),
    IGNORE_WEIGHTS_OPTION,
    {0},
};

static bool list_holds(const char *list, const char *name)
{
    for (const char *item = list; *item; item += strspn(item, ", ")) {
        const size_t length = strcspn(item, ",");
        if (length == strlen(name) && strncmp(item, name, length) == 0)
            return true;
        item += length;
    }
    return false;
}

static snug_status refuse_foreign_options(snug_host *host, const zoo_model *model)
{
    for (int32_t i = 0; i < host->options.count; i++) {
        const snug_attr *option = &host->options.items[i];
        if (option->type && !list_holds("name, num_classes, ignore_weights", option->name) &&
            !list_holds(model->options, option->name))
            return host->fail(host, SNUG_BAD_INPUT, "%s has no option \"%s\"; it has num_classes%s%s", model->name,
                              option->name, *model->options ? ", " : " alone", model->options);
    }
    return SNUG_OK;
}

static int64_t count_or(snug_attrs given, const char *name, int64_t fallback)
{
    return snug_attr_get(given, name)->type ? snug_attr_int(given, name) : fallback;
}

static zoo_config read_config(snug_attrs given, const zoo_config *defaults)
{
    return (zoo_config){
        .num_classes = count_or(given, "num_classes", defaults->num_classes),
        .depth = count_or(given, "depth", defaults->depth),
        .width = count_or(given, "width", defaults->width),
        .inputs = count_or(given, "inputs", defaults->inputs),
        .seq = count_or(given, "seq", defaults->seq),
        .layers = count_or(given, "layers", defaults->layers),
        .heads = count_or(given, "heads", defaults->heads),
        .vocabulary = count_or(given, "vocabulary", defaults->vocabulary),
        .dropout = snug_attr_get(given, "dropout")->type ? snug_attr_float(given, "dropout") : defaults->dropout,
    };
}

static snug_status create(snug_host *host)
{
    const char *name = snug_attr_string(host->options, "name");
    const zoo_model *model = NULL;
    for (size_t i = 0; i < sizeof models / sizeof *models; i++)
        if (strcmp(models[i]->name, name) == 0)
            model = models[i];
    if (!model)
        return host->fail(host, SNUG_BAD_INPUT, "the zoo has no model \"%s\"", name);

    const zoo_config config = read_config(host->options, &model->defaults);
    snug_status status = refuse_foreign_options(host, model);
    if (!status && model->check)
        status = model->check(host, &config);
    if (status)
        return status;

    zoo *self = host->self = host->allocate(host, sizeof *self);
    if (!self)
        return SNUG_OUT_OF_MEMORY;
    self->model = model;
    self->config = config;
    /* The weights' shapes show the other options. */
    snprintf(self->architecture, sizeof self->architecture,
             "{\"name\": \"%s\", \"depth\": %" PRId64 ", \"layers\": %" PRId64 ", \"heads\": %" PRId64
             ", \"dropout\": %.15g}",
             name, config.depth, config.layers, config.heads, config.dropout);
    self->input_count = model->describe(&config, self->inputs);
    return SNUG_OK;
}

static bool is_open(const snug_host *host, const char *option)
{
    const zoo *self = host->self;
    const bool reads_features = list_holds(self->model->options, "inputs") && !self->config.vocabulary;
    return !snug_attr_get(host->options, option)->type && (strcmp(option, "inputs") != 0 || reads_features);
}

static void set_sizes(snug_host *host, const snug_data_context *context, const snug_data_info *data,
                      snug_model_sizes *sizes)
{
    zoo *self = host->self;
    if (data)
        sizes_from_data(context, data, self->inputs, sizes);
    self->config = read_config(host->options, &self->model->defaults);
    if (is_open(host, "inputs") && sizes->features > 0 && sizes->features <= MAX_SIZE)
        self->config.inputs = sizes->features;
    if (is_open(host, "num_classes") && sizes->outputs > 0 && sizes->outputs <= MAX_SIZE)
        self->config.num_classes = sizes->outputs;
    *sizes = (snug_model_sizes){self->config.inputs, self->config.num_classes};
    self->model->describe(&self->config, self->inputs);
}

static void describe(snug_host *host, snug_model_info *out_info)
{
    const zoo *self = host->self;
    out_info->input_count = self->input_count;
    out_info->inputs = self->inputs;
    if (out_info->size > offsetof(snug_model_info, set_sizes))
        out_info->set_sizes = is_open(host, "inputs") || is_open(host, "num_classes") ? set_sizes : NULL;
    if (out_info->size > offsetof(snug_model_info, architecture))
        out_info->architecture = self->architecture;
    if (self->model == &zoo_gpt2 && !self->config.num_classes)
        describe_language_model(out_info);
}

static void build(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    zoo *self = host->self;
    network net = {.host = host, .initializers = &self->initializers};
    const snug_value logits = self->model->build((module){.graph = graph, .net = &net}, &self->config, inputs);
    graph->output(graph, "logits", logits);
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    const zoo *self = host->self;
    return initializer_fill(host, &self->initializers, chunk);
}

static snug_status check_weights(snug_host *host, const snug_weights_listing *listing)
{
    const zoo *self = host->self;
    const snug_status status = check_weights_fit(host, listing);
    return status || !self->config.heads || !listing->tensor_count
               ? status
               : check_published_config(host, self->model, &self->config, listing->tensors->path);
}

static const snug_model table = {sizeof table, describe, build, initialize, .check_weights = check_weights};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "model",
    .name = "zoo",
    .summary = "well-known networks, with the parameter names of torchvision and Hugging Face",
    .options = options,
    .table = &table,
    .create = create,
};

SNUG_PLUGIN(&entry)
