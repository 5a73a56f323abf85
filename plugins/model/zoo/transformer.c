/* BERT and GPT-2, with the constants of the published models. */
#include "model/shared/transformer.h"
#include "common/json_file.h"
#include "zoo.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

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

#define ADVICE "Correct the model's options, or load the folder with {\"use\": \"huggingface\"}"

static void compare_config(json_file *file, const zoo_model *model, const zoo_config *config)
{
    const bool is_gpt2 = model == &zoo_gpt2;
    const char *key = is_gpt2 ? "n_head" : "num_attention_heads";
    const int64_t heads = json_read_count(file, file->root, key, config->heads, 1, INT32_MAX);
    if (heads != config->heads)
        json_refuse(file, key, "is %" PRId64 ", and model.heads is %" PRId64 ". " ADVICE, heads, config->heads);

    /* What the zoo does not let a manifest change, with the values that mean the same. */
    json_auto_t *fixed = is_gpt2 ? json_pack("{s[ss]s[f]s[b]s[b]}", "activation_function", "gelu_new",
                                             "gelu_pytorch_tanh", "layer_norm_epsilon", 1e-5, "scale_attn_weights",
                                             true, "scale_attn_by_inverse_layer_idx", false)
                                 : json_pack("{s[s]s[f]s[s]s[b]}", "hidden_act", "gelu", "layer_norm_eps", 1e-12,
                                             "position_embedding_type", "absolute", "is_decoder", false);
    json_t *allowed;
    json_went_well(file, fixed);
    json_object_foreach (fixed, key, allowed) {
        const json_t *given = json_member(file->root, key);
        if (given && !json_equal(given, json_array_get(allowed, 0)) && !json_equal(given, json_array_get(allowed, 1)))
            json_refuse(file, key, "is not as in the zoo's %s. " ADVICE, model->name);
    }
}

snug_status check_published_config(snug_host *host, const zoo_model *model, const zoo_config *config,
                                   const char *weights)
{
    const char *slash = strrchr(weights, '/');
    char folder[4096];
    snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash - weights) : 1, slash ? weights : ".");
    json_file file;
    const snug_status opened = json_file_open(host, folder, "config.json", &file);
    if (!opened)
        compare_config(&file, model, config);
    json_decref(file.root);
    return !opened || opened == SNUG_OUT_OF_MEMORY || opened == SNUG_CANCELLED ? file.status : SNUG_OK;
}
