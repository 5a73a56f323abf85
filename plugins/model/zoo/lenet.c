/* LeNet for 28 by 28 grey images. */
#include "zoo.h"

#include <math.h>

static int32_t describe(const zoo_config *config, snug_model_input *out_inputs)
{
    (void)config;
    out_inputs[0] = (snug_model_input){.name = "x", .type = FLOATS(SNUG_FREE_AXIS, 1, 28, 28)};
    return 1;
}

static snug_value stage(module root, int number, snug_value x, int64_t channels, int64_t kernel)
{
    const module conv = child(root, "conv%d", number);
    const int64_t in_channels = length_of(root, x, 1);
    const initializer rule = UNIFORM(1 / sqrt((double)(in_channels * kernel * kernel)));
    const snug_value weight = parameter(conv, "weight", FLOATS(channels, in_channels, kernel, kernel), rule);
    x = convolve(conv, x, weight, parameter(conv, "bias", FLOATS(channels), rule), 1, 0);
    x = relu(child(root, "relu%d", number), x);
    return pool(child(root, "pool%d", number), "avg_pool", x, (const int64_t[]){2, 2}, 2, 0);
}

static snug_value build(module root, const zoo_config *config, const snug_value *inputs)
{
    snug_value x = stage(root, 1, inputs[0], 20, 3);
    x = flatten(child(root, "flatten"), stage(root, 2, x, 50, 5));
    x = relu(child(root, "relu3"), linear(child(root, "fc1"), x, 128));
    return linear(head(root, "fc2"), x, config->num_classes);
}

const zoo_model zoo_lenet = {"lenet", "", {.num_classes = 10}, NULL, describe, build};
