/* BERT and GPT-2, with the constants of the published models. */
#include "model/shared/transformer.h"
#include "zoo.h"

#include <inttypes.h>
#include <math.h>

static snug_status check(snug_host *host, const zoo_config *config)
{
    if (config->width % config->heads == 0)
        return SNUG_OK;
    return host->fail(host, SNUG_BAD_INPUT,
                      "a width of %" PRId64 " cannot be shared among %" PRId64 " heads: set `heads` to a divisor of it",
                      config->width, config->heads);
}

static int32_t describe_gpt2(const zoo_config *config, snug_model_input *out_inputs)
{
    return describe_decoder(config->num_classes, config->seq, out_inputs);
}

static int32_t describe_bert(const zoo_config *config, snug_model_input *out_inputs)
{
    return describe_tokens(TOKEN_TYPE_IDS + 1, config->seq, out_inputs);
}

/* The table of positions has the published model's rows, or `seq` if that is more. */
static transformer sized(const zoo_config *config, int64_t published_positions)
{
    const int64_t head_width = config->width / config->heads;
    return (transformer){
        .vocabulary = config->vocabulary,
        .width = config->width,
        .layers = config->layers,
        .heads = config->heads,
        .inner_width = 4 * config->width,
        .positions = config->seq > published_positions ? config->seq : published_positions,
        .more_positions = ", or raise model.seq",
        .classes = config->num_classes,
        .deviation = 0.02,
        .embedding_dropout = config->dropout,
        .attention_dropout = config->dropout,
        .residual_dropout = config->dropout,
        .head_dropout = config->dropout,
        .attention_scale = 1 / sqrt((double)head_width),
    };
}

static snug_value bert(module root, const zoo_config *config, const snug_value *inputs)
{
    transformer model = sized(config, 512);
    model.token_types = 2;
    model.padding_token = 0;
    model.activation = GELU;
    model.epsilon = 1e-12;
    return build_bert(root, &model, inputs, 0);
}

static snug_value gpt2(module root, const zoo_config *config, const snug_value *inputs)
{
    transformer model = sized(config, 1024);
    model.padding_token = NO_TOKEN;
    model.tied = true;
    model.activation = GELU_TANH;
    model.epsilon = 1e-5;
    return build_gpt2(root, &model, inputs);
}

#define OPTIONS "seq, layers, width, heads, vocabulary, dropout"
#define BASE_SIZE .seq = 128, .layers = 12, .width = 768, .heads = 12, .dropout = 0.1

const zoo_model zoo_bert = {
    "bert", OPTIONS, {BASE_SIZE, .vocabulary = 30522, .num_classes = 2}, check, describe_bert, bert,
};
const zoo_model zoo_gpt2 = {"gpt2", OPTIONS, {BASE_SIZE, .vocabulary = 50257}, check, describe_gpt2, gpt2};
