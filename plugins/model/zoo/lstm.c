/* torch.nn.LSTM over tokens or feature vectors, with a linear head. */
#include "zoo.h"

#include "common/recurrence.h"

#include <math.h>

#define DEFAULT_INPUTS 28
#define DEFAULT_CLASSES 10

static snug_status check(snug_host *host, const zoo_config *config)
{
    if (config->vocabulary && config->inputs)
        return host->fail(host, SNUG_BAD_INPUT,
                          "lstm reads either tokens or feature vectors: give `vocabulary` or `inputs`, not both");
    return SNUG_OK;
}

static int32_t describe(const zoo_config *config, snug_model_input *out_inputs)
{
    if (config->vocabulary) {
        out_inputs[0] = token_input("input_ids", config->seq, false);
        out_inputs[1] = token_input("attention_mask", config->seq, true);
        return 2;
    }
    const int64_t features = config->inputs ? config->inputs : DEFAULT_INPUTS;
    out_inputs[0] = (snug_model_input){"x", FLOATS(SNUG_FREE_AXIS, SNUG_FREE_AXIS, features), {0, config->seq}, 0};
    return 1;
}

static snug_value layer_parameter(module lstm, const char *name, int layer, snug_type type, int64_t width)
{
    return parameter(lstm, child((module){0}, "%s_l%d", name, layer).path, type, UNIFORM(1 / sqrt((double)width)));
}

/* From [samples, length, features] to [samples, length, width], and the last of those states. */
static snug_value recur(module lstm, int layer, snug_value x, int64_t width, snug_value *out_last)
{
    const int64_t features = length_of(lstm, x, 2);
    const snug_value weight_ih = layer_parameter(lstm, "weight_ih", layer, FLOATS(4 * width, features), width);
    const snug_value weight_hh = layer_parameter(lstm, "weight_hh", layer, FLOATS(4 * width, width), width);
    const snug_value bias_ih = layer_parameter(lstm, "bias_ih", layer, FLOATS(4 * width), width);
    const snug_value bias_hh = layer_parameter(lstm, "bias_hh", layer, FLOATS(4 * width), width);

    snug_graph *graph = inside(child(lstm, "%d", layer));
    recurrent_layer cells = {.input_weight = weight_ih,
                             .input_bias = emit_binary(graph, "add", bias_ih, bias_hh),
                             .inputs = {[RECUR_WEIGHT] = weight_hh},
                             .attrs = SNUG_ATTRS(SNUG_STRING("cell", "lstm"))};
    cells.inputs[RECUR_X] = emit_swap_axes(graph, x, 0, 1);
    const snug_value states = emit_recurrent_layer(graph, &cells);
    *out_last = cells.inputs[RECUR_HIDDEN];
    return emit_swap_axes(graph, states, 0, 1);
}

static snug_value build(module root, const zoo_config *config, const snug_value *inputs)
{
    const module lstm = child(root, "lstm"), fc = head(root, "fc");
    const snug_value mask = config->vocabulary ? inputs[1] : SNUG_NO_VALUE;
    require_same_tokens(root, inputs[0], mask);
    snug_value x = inputs[0], last = SNUG_NO_VALUE;
    if (config->vocabulary) {
        const module at = child(root, "embedding");
        x = embed(at, parameter(at, "weight", FLOATS(config->vocabulary, config->width), NORMAL(1)), x, -1);
    }
    for (int i = 0; i < config->layers; i++)
        x = recur(lstm, i, i ? dropout(child(lstm, "%d.dropout", i), x, config->dropout) : x, config->width, &last);
    if (config->vocabulary && !config->num_classes)
        return linear(fc, x, config->vocabulary);
    return linear(fc, mask ? last_token(fc, x, mask) : last,
                  config->num_classes ? config->num_classes : DEFAULT_CLASSES);
}

const zoo_model zoo_lstm = {
    .name = "lstm",
    .options = "seq, layers, width, inputs, vocabulary, dropout",
    .defaults = {.seq = 28, .layers = 1, .width = 128},
    .check = check,
    .describe = describe,
    .build = build,
};
