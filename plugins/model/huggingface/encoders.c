/* The families of encoders, as classifiers and without a head. */
#include "family.h"

static void read_bert(json_file *config, int64_t typical_length, architecture *out)
{
    transformer *model = &out->model;
    read_stack(config, "hidden_size", "num_hidden_layers", "num_attention_heads", model);
    require_whole_heads(config, "num_attention_heads", model);
    read_tokens(config, model);
    model->inner_width = read_size(config, "intermediate_size");
    model->positions = out->max_length = read_size(config, "max_position_embeddings");
    model->token_types = read_size(config, "type_vocab_size");
    model->activation = read_activation(config, "hidden_act");
    model->epsilon = read_rate(config, "layer_norm_eps");
    model->embedding_dropout = model->residual_dropout = read_rate(config, "hidden_dropout_prob");
    model->attention_dropout = read_rate(config, "attention_probs_dropout_prob");
    model->head_dropout = json_read_real(config, config->root, "classifier_dropout", model->residual_dropout, 0, 1);
    if (strcmp(json_read_text(config, config->root, "position_embedding_type", "absolute"), "absolute") != 0)
        json_refuse(config, "position_embedding_type", "is supported only as \"absolute\"; export the model as ONNX");
    out->input_count = describe_tokens(TOKEN_TYPE_IDS + 1, typical_length, out->inputs);
}

static snug_value encode_bert(module base, const architecture *self, const snug_value *inputs)
{
    return bert_states(base, &self->model, inputs, false);
}

/* A folder of a masked language model may have no pooler. */
static snug_value bert(module root, const architecture *self, const snug_value *inputs)
{
    return build_bert(root, &self->model, inputs, SNUG_STATE_FLAG_HEAD);
}

static void read_roberta(json_file *config, int64_t typical_length, architecture *out)
{
    read_bert(config, typical_length, out);
    if (out->model.padding_token == NO_TOKEN)
        json_refuse(config, "pad_token_id", "is missing, and positions are counted from it");
    out->max_length -= out->model.padding_token + 1;
}

static snug_value encode_roberta(module base, const architecture *self, const snug_value *inputs)
{
    return bert_states(base, &self->model, inputs, true);
}

static snug_value roberta(module root, const architecture *self, const snug_value *inputs)
{
    const transformer *model = &self->model;
    const module classifier = head(root, "classifier");
    snug_value x = encode_roberta(base_model(root, "roberta"), self, inputs);
    x = dropout(child(classifier, "dropout"), first_token(classifier, x), model->head_dropout);
    x = dense(child(classifier, "dense"), x, model->width, model->deviation, true);
    x = dropout(child(classifier, "dropout"), emit_unary(inside(classifier), "tanh", x), model->head_dropout);
    return dense(child(classifier, "out_proj"), x, model->classes, model->deviation, true);
}

static void read_distilbert(json_file *config, int64_t typical_length, architecture *out)
{
    transformer *model = &out->model;
    read_stack(config, "dim", "n_layers", "n_heads", model);
    require_whole_heads(config, "n_heads", model);
    read_tokens(config, model);
    model->inner_width = read_size(config, "hidden_dim");
    model->positions = out->max_length = read_size(config, "max_position_embeddings");
    model->activation = read_activation(config, "activation");
    model->epsilon = 1e-12;
    model->embedding_dropout = model->residual_dropout = read_rate(config, "dropout");
    model->attention_dropout = read_rate(config, "attention_dropout");
    model->head_dropout = read_rate(config, "seq_classif_dropout");
    out->input_count = describe_tokens(ATTENTION_MASK + 1, typical_length, out->inputs);
}

static snug_value encode_distilbert(module base, const architecture *self, const snug_value *inputs)
{
    static const encoder_names names = {
        .attention = "attention",
        .qkv = {"q_lin", "k_lin", "v_lin"},
        .attention_output = "attention",
        .attention_dense = "out_lin",
        .attention_norm = "sa_layer_norm",
        .intermediate = "ffn",
        .intermediate_dense = "lin1",
        .output = "ffn",
        .output_dense = "lin2",
        .output_norm = "output_layer_norm",
    };
    const snug_value padding = padding_scores(base, inputs[INPUT_IDS], inputs[ATTENTION_MASK]);
    const snug_value x = bert_embeddings(child(base, "embeddings"), &self->model, inputs, false);
    return encoder_layers(child(base, "transformer.layer"), &self->model, &names, x, padding);
}

static snug_value distilbert(module root, const architecture *self, const snug_value *inputs)
{
    const transformer *model = &self->model;
    const module pooler = head(root, "pre_classifier");
    snug_value x = encode_distilbert(base_model(root, "distilbert"), self, inputs);
    x = relu(pooler, dense(pooler, first_token(pooler, x), model->width, model->deviation, true));
    x = dropout(child(root, "dropout"), x, model->head_dropout);
    return dense(head(root, "classifier"), x, model->classes, model->deviation, true);
}

/* clang-format off */
#define STACK_KEYS KEYS(                                                                                   \
    "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "intermediate_size": 3072,     \
    "hidden_act": "gelu", "layer_norm_eps": 1e-12)
#define BERT_KEYS STACK_KEYS KEYS(                                                                         \
    "vocab_size": null, "max_position_embeddings": 512, "type_vocab_size": 2, "hidden_dropout_prob": 0.1,  \
    "attention_probs_dropout_prob": 0.1, "classifier_dropout": null, "position_embedding_type": null)

const family encoder_families[] = {
    {"bert", "Bert", BERT_KEYS KEYS("pad_token_id": 0), 0, read_bert, bert, false, encode_bert},
    {"roberta", "Roberta", BERT_KEYS KEYS("pad_token_id": 1), 0, read_roberta, roberta, false, encode_roberta},
    {"xlm-roberta", "XLMRoberta", BERT_KEYS KEYS("pad_token_id": 1), 0, read_roberta, roberta, false, encode_roberta},
    {"distilbert", "DistilBert", KEYS(
        "vocab_size": null, "max_position_embeddings": 512, "n_layers": 6, "n_heads": 12, "dim": 768,
        "hidden_dim": 3072, "dropout": 0.1, "attention_dropout": 0.1, "seq_classif_dropout": 0.2, "activation": "gelu",
        "pad_token_id": 0), 0, read_distilbert, distilbert, false, encode_distilbert},
    {"vit", "ViT", STACK_KEYS KEYS(
        "hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "image_size": 224, "patch_size": 16,
        "num_channels": 3, "qkv_bias": true, "head_dim": null), 0, read_vit, build_vit, false, NULL},
    {0},
};
/* clang-format on */
