/* The adapter plugin `lora`, with PEFT's names, layouts and first values. */
#include "lora.h"

#include "common/text.h"

#include <inttypes.h>
#include <math.h>

enum { HIGHEST_RANK = 1 << 16 };

static const snug_option options[] = {
    PEFT_OPTIONS,
    SNUG_OPTION("r", INT, NULL, .help = "the rank; by default 8", .min = 1, .max = HIGHEST_RANK),
    SNUG_OPTION("lora_alpha", FLOAT, NULL, .help = "the scale is this divided by r; by default 8", .min = 0,
                .max = 1e9),
    SNUG_OPTION("lora_dropout", FLOAT, NULL, .help = "the rate on the adapter's input; by default 0", .min = 0,
                .max = 1),
    SNUG_OPTION("use_rslora", BOOL, NULL, .help = "divide by the square root of r instead"),
    SNUG_OPTION("use_dora", BOOL, NULL, .help = "also train the length of each output's weights"),
    {0},
};

static snug_status create(snug_host *host)
{
    json_file *config =
        peft_create(host, sizeof(lora), "LORA", "r|lora_alpha|lora_dropout|use_rslora|use_dora|init_lora_weights");
    if (!config || config->status)
        return config ? config->status : SNUG_OUT_OF_MEMORY;
    lora *self = host->self;
    json_t *root = config->root;
    const char *start = json_string_value(json_object_get(root, "init_lora_weights"));
    if (start && !snug_is_one_of(start, "gaussian|eva|orthogonal"))
        json_refuse(config, "init_lora_weights",
                    "is \"%s\", which changes the base; have PEFT convert it to a plain LoRA", start);
    json_object_del(root, "init_lora_weights");
    self->rank = json_read_count(config, root, "r", 8, 1, HIGHEST_RANK);
    const double alpha = json_read_real(config, root, "lora_alpha", 8, 0, 1e9);
    const bool stabilized = json_read_flag(config, root, "use_rslora", false);
    self->scale = alpha / (stabilized ? sqrt((double)self->rank) : (double)self->rank);
    self->dropout = json_read_real(config, root, "lora_dropout", 0, 0, 1);
    self->dora = json_read_flag(config, root, "use_dora", false);
    self->magnitudes = json_object();
    /* Other readers of the folder have no defaults for these, and take a whole alpha as an integer. */
    json_went_well(
        config, self->magnitudes && !json_object_set_new(root, "use_rslora", json_boolean(stabilized)) &&
                    !json_object_set_new(root, "r", json_integer(self->rank)) &&
                    !json_object_set_new(root, "lora_alpha",
                                         alpha == floor(alpha) ? json_integer((json_int_t)alpha) : json_real(alpha)));
    return config->status;
}

static void destroy(snug_host *host)
{
    if (host->self)
        json_decref(((lora *)host->self)->magnitudes);
    peft_destroy(host);
}

/* From the upper half, as models count theirs from 0. */
static int64_t dropout_stream(const layer *at)
{
    uint32_t hash = 0x811C9DC5U;
    for (const char *letter = at->module; *letter; letter++)
        hash = (hash ^ (uint8_t)*letter) * 0x01000193U;
    return hash | 0x80000000U;
}

static snug_value times_transpose(snug_graph *graph, snug_value x, snug_value weight)
{
    return graph->add(graph, "matmul", SNUG_VALUES(x, weight), SNUG_ATTRS(SNUG_FLAG("transpose_b", true)));
}

