/* The adapter plugin `ia3` (Liu et al. 2022): a factor for each of a layer's outputs or, in a feed-forward module, for
 * each of its inputs. */
#include "adapter/shared/peft.h"
#include "common/util.h"

typedef struct ia3 {
    peft common;
    selector feedforward;
    json_t *given;         /* what that borrows */
    json_t *scaled_inputs; /* a list of those modules */
} ia3;

static const snug_option options[] = {
    PEFT_OPTIONS,
    SNUG_OPTION("feedforward_modules", STRINGS, NULL, .help = "those of the targets whose input is scaled"),
    {0},
};

static snug_status create(snug_host *host)
{
    json_file *config = peft_create(host, sizeof(ia3), "IA3", "feedforward_modules|init_ia3_weights");
    if (!config || config->status)
        return config ? config->status : SNUG_OUT_OF_MEMORY;
    ia3 *self = host->self;
    self->given = json_incref(json_object_get(config->root, "feedforward_modules"));
    selector_read(config, "feedforward_modules", &self->feedforward);
    /* PEFT wants them among the targets, which are written by their whole names. */
    self->scaled_inputs = json_array();
    json_went_well(config, !json_object_set(config->root, "feedforward_modules", self->scaled_inputs));
    return config->status;
}

static void destroy(snug_host *host)
{
    ia3 *self = host->self;
    if (self) {
        selector_close(&self->feedforward);
        json_decref(self->given);
        json_decref(self->scaled_inputs);
    }
    peft_destroy(host);
}

static bool is_feedforward(snug_graph *graph, const ia3 *self, const char *module)
{
    if (!selector_takes(&self->feedforward, module))
        return false;
    for (size_t i = 0; i < json_array_size(self->scaled_inputs); i++)
        if (strcmp(json_string_value(json_array_get(self->scaled_inputs, i)), module) == 0)
            return true;
    if (json_array_append_new(self->scaled_inputs, json_string(module)))
        graph->fail(graph, SNUG_OUT_OF_MEMORY, "out of memory while adapting %s", module);
    return true;
}

static void adapt_layer(snug_host *host, snug_graph *graph, const layer *at)
{
    if (at->kind == EMBEDDING)
        graph->fail(graph, SNUG_BAD_INPUT, "target_modules: \"%s\" is an embedding, which only lora adapts",
                    at->module);
    const bool scales_input = is_feedforward(graph, host->self, at->module);
    const snug_type spread = per_channel(graph, at, scales_input ? at->in : at->out);
    const snug_type matrix = {SNUG_F32, 2, {scales_input ? 1 : at->out, scales_input ? at->in : 1}};
    snug_value factors = peft_weight(host, graph, at, "ia3_l", at->kind == LINEAR ? matrix : spread, CONSTANT(1));
    graph->set_name(graph, at->module);
    factors = emit_reshape(graph, factors, spread.shape, spread.rank);
    if (scales_input)
        graph->replace(graph, at->node->output,
                       layer_apply(graph, at, emit_binary(graph, "mul", layer_input(at), factors), true));
    else
        graph->replace(graph, at->last->output, emit_binary(graph, "mul", at->last->output, factors));
}

static void adapt(snug_host *host, snug_graph *graph)
{
    const ia3 *self = host->self;
    peft_adapt(host, graph, adapt_layer);
    if (snug_attr_get(host->options, "feedforward_modules")->count > 0 && json_array_size(self->scaled_inputs) == 0)
        graph->fail(graph, SNUG_BAD_INPUT, "feedforward_modules picks none of the target_modules; name them there too");
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk, const snug_base *base)
{
    (void)base;
    return initializer_fill(host, &((const peft *)host->self)->initializers, chunk);
}

/* The input channel that an element of the weight multiplies. */
static int64_t input_of(const adapted_layer *at, int64_t element)
{
    if (at->transposed)
        return element / at->out;
    const int64_t per_group = at->in / at->groups, group = element / at->inner / (at->out / at->groups);
    return group * per_group + element % at->inner / (at->inner / per_group);
}

static snug_status merge(snug_host *host, const snug_state_chunk *chunk, const char *module, const snug_base *base)
{
    const ia3 *self = host->self;
    adapted_layer at;
    TRY(peft_find_layer(host, chunk->name, module, &at));
    const bool scales_input = at.module && selector_takes(&self->feedforward, at.module);
    if (!at.module || (scales_input && at.is_bias))
        return SNUG_OK;
    float *factors = NULL, *values = chunk->data;
    const snug_status status = peft_read_weight(host, base, &at, "ia3_l", scales_input ? at.in : at.out, &factors);
    for (int64_t i = 0, element = chunk->first; i < chunk->count && !status; i++, element++) {
        const int64_t output = at.is_bias || at.transposed ? element % at.out : element / at.inner;
        values[i] *= factors[scales_input ? input_of(&at, element) : output];
    }
    host->release(host, factors);
    return status;
}

static const snug_adapter table = {sizeof table, peft_keep, adapt, initialize, peft_configuration, merge};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "adapter",
    .name = "ia3",
    .summary = "a factor for each output, or each input, of linear layers and convolutions",
    .options = options,
    .table = &table,
    .create = create,
    .destroy = destroy,
};

SNUG_PLUGIN(&entry)
