/* A stack of linear layers with ReLU between them. */
#include "zoo.h"

static int32_t describe(const zoo_config *config, snug_model_input *out_inputs)
{
    out_inputs[0] = (snug_model_input){.name = "x", .type = FLOATS(SNUG_FREE_AXIS, config->inputs)};
    return 1;
}

static snug_value build(module root, const zoo_config *config, const snug_value *inputs)
{
    snug_value x = inputs[0];
    for (int i = 0; i < config->depth; i++) {
        const module layer = child(root, "layers.%d", i);
        x = relu(child(layer, "relu"), linear(layer, x, config->width));
    }
    return linear(head(root, "fc"), x, config->num_classes);
}

const zoo_model zoo_mlp = {
    "mlp", "depth, width, inputs", {.num_classes = 10, .depth = 2, .width = 256, .inputs = 784}, NULL, describe, build,
};
