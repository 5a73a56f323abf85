/* torch.nn.LSTM over tokens or feature vectors, unrolled, with a linear head. */
#include "zoo.h"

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

/* Returns the first of `count` equal parts. */
static snug_value split_evenly(module at, snug_value x, int32_t axis, int64_t count)
{
    int64_t *sizes = at.graph->allocate(at.graph, count * (int64_t)sizeof *sizes);
    if (!sizes)
        return SNUG_NO_VALUE;
    for (int64_t i = 0; i < count; i++)
        sizes[i] = length_of(at, x, axis) / count;
    return at.graph->add(at.graph, "split", SNUG_VALUES(x),
                         SNUG_ATTRS(SNUG_INT("axis", axis), SNUG_INTS("sizes", sizes, (int32_t)count)));
}

typedef struct cell_state {
    snug_value hidden, cell;
} cell_state;

static cell_state advance(module at, snug_value gates, snug_value cell)
{
    snug_graph *graph = at.graph;
    const snug_value first = split_evenly(at, gates, 1, 4);
    if (graph->status)
        return (cell_state){0};
    const snug_value input = emit_unary(graph, "sigmoid", first), forget = emit_unary(graph, "sigmoid", first + 1);
    const snug_value fresh = emit_unary(graph, "tanh", first + 2), output = emit_unary(graph, "sigmoid", first + 3);
    const snug_value kept = emit_binary(graph, "mul", forget, cell);
    cell = emit_binary(graph, "add", kept, emit_binary(graph, "mul", input, fresh));
    return (cell_state){emit_binary(graph, "mul", output, emit_unary(graph, "tanh", cell)), cell};
}

static snug_value layer_parameter(module lstm, const char *name, int layer, snug_type type, int64_t width)
{
    return parameter(lstm, child((module){0}, "%s_l%d", name, layer).path, type, UNIFORM(1 / sqrt((double)width)));
}

/* From [samples, length, features] to [samples, length, width]. */
static snug_value recur(module lstm, int layer, snug_value x, int64_t width)
{
    const int64_t samples = length_of(lstm, x, 0), length = length_of(lstm, x, 1), features = length_of(lstm, x, 2);
    const snug_value weight_ih = layer_parameter(lstm, "weight_ih", layer, FLOATS(4 * width, features), width);
    const snug_value weight_hh = layer_parameter(lstm, "weight_hh", layer, FLOATS(4 * width, width), width);
    const snug_value bias_ih = layer_parameter(lstm, "bias_ih", layer, FLOATS(4 * width), width);
    const snug_value bias_hh = layer_parameter(lstm, "bias_hh", layer, FLOATS(4 * width), width);

    /* One product serves the inputs of all steps. Time goes first, so that each step's rows lie together. */
    const module at = child(lstm, "%d", layer);
    snug_graph *graph = inside(at);
    x = emit_reshape(graph, emit_swap_axes(graph, x, 0, 1), AXES(length * samples, features));
    const snug_value bias = emit_binary(graph, "add", bias_ih, bias_hh);
    const snug_value driven = split_evenly(at, project(at, x, weight_ih, bias), 0, length);

    snug_value *hidden = graph->allocate(graph, length * (int64_t)sizeof *hidden);
    const snug_value zeros = emit_filled(graph, &FLOATS(samples, width), 0);
    cell_state state = {zeros, zeros};
    for (int step = 0; step < length && !graph->status; step++) {
        const snug_value fed_back = project(child(at, "step.%d", step), state.hidden, weight_hh, SNUG_NO_VALUE);
        state = advance(at, emit_binary(graph, "add", driven + step, fed_back), state.cell);
        hidden[step] = state.hidden;
    }
    if (graph->status)
        return SNUG_NO_VALUE;
    x = graph->add(inside(at), "concat", (snug_values){hidden, (int32_t)length}, SNUG_ATTRS(SNUG_INT("axis", 0)));
    return emit_swap_axes(graph, emit_reshape(graph, x, AXES(length, samples, width)), 0, 1);
}

static snug_value build(module root, const zoo_config *config, const snug_value *inputs)
{
    const module lstm = child(root, "lstm"), fc = head(root, "fc");
    const snug_value mask = config->vocabulary ? inputs[1] : SNUG_NO_VALUE;
    require_same_tokens(root, inputs[0], mask);
    snug_value x = inputs[0];
    if (config->vocabulary) {
        const module at = child(root, "embedding");
        x = embed(at, parameter(at, "weight", FLOATS(config->vocabulary, config->width), NORMAL(1)), x, -1);
    }
    for (int i = 0; i < config->layers; i++)
        x = recur(lstm, i, i ? dropout(child(lstm, "%d.dropout", i), x, config->dropout) : x, config->width);
    if (config->vocabulary && !config->num_classes)
        return linear(fc, x, config->vocabulary);
    return linear(fc, last_token(fc, x, mask), config->num_classes ? config->num_classes : DEFAULT_CLASSES);
}

const zoo_model zoo_lstm = {
    .name = "lstm",
    .options = "seq, layers, width, inputs, vocabulary, dropout",
    .defaults = {.seq = 28, .layers = 1, .width = 128},
    .check = check,
    .describe = describe,
    .build = build,
};
