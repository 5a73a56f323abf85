#include "tangle.h"

#include "common/emit.h"
#include "support/harness.h"

#include <snug/model.h>
#include <stdio.h>

enum { WIDTH = 16, LAYERS = 24, MATRICES = 6 };

static void describe(snug_host *host, snug_model_info *out_info)
{
    (void)host;
    static const snug_model_input input = {.name = "x", .type = {SNUG_F32, 2, {SNUG_FREE_AXIS, WIDTH}}};
    out_info->input_count = 1;
    out_info->inputs = &input;
}

static snug_value declare(snug_graph *graph, int32_t role, const char *kind, int64_t number, int32_t rank)
{
    char name[32];
    snprintf(name, sizeof name, "%s%d", kind, (int)number);
    const snug_state_spec spec = {
        .size = sizeof spec, .role = role, .name = name, .type = {SNUG_F32, rank, {WIDTH, rank > 1 ? WIDTH : 0}}};
    return graph->state(graph, &spec);
}

static snug_value normalise(snug_graph *graph, snug_value x, int32_t layer)
{
    batch_norm_state state;
    state.scale = declare(graph, SNUG_STATE_WEIGHT, "scale", layer, 1);
    state.bias = declare(graph, SNUG_STATE_WEIGHT, "bias", layer, 1);
    state.mean = declare(graph, SNUG_STATE_BUFFER, "mean", layer, 1);
    state.variance = declare(graph, SNUG_STATE_BUFFER, "variance", layer, 1);
    return emit_batch_norm(graph, x, state, 1e-5, 0.1);
}

static snug_value swap_halves(snug_graph *graph, snug_value x, snug_value other)
{
    const snug_value second = emit_narrow(graph, x, 1, WIDTH / 2, WIDTH / 2);
    const snug_value first = emit_narrow(graph, other, 1, 0, WIDTH / 2);
    return graph->add(graph, "concat", SNUG_VALUES(second, first), SNUG_ATTRS(SNUG_INT("axis", 1)));
}

static snug_value add_layer(snug_graph *graph, uint64_t *random, const snug_value *values, int32_t layer)
{
    static const char *const activations[] = {"relu", "tanh", "gelu", "sigmoid"};
    const snug_value x = values[layer], earlier = values[test_random_below(random, layer + 1)];
    switch (layer == 0 ? 0 : test_random_below(random, 10)) {
    case 0:
    case 1:
    case 2:
        return emit_binary(graph, "matmul", x,
                           declare(graph, SNUG_STATE_WEIGHT, "w", layer ? test_random_below(random, MATRICES) : 0, 2));
    case 3: return emit_dropout(graph, x, 0.25, layer, 0);
    case 4: return normalise(graph, x, layer);
    case 5: return emit_binary(graph, "add", x, earlier);
    case 6: return emit_binary(graph, "mul", x, emit_unary(graph, "tanh", earlier));
    case 7: return swap_halves(graph, x, earlier);
    default: return emit_unary(graph, activations[test_random_below(random, 4)], x);
    }
}

static void build(snug_host *host, snug_graph *graph, const snug_value *inputs)
{
    uint64_t random = (uint64_t)snug_attr_int(host->options, "seed");
    snug_value values[LAYERS + 1] = {inputs[0]};
    for (int32_t layer = 0; layer < LAYERS; layer++) {
        char name[128];
        snprintf(name, sizeof name, "%s%d", snug_attr_string(host->options, "prefix"), layer);
        graph->set_name(graph, name);
        values[layer + 1] = add_layer(graph, &random, values, layer);
    }
    graph->output(graph, "logits",
                  emit_binary(graph, "matmul", values[LAYERS], declare(graph, SNUG_STATE_WEIGHT, "head", 0, 2)));
}

static snug_status initialize(snug_host *host, const snug_state_chunk *chunk)
{
    (void)host;
    for (int64_t i = 0; i < chunk->count; i++) {
        uint64_t random = (uint64_t)(chunk->first + i) * 256 + (uint8_t)chunk->name[1];
        ((float *)chunk->data)[i] = 0.4F * test_random_float(&random) + (chunk->type.rank == 1 ? 1.0F : 0.0F);
    }
    return SNUG_OK;
}

static const snug_option options[] = {
    SNUG_OPTION("seed", INT, "0", .help = "chooses the graph"),
    SNUG_OPTION("prefix", STRING, "\"layer\"", .help = "starts each node's name"),
    {0},
};
static const snug_model model = {sizeof model, describe, build, .initialize = initialize};
static const snug_entry entry = {.size = sizeof entry,
                                 .kind = "model",
                                 .name = "tangle",
                                 .summary = "for tests",
                                 .options = options,
                                 .table = &model};
static const snug_entry *const entries[] = {&entry, NULL};
const snug_plugin tangle_plugin = {sizeof tangle_plugin, SNUG_ABI_VERSION, entries};
