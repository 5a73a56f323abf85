/* Residual networks (He et al. 2016), laid out and initialised as torchvision does. */
#include "zoo.h"

#include <inttypes.h>
#include <math.h>

static snug_value conv(module at, snug_value x, int64_t channels, int64_t kernel, int64_t stride)
{
    const snug_value weight = parameter(at, "weight", FLOATS(channels, length_of(at, x, 1), kernel, kernel),
                                        NORMAL(sqrt(2.0 / (double)(channels * kernel * kernel))));
    return convolve(at, x, weight, SNUG_NO_VALUE, stride, kernel / 2);
}

static snug_value conv_norm(module parent, int number, snug_value x, int64_t channels, int64_t kernel, int64_t stride)
{
    return batch_norm(child(parent, "bn%d", number),
                      conv(child(parent, "conv%d", number), x, channels, kernel, stride));
}

static snug_value join_shortcut(module block, snug_value x, snug_value branch, int64_t stride)
{
    const int64_t channels = length_of(block, branch, 1);
    if (stride != 1 || channels != length_of(block, x, 1))
        x = batch_norm(child(block, "downsample.1"), conv(child(block, "downsample.0"), x, channels, 1, stride));
    return relu(block, emit_binary(inside(child(block, "add")), "add", branch, x));
}

typedef snug_value block_fn(module block, snug_value x, int64_t width, int64_t stride);

static snug_value basic_block(module block, snug_value x, int64_t width, int64_t stride)
{
    const snug_value y = relu(child(block, "relu1"), conv_norm(block, 1, x, width, 3, stride));
    return join_shortcut(block, x, conv_norm(block, 2, y, width, 3, 1), stride);
}

static snug_value bottleneck(module block, snug_value x, int64_t width, int64_t stride)
{
    snug_value y = relu(child(block, "relu1"), conv_norm(block, 1, x, width, 1, 1));
    y = relu(child(block, "relu2"), conv_norm(block, 2, y, width, 3, stride));
    return join_shortcut(block, x, conv_norm(block, 3, y, 4 * width, 1, 1), stride);
}

/* All that follows the stem. `blocks` has a count for each stage, and ends with 0. */
static snug_value classify(module root, snug_value x, block_fn *block, const int64_t *blocks, int64_t classes)
{
    int64_t width = length_of(root, x, 1);
    for (int stage = 0; blocks[stage]; stage++, width *= 2)
        for (int i = 0; i < blocks[stage]; i++)
            x = block(child(root, "layer%d.%d", stage + 1, i), x, width, stage > 0 && i == 0 ? 2 : 1);
    const int64_t whole_image[] = {length_of(root, x, 2), length_of(root, x, 3)};
    x = pool(child(root, "avgpool"), "avg_pool", x, whole_image, 1, 0);
    return linear(head(root, "fc"), flatten(child(root, "flatten"), x), classes);
}

static snug_value imagenet_stem(module root, snug_value x)
{
    x = relu(child(root, "relu"), conv_norm(root, 1, x, 64, 7, 2));
    return pool(child(root, "maxpool"), "max_pool", x, (const int64_t[]){3, 3}, 2, 1);
}

static snug_value build_resnet18(module root, const zoo_config *config, const snug_value *inputs)
{
    const int64_t blocks[] = {2, 2, 2, 2, 0};
    return classify(root, imagenet_stem(root, inputs[0]), basic_block, blocks, config->num_classes);
}

static snug_value build_resnet50(module root, const zoo_config *config, const snug_value *inputs)
{
    const int64_t blocks[] = {3, 4, 6, 3, 0};
    return classify(root, imagenet_stem(root, inputs[0]), bottleneck, blocks, config->num_classes);
}

static snug_value build_cifar(module root, const zoo_config *config, const snug_value *inputs)
{
    const int64_t n = (config->depth - 2) / 6, blocks[] = {n, n, n, 0};
    const snug_value x = relu(child(root, "relu"), conv_norm(root, 1, inputs[0], 16, 3, 1));
    return classify(root, x, basic_block, blocks, config->num_classes);
}

static snug_status check_cifar(snug_host *host, const zoo_config *config)
{
    if (config->depth >= 8 && config->depth % 6 == 2)
        return SNUG_OK;
    const int64_t below = config->depth < 8 ? 8 : config->depth - (config->depth - 2) % 6;
    return host->fail(host, SNUG_BAD_INPUT,
                      "cifar_resnet's depth must be 6n+2, such as %" PRId64 " or %" PRId64 ", not %" PRId64, below,
                      below + 6, config->depth);
}

static snug_model_input image_input(int64_t side)
{
    return (snug_model_input){"x", FLOATS(SNUG_FREE_AXIS, 3, SNUG_FREE_AXIS, SNUG_FREE_AXIS), {0, 0, side, side}, 0};
}

static int32_t describe_imagenet(const zoo_config *config, snug_model_input *out_inputs)
{
    (void)config;
    out_inputs[0] = image_input(224);
    return 1;
}

static int32_t describe_cifar(const zoo_config *config, snug_model_input *out_inputs)
{
    (void)config;
    out_inputs[0] = image_input(32);
    return 1;
}

const zoo_model zoo_resnet18 = {"resnet18", "", {.num_classes = 1000}, NULL, describe_imagenet, build_resnet18};
const zoo_model zoo_resnet50 = {"resnet50", "", {.num_classes = 1000}, NULL, describe_imagenet, build_resnet50};
const zoo_model zoo_cifar_resnet = {
    "cifar_resnet", "depth", {.num_classes = 10, .depth = 20}, check_cifar, describe_cifar, build_cifar,
};
