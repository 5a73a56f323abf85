/* The families of decoders. All but GPT-2 are Llama with a few changes. */
#include "family.h"

static void read_gpt2(json_file *config, int64_t typical_length, architecture *out)
{
    transformer *model = &out->model;
    read_stack(config, "n_embd", "n_layer", "n_head", model);
    require_whole_heads(config, "n_head", model);
    read_tokens(config, model);
    model->inner_width = json_read_count(config, config->root, "n_inner", 4 * model->width, 1, MOST_FEATURES);
    model->positions = out->max_length = read_size(config, "n_positions");
    model->tied = json_read_flag(config, config->root, "tie_word_embeddings", true);
    model->activation = read_activation(config, "activation_function");
    model->epsilon = read_rate(config, "layer_norm_epsilon");
    model->embedding_dropout = read_rate(config, "embd_pdrop");
    model->attention_dropout = read_rate(config, "attn_pdrop");
    model->residual_dropout = read_rate(config, "resid_pdrop");
    if (!json_read_flag(config, config->root, "scale_attn_weights", true))
        model->attention_scale = 1;
    model->scales_by_depth = json_read_flag(config, config->root, "scale_attn_by_inverse_layer_idx", false);
    out->input_count = describe_decoder(model->classes, typical_length, out->inputs);
}

static snug_value gpt2(module root, const architecture *self, const snug_value *inputs)
{
    return build_gpt2(root, &self->model, inputs);
}

/* clang-format off */
#define LLAMA_KEYS KEYS(                                                                                              \
    "vocab_size": null, "hidden_size": null, "intermediate_size": null, "num_hidden_layers": null,                    \
    "num_attention_heads": null, "num_key_value_heads": null, "head_dim": null, "rms_norm_eps": 1e-6,                 \
    "hidden_act": "silu", "pad_token_id": null, "tie_word_embeddings": false, "attention_dropout": 0,                 \
    "rope_parameters": null, "rope_scaling": null, "rope_theta": 1e4, "partial_rotary_factor": null,                  \
    "original_max_position_embeddings": null)
#define LLAMA_LIKE(type, stem, traits, ...) \
    {type, stem, LLAMA_KEYS __VA_ARGS__, traits, read_llama, build_llama, true, NULL}
#define QWEN_KEYS KEYS(                                                                                               \
    "max_position_embeddings": 32768, "num_key_value_heads": 32, "use_sliding_window": false, "sliding_window": 4096, \
    "max_window_layers": 28, "layer_types": null)
#define GEMMA_KEYS KEYS(                                                                                              \
    "hidden_activation": "gelu_pytorch_tanh", "num_key_value_heads": 4, "head_dim": 256, "pad_token_id": 0,           \
    "tie_word_embeddings": true, "attention_bias": false, "query_pre_attn_scalar": 256, "sliding_window": 4096,       \
    "layer_types": null)

const family decoder_families[] = {
    LLAMA_LIKE("llama", "Llama", 0, KEYS("max_position_embeddings": 2048, "attention_bias": false, "mlp_bias": false)),
    LLAMA_LIKE("mistral", "Mistral", 0, KEYS(
        "max_position_embeddings": 131072, "num_key_value_heads": 8, "sliding_window": 4096, "layer_types": null)),
    LLAMA_LIKE("qwen2", "Qwen2", QKV_BIAS, QWEN_KEYS),
    LLAMA_LIKE("qwen3", "Qwen3", QK_NORM, QWEN_KEYS KEYS("head_dim": 128, "attention_bias": false)),
    LLAMA_LIKE("gemma2", "Gemma2", GEMMA | ALTERNATES, GEMMA_KEYS KEYS(
        "max_position_embeddings": 8192, "attn_logit_softcapping": 50, "final_logit_softcapping": 30)),
    LLAMA_LIKE("gemma3_text", "Gemma3", GEMMA | QK_NORM, GEMMA_KEYS KEYS(
        "max_position_embeddings": 131072, "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
        "final_logit_softcapping": null)),
    LLAMA_LIKE("phi3", "Phi3", FUSED_PROJECTIONS, KEYS(
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
        "pad_token_id": 32000, "sliding_window": null, "resid_pdrop": 0)),
    LLAMA_LIKE("smollm3", "SmolLM3", 0, KEYS(
        "max_position_embeddings": 32768, "num_key_value_heads": 4, "pad_token_id": 128004, "rope_theta": 2e6,
        "tie_word_embeddings": true, "attention_bias": false, "mlp_bias": false, "no_rope_layers": null,
        "no_rope_layer_interval": 4, "use_sliding_window": false, "sliding_window": null, "layer_types": null)),
    {"gpt2", "GPT2", KEYS(
        "vocab_size": 50257, "n_positions": 1024, "n_embd": null, "n_layer": null, "n_head": null, "n_inner": null,
        "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5, "pad_token_id": null, "resid_pdrop": 0.1,
        "embd_pdrop": 0.1, "attn_pdrop": 0.1, "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false,
        "tie_word_embeddings": true), 0, read_gpt2, gpt2, true, NULL},
    {0},
};
/* clang-format on */