/* A has the layer's window, and B one of a single element, in the layer's groups. */
static void declare_factors(snug_host *host, snug_graph *graph, const layer *at, low_rank *out)
{
    const int64_t rank = ((const lora *)host->self)->rank;
    snug_type a = {SNUG_F32, 2, {rank, at->in}}, b = {SNUG_F32, 2, {at->out, rank, 1, 1, 1}};
    if (at->kind == EMBEDDING) {
        out->a = peft_weight(host, graph, at, "lora_embedding_A", a, CONSTANT(0));
        out->b = peft_weight(host, graph, at, "lora_embedding_B", b, NORMAL(1));
        return;
    }
    if (at->kind == CONVOLUTION) {
        const snug_type *weight = snug_type_of(graph, at->weight);
        const int64_t groups = snug_attr_int(at->node->attrs, "groups");
        if (groups > 1 && rank % groups)
            graph->fail(graph, SNUG_BAD_INPUT,
                        "r must be a multiple of the %" PRId64 " groups of \"%s\"; or name that in exclude_modules",
                        groups, at->module);
        a.rank = b.rank = weight->rank;
        memcpy(a.shape + 2, weight->shape + 2, (size_t)(weight->rank - 2) * sizeof *a.shape);
        b.shape[1] = groups > 1 ? rank / groups : rank;
    }
    const int64_t fan_in = snug_type_elements(&a) / rank;
    out->a = peft_weight(host, graph, at, "lora_A.weight", a, UNIFORM(1 / sqrt((double)fan_in)));
    out->b = peft_weight(host, graph, at, "lora_B.weight", b, CONSTANT(0));
}

static snug_value project_down(snug_graph *graph, const layer *at, snug_value x, snug_value a)
{
    const snug_attrs own = at->node->attrs;
    if (at->kind == EMBEDDING)
        return graph->add(graph, "gather", SNUG_VALUES(emit_swap_axes(graph, a, 0, 1), x), own);
    if (at->kind == LINEAR)
        return times_transpose(graph, x, a);
    return graph->add(graph, "conv", SNUG_VALUES(x, a),
                      SNUG_ATTRS(*snug_attr_get(own, "strides"), *snug_attr_get(own, "dilations"),
                                 *snug_attr_get(own, "pads"), SNUG_INT("groups", 1)));
}

static snug_value project_up(snug_graph *graph, const layer *at, snug_value x, snug_value b)
{
    if (at->kind != CONVOLUTION)
        return times_transpose(graph, x, b);
    const int64_t ones[] = {1, 1, 1}, zeros[6] = {0};
    const int32_t axes = snug_type_of(graph, at->weight)->rank - 2;
    return graph->add(graph, "conv", SNUG_VALUES(x, b),
                      SNUG_ATTRS(SNUG_INTS("strides", ones, axes), SNUG_INTS("dilations", ones, axes),
                                 SNUG_INTS("pads", zeros, 2 * axes), *snug_attr_get(at->node->attrs, "groups")));
}

/* The scale goes on the narrow tensor, where it costs least. */
static void adapt_layer(snug_host *host, snug_graph *graph, const layer *at)
{
    const lora *self = host->self;
    low_rank added = {.x = layer_input(at)};
    declare_factors(host, graph, at, &added);
    graph->set_name(graph, name_within(graph, at->module, "lora_A"));
    if (at->kind != EMBEDDING && !at->recurrent)
        added.x = emit_dropout(graph, added.x, self->dropout, dropout_stream(at), 0);
    snug_value narrow = project_down(graph, at, added.x, added.a);
    if (self->scale != 1)
        narrow = emit_with_scalar(graph, "mul", narrow, self->scale);
    graph->set_name(graph, name_within(graph, at->module, "lora_B"));
    added.update = project_up(graph, at, narrow, added.b);
    const snug_value update = self->dora ? dora_update(host, graph, at, &added) : added.update;
    graph->set_name(graph, at->module);
    graph->replace(graph, at->last->output, emit_binary(graph, "add", at->last->output, update));
}

static void adapt(snug_host *host, snug_graph *graph)
{
    peft_adapt(host, graph, adapt_layer);
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk, const snug_base *base)
{
    const lora *self = host->self;
    const json_t *source = json_object_get(self->magnitudes, chunk->name);
    return source ? dora_initialize(host, source, chunk, base)
                  : initializer_fill(host, &self->common.initializers, chunk);
}

static const snug_adapter table = {sizeof table, peft_keep, adapt, initialize, peft_configuration, lora_merge};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "adapter",
    .name = "lora",
    .summary = "low-rank updates of linear layers, convolutions and embeddings: LoRA, rsLoRA and DoRA",
    .options = options,
    .table = &table,
    .create = create,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
