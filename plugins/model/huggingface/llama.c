/* Llama (Touvron et al. 2023) and its relatives: RMS norms before each half of a layer, rotary positions, grouped
 * queries and a gated MLP. */
#include "llama.h"

#include <inttypes.h>
#include <math.h>

static const json_t *list_of_layers(json_file *config, const char *key, int64_t layers)
{
    const json_t *list = json_member(config->root, key);
    if (list && (int64_t)json_array_size(list) < layers)
        json_refuse(config, key, "must be a list with an item for each of the %" PRId64 " layers", layers);
    return list;
}

/* Each family has its own way to say which layers have a window, unless `layer_types` does. */
static void read_layers(json_file *config, llama *own)
{
    const json_t *root = config->root, *types = list_of_layers(config, "layer_types", own->model->layers);
    const json_t *rotated = list_of_layers(config, "no_rope_layers", own->model->layers);
    const int64_t unrotated_every = json_read_count(config, root, "no_rope_layer_interval", 0, 0, MOST_FEATURES);
    const int64_t full_every =
        json_read_count(config, root, "sliding_window_pattern", own->traits & ALTERNATES ? 2 : 0, 0, MOST_FEATURES);
    const int64_t first_sliding = json_read_count(config, root, "max_window_layers", 0, 0, MOST_FEATURES);
    if (json_read_flag(config, root, "use_sliding_window", !json_object_get(root, "use_sliding_window")))
        own->window = json_read_count(config, root, "sliding_window", 0, 0, INT32_MAX);
    for (int64_t i = 0; i < own->model->layers; i++) {
        const json_t *flag = json_array_get(rotated, (size_t)i);
        own->rotates[i] = rotated ? json_is_true(flag) || json_number_value(flag) != 0
                                  : !unrotated_every || (i + 1) % unrotated_every;
        own->slides[i] = own->window && i >= first_sliding && (!full_every || (i + 1) % full_every) &&
                         !(unrotated_every && own->rotates[i]);
        if (!types)
            continue;
        const char *type = json_string_value(json_array_get(types, (size_t)i));
        own->slides[i] = type && strcmp(type, "sliding_attention") == 0;
        if (own->slides[i] ? !own->window : !type || strcmp(type, "full_attention") != 0)
            json_refuse(config, "layer_types", "may hold full_attention and, with a sliding_window, sliding_attention");
    }
}

void read_llama(json_file *config, int64_t typical_length, architecture *out)
{
    const json_t *root = config->root;
    transformer *model = &out->model;
    llama *own = out->details = config->host->allocate(config->host, sizeof *own);
    if (!json_went_well(config, own))
        return;
    own->model = model;
    own->traits = out->family->traits;
    read_stack(config, "hidden_size", "num_hidden_layers", "num_attention_heads", model);
    read_tokens(config, model);
    model->inner_width = read_size(config, "intermediate_size");
    model->tied = json_read_flag(config, root, "tie_word_embeddings", false);
    model->activation = read_activation(config, own->traits & GEMMA ? "hidden_activation" : "hidden_act");
    model->epsilon = read_rate(config, "rms_norm_eps");
    model->attention_dropout = read_rate(config, "attention_dropout");
    model->residual_dropout = read_rate(config, "resid_pdrop");

    own->kv_heads = json_read_count(config, root, "num_key_value_heads", model->heads, 1, model->heads);
    if (model->heads % own->kv_heads)
        json_refuse(config, "num_key_value_heads", "must divide num_attention_heads");
    own->head_width = json_read_count(config, root, "head_dim", model->width / model->heads, 2, WIDEST_HEAD);
    model->attention_scale =
        1 / sqrt(json_read_real(config, root, "query_pre_attn_scalar", (double)own->head_width, 1e-9, 1e9));
    own->output_bias = json_read_flag(config, root, "attention_bias", false);
    own->qkv_bias = own->output_bias || (own->traits & QKV_BIAS);
    own->mlp_bias = json_read_flag(config, root, "mlp_bias", false);
    own->score_cap = json_read_real(config, root, "attn_logit_softcapping", 0, 0, 1e9);
    own->logit_cap = json_read_real(config, root, "final_logit_softcapping", 0, 0, 1e9);
    out->max_length = read_size(config, "max_position_embeddings");
    read_layers(config, own);
    for (int sliding = 0; sliding < 2; sliding++)
        read_rope(config, own->traits, own->head_width, sliding, &own->positions[sliding]);
    out->short_length = own->positions[0].longest_short;
    out->input_count = describe_decoder(model->classes, typical_length, out->inputs);
}

static snug_value norm(module parent, const char *name, const llama *own, snug_value x)
{
    return rms_norm(child(parent, "%s", name), x, own->model->epsilon, own->traits & GEMMA ? 1 : 0);
}

/* Linear layers that read one input: each under its own name, or all as one under the last. */
static void project_each(module at, const llama *own, const char *const *names, const int64_t *features, int32_t count,
                         bool biased, snug_value x, snug_value *out)
{
    int64_t total = 0;
    for (int32_t i = 0; i < count; i++) {
        total += features[i];
        if (!(own->traits & FUSED_PROJECTIONS))
            out[i] = dense(child(at, "%s", names[i]), x, features[i], own->model->deviation, biased);
    }
    if (!(own->traits & FUSED_PROJECTIONS))
        return;
    x = dense(child(at, "%s", names[count]), x, total, own->model->deviation, biased);
    const snug_value first = at.graph->add(inside(at), "split", SNUG_VALUES(x),
                                           SNUG_ATTRS(SNUG_INT("axis", 2), SNUG_INTS("sizes", features, count)));
    for (int32_t i = 0; i < count; i++)
        out[i] = first ? first + i : SNUG_NO_VALUE;
}

/* `by` is NULL in a layer with no positions. */
static snug_value self_attention(module at, const llama *own, attention *kind, const rotation *by, snug_value x)
{
    static const char *const names[] = {"q_proj", "k_proj", "v_proj", "qkv_proj"};
    const int64_t heads[] = {own->model->heads, own->kv_heads, own->kv_heads};
    const int64_t features[] = {heads[0] * own->head_width, heads[1] * own->head_width, heads[2] * own->head_width};
    snug_value qkv[3];
    project_each(at, own, names, features, 3, own->qkv_bias, x, qkv);
    for (int i = 0; i < 3; i++) {
        qkv[i] = split_heads(at, qkv[i], heads[i]);
        if (i < 2 && (own->traits & QK_NORM))
            qkv[i] = norm(at, i ? "k_norm" : "q_norm", own, qkv[i]);
        qkv[i] = heads_first(at, qkv[i]);
        if (i < 2 && by)
            qkv[i] = rotate(child(at, "rotary"), qkv[i], *by);
    }
    return dense(child(at, "o_proj"), attend_heads(at, kind, qkv), own->model->width, own->model->deviation,
                 own->output_bias);
}

static snug_value mlp(module at, const llama *own, snug_value x)
{
    static const char *const names[] = {"gate_proj", "up_proj", "gate_up_proj"};
    const int64_t features[] = {own->model->inner_width, own->model->inner_width};
    snug_value wide[2];
    project_each(at, own, names, features, 2, own->mlp_bias, x, wide);
    const snug_value gate = activate(child(at, "act_fn"), wide[0], own->model->activation);
    x = emit_binary(inside(at), "mul", gate, wide[1]);
    return dense(child(at, "down_proj"), x, own->model->width, own->model->deviation, own->mlp_bias);
}

static snug_value layer(module at, const llama *own, attention *kind, const rotation *by, snug_value x)
{
    const bool sandwiched = own->traits & GEMMA;
    snug_value y = self_attention(child(at, "self_attn"), own, kind, by, norm(at, "input_layernorm", own, x));
    y = sandwiched ? norm(at, "post_attention_layernorm", own, y) : y;
    y = dropout(child(at, "resid_attn_dropout"), y, own->model->residual_dropout);
    x = emit_binary(inside(child(at, "add")), "add", y, x);

    y = mlp(child(at, "mlp"), own,
            norm(at, sandwiched ? "pre_feedforward_layernorm" : "post_attention_layernorm", own, x));
    y = sandwiched ? norm(at, "post_feedforward_layernorm", own, y) : y;
    y = dropout(child(at, "resid_mlp_dropout"), y, own->model->residual_dropout);
    return emit_binary(inside(at), "add", y, x);
}

snug_value build_llama(module root, const architecture *self, const snug_value *inputs)
{
    const llama *own = self->details;
    const transformer *model = own->model;
    const module base = base_model(root, "model"), tokens = child(base, "embed_tokens");
    const snug_value padding = padding_scores(base, inputs[INPUT_IDS], inputs[ATTENTION_MASK]);
    const snug_value positions = given_positions(base, model, inputs);
    const bool alike = ropes_equal(&own->positions[0], &own->positions[1]);
    attention kinds[2];
    rotation rotations[2];
    for (int sliding = 0; sliding < 2; sliding++) {
        kinds[sliding] = (attention){.scale = model->attention_scale,
                                     .dropout = model->attention_dropout,
                                     .soft_cap = own->score_cap,
                                     .causal = true,
                                     .window = sliding ? own->window : 0,
                                     .padding = padding,
                                     .positions = positions};
        rotations[sliding] = sliding && alike ? rotations[0]
                                              : rotation_for(child(base, "rotary_emb"), &own->positions[sliding],
                                                             length_of(root, inputs[INPUT_IDS], 1), positions);
    }

    const snug_value table = token_table(tokens, model);
    snug_value x = embed(tokens, table, inputs[INPUT_IDS], model->padding_token);
    if (own->traits & GEMMA)
        x = emit_with_scalar(root.graph, "mul", x, sqrt((double)model->width));
    for (int i = 0; i < model->layers; i++)
        x = layer(child(base, "layers.%d", i), own, &kinds[own->slides[i]],
                  own->rotates[i] ? &rotations[own->slides[i]] : NULL, x);
    x = decoder_head(root, model, norm(base, "norm", own, x), table, inputs);
    return model->classes ? x : soft_cap(child(root, "lm_head"), x, own->logit_cap);
}
