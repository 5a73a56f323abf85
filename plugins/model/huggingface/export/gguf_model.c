/* A decoder, or its LoRA, in llama.cpp's terms. That fixes much in its code which a config.json may set, so a model
 * that differs there is refused. */
#include "gguf.h"

#include "../llama.h"
#include "common/text.h"

#include <math.h>
#include <stdlib.h>

typedef struct target {
    const char *model_types, *architecture;
    activation activation;
    int64_t full_every;      /* every so many layers, one has no window; 0 if none has one */
    int64_t unrotated_every; /* likewise, one has no positions */
    int64_t wide_layers;     /* with so many, attention is scaled by the model's width over its heads */
    bool interleaves;        /* it rotates neighbouring features, not the two halves of a head */
} target;

static const target targets[] = {
    {"llama|mistral", "llama", SILU, .interleaves = true},
    {"smollm3", "smollm3", SILU, .unrotated_every = 4, .interleaves = true},
    {"qwen2", "qwen2", .activation = SILU},
    {"qwen3", "qwen3", .activation = SILU},
    {"gemma2", "gemma2", GELU_TANH, .full_every = 2, .wide_layers = 46},
    {"gemma3_text", "gemma3", GELU_TANH, .full_every = 6, .wide_layers = 62},
    {"phi3", "phi3", .activation = SILU},
    {"gpt2", "gpt2", .activation = GELU_TANH},
};

/* The ends of modules' names, and what they become. */
static const char *const modules[][2] = {
    {"embed_tokens", "token_embd"},
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"model.norm", "output_norm"},
    {"ln_f", "output_norm"},
    {OUTPUT_LAYER, "output"},
    {"input_layernorm", "attn_norm"},
    {"ln_1", "attn_norm"},
    {"q_proj", "attn_q"},
    {"k_proj", "attn_k"},
    {"qkv_proj", "attn_qkv"},
    {"v_proj", "attn_v"},
    {"c_attn", "attn_qkv"},
    {"q_norm", "attn_q_norm"},
    {"k_norm", "attn_k_norm"},
    {"o_proj", "attn_output"},
    {"attn.c_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"ln_2", "ffn_norm"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"gate_proj", "ffn_gate"},
    {"up_proj", "ffn_up"},
    {"c_fc", "ffn_up"},
    {"down_proj", "ffn_down"},
    {"mlp.c_proj", "ffn_down"},
};

/* NULL for GPT-2. */
static const llama *llama_of(const gguf *self)
{
    return self->from->described->details;
}

static const target *find_target(gguf *self)
{
    const architecture *described = self->from->described;
    for (const target *at = targets; at < targets + sizeof targets / sizeof *targets; at++) {
        if (described->model.classes || !snug_is_one_of(described->family->model_type, at->model_types))
            continue;
        self->architecture = at->architecture;
        gguf_text(self, "general.architecture", at->architecture);
        return at;
    }
    return NULL;
}

/* Multiplies the queries, so that llama.cpp's scale of the scores has the model's result. */
static float query_gain(const gguf *self, const target *kind)
{
    const transformer *model = &self->from->described->model;
    const int64_t width = model->layers == kind->wide_layers ? model->width / model->heads : llama_of(self)->head_width;
    return (float)(model->attention_scale * sqrt((double)width));
}

/* The tensor that the model's weight becomes. */
static gguf_tensor convert(const gguf *self, const target *kind, const weight *from)
{
    const llama *own = llama_of(self);
    const bool is_gemma = own && (own->traits & GEMMA);
    size_t row = 0;
    while (row + 1 < sizeof modules / sizeof *modules && !ends_with(from->module, modules[row][0]))
        row++;
    const char *name =
        is_gemma && ends_with(from->module, "post_attention_layernorm") ? "post_attention_norm" : modules[row][1];
    const char *number = from->module + strcspn(from->module, "0123456789"), *part = strrchr(from->name, '.');
    const snug_type *type = &from->spec->type;
    gguf_tensor out = {.from = from, .rank = type->rank, .transposed = !own && *number && type->rank == 2, .gain = 1};
    if (*number)
        snprintf(out.name, sizeof out.name, "blk.%ld.%s%s", strtol(number, NULL, 10), name, part);
    else
        snprintf(out.name, sizeof out.name, "%s%s", name, part);
    out.rows = type->shape[out.transposed];
    out.columns = type->rank == 2 ? type->shape[!out.transposed] : 1;
    out.encoding = type->rank == 1 || snug_is_one_of(name, "position_embd")            ? AS_FLOAT32
                   : is_in_blocks(self->from->encoding) && out.columns % BLOCK_WEIGHTS ? AS_FLOAT16
                   : self->from->encoding == AS_Q4_0 && snug_is_one_of(name, "token_embd|output")
                       ? AS_Q8_0 /* 4 bits cost these most */
                       : self->from->encoding;
    if (own && kind->interleaves && snug_is_one_of(name, "attn_q|attn_k"))
        out.head_rows = own->head_width;
    if (is_gemma && ends_with(name, "norm"))
        out.offset = 1;
    if (is_gemma && snug_is_one_of(name, own->traits & QK_NORM ? "attn_q_norm" : "attn_q"))
        out.gain = query_gain(self, kind);
    return out;
}

/* llama.cpp divides the plain frequencies by a tensor of these. */
static void add_rope_factors(gguf *self, const char *name, const rope *positions, bool is_long)
{
    const float *frequencies = is_long ? positions->long_frequencies : positions->frequencies;
    float *factors = self->rope_factors[is_long];
    for (int64_t pair = 0; pair < positions->pairs; pair++)
        factors[pair] = (float)(pow(positions->theta, -(double)pair / (double)positions->pairs) / frequencies[pair]);
    gguf_tensor *added = &self->tensors[self->tensor_count++];
    *added = (gguf_tensor){.values = factors, .rank = 1, .rows = positions->pairs, .columns = 1};
    snprintf(added->name, sizeof added->name, "%s.weight", name);
}

static snug_status add_rope(gguf *self, const rope *positions)
{
    gguf_count(self, ".rope.dimension_count", 2 * positions->pairs);
    gguf_real(self, ".rope.freq_base", positions->theta);
    if (positions->kind == ROPE_LINEAR || positions->kind == ROPE_YARN) {
        gguf_text(self, ".rope.scaling.type", positions->kind == ROPE_YARN ? "yarn" : "linear");
        gguf_real(self, ".rope.scaling.factor", positions->factor);
    }
    if (positions->kind == ROPE_YARN || positions->kind == ROPE_LONG)
        gguf_count(self, ".rope.scaling.original_context_length", positions->trained_length);
    if (positions->kind == ROPE_YARN)
        gguf_real(self, ".rope.scaling.attn_factor", positions->magnitude / (1 + 0.1 * log(positions->factor)));
    if (positions->kind == ROPE_LLAMA3 && snug_is_one_of(self->architecture, "llama")) {
        add_rope_factors(self, "rope_freqs", positions, false);
    } else if (positions->kind == ROPE_LONG && snug_is_one_of(self->architecture, "phi3")) {
        gguf_real(self, ".rope.scaling.attn_factor", positions->magnitude);
        add_rope_factors(self, "rope_factors_long", positions, true);
        add_rope_factors(self, "rope_factors_short", positions, false);
    } else if (positions->kind >= ROPE_LLAMA3) {
        return gguf_refuse(self, "this family with the config's rope_scaling");
    }
    return SNUG_OK;
}

/* Where llama.cpp knows of no window, the two agree on texts that fit in one. */
static snug_status add_layer_pattern(gguf *self, const target *kind, int64_t *context)
{
    const llama *own = llama_of(self);
    for (int64_t i = 0; i < own->model->layers; i++) {
        if (own->rotates[i] != (!kind->unrotated_every || (i + 1) % kind->unrotated_every))
            return gguf_refuse(self, "the config's no_rope_layers");
        if (kind->full_every && own->slides[i] != ((i + 1) % kind->full_every != 0))
            return gguf_refuse(self, "the config's pattern of layers with a sliding window");
        if (!kind->full_every && own->slides[i])
            *context = snug_min(*context, own->window);
    }
    if (kind->full_every || snug_is_one_of(self->architecture, "phi3"))
        gguf_count(self, ".attention.sliding_window", kind->full_every ? own->window : 0);
    if (!(own->traits & GEMMA) || !(own->traits & QK_NORM))
        return ropes_equal(&own->positions[0], &own->positions[1]) ? SNUG_OK
                                                                   : gguf_refuse(self, "two kinds of rope_parameters");
    gguf_real(self, ".rope.freq_base_swa", own->positions[1].theta);
    return own->positions[1].kind == ROPE_PLAIN ? SNUG_OK : gguf_refuse(self, "scaled positions in sliding layers");
}

static snug_status add_llama_keys(gguf *self, const target *kind, int64_t *context)
{
    const llama *own = llama_of(self);
    const bool has_biases = snug_is_one_of(self->architecture, "llama"), is_gemma2 = own->traits & ALTERNATES;
    if (!has_biases && (own->output_bias || own->mlp_bias))
        return gguf_refuse(self, "this family with attention_bias or mlp_bias");
    if (is_gemma2 && (!own->model->tied || self->from->unties || own->score_cap == 0 || own->logit_cap == 0))
        return gguf_refuse(self, "Gemma 2 without its soft caps, or with an output layer apart from the token table");
    if (!(own->traits & (GEMMA | QK_NORM)) && !has_biases && own->head_width * own->model->heads != own->model->width)
        return gguf_refuse(self, "this family with a head_dim of its own");
    gguf_count(self, ".attention.head_count_kv", own->kv_heads);
    gguf_count(self, ".attention.key_length", own->head_width);
    gguf_count(self, ".attention.value_length", own->head_width);
    gguf_real(self, ".attention.layer_norm_rms_epsilon", own->model->epsilon);
    if (own->score_cap != 0)
        gguf_real(self, ".attn_logit_softcapping", own->score_cap);
    if (own->logit_cap != 0)
        gguf_real(self, ".final_logit_softcapping", own->logit_cap);
    TRY(add_layer_pattern(self, kind, context));
    return add_rope(self, &own->positions[0]);
}

static snug_status add_gpt2_keys(gguf *self)
{
    const transformer *model = &self->from->described->model;
    if (model->scales_by_depth || model->attention_scale != 1 / sqrt((double)model->width / (double)model->heads))
        return gguf_refuse(self, "GPT-2 with another scale of attention");
    gguf_real(self, ".attention.layer_norm_epsilon", model->epsilon);
    return SNUG_OK;
}

static snug_status describe_model(gguf *self)
{
    static const uint8_t file_types[] = {
        [AS_FLOAT32] = 0, [AS_FLOAT16] = 1, [AS_Q4_0] = 2, [AS_Q8_0] = 7, [AS_BFLOAT16] = 32};
    const exporter *from = self->from;
    const transformer *model = &from->described->model;
    const target *kind = find_target(self);
    if (!kind || model->activation != kind->activation)
        return gguf_refuse(self, kind ? "this family with the config's activation" : "this classifier");
    int64_t context = from->described->max_length;
    TRY(llama_of(self) ? add_llama_keys(self, kind, &context) : add_gpt2_keys(self));
    if (context < from->described->max_length)
        from->host->log(
            from->host, SNUG_LOG_NOTE,
            "llama.cpp has no sliding window for this family, so the file's context is the window's %d tokens",
            (int)context);
    gguf_text(self, "general.type", "model");
    gguf_count(self, "general.file_type", file_types[from->encoding]);
    gguf_count(self, "general.quantization_version", 2);
    gguf_count(self, ".vocab_size", model->vocabulary);
    gguf_count(self, ".context_length", context);
    gguf_count(self, ".embedding_length", model->width);
    gguf_count(self, ".block_count", model->layers);
    gguf_count(self, ".feed_forward_length", model->inner_width);
    gguf_count(self, ".attention.head_count", model->heads);
    for (int32_t i = 0; i < from->model_count; i++)
        self->tensors[self->tensor_count++] = convert(self, kind, &from->weights[i]);
    return gguf_add_tokenizer(self);
}

snug_status export_gguf(const exporter *self)
{
    return gguf_write(self, describe_model);
}

static snug_status refuse_adapter(const gguf *self, const char *what)
{
    return self->from->host->fail(self->from->host, SNUG_BAD_INPUT,
                                  "a GGUF adapter holds a plain LoRA and nothing else, but %s; the format gguf gives "
                                  "the whole model",
                                  what);
}

/* B has the rows of the layer's weight. A table's A is looked up by token. */
static bool add_factors(gguf *self, const target *kind, const weight *layer)
{
    const gguf_tensor whole = convert(self, kind, layer);
    const bool embeds = strstr(whole.name, "_embd");
    for (int second = 0; second < 2; second++) {
        char name[sizeof layer->module + 32];
        snprintf(name, sizeof name, embeds ? "%s.lora_embedding_%c" : "%s.lora_%c.weight", layer->module, "AB"[second]);
        const weight *factor = find_weight(self->from, name);
        if (!factor)
            return true;
        gguf_tensor *added = &self->tensors[self->tensor_count++];
        *added = second ? whole : (gguf_tensor){.rank = 2, .gain = 1};
        snprintf(added->name, sizeof added->name, "%s.lora_%c", whole.name, "ab"[second]);
        added->from = factor;
        added->encoding = self->from->encoding;
        added->transposed = embeds && !second;
        added->rows = factor->spec->type.shape[added->transposed];
        added->columns = factor->spec->type.shape[!added->transposed];
    }
    return !strstr(whole.name, "position_embd");
}

/* llama.cpp scales by alpha / r, and takes an alpha of 0 for r. */
static snug_status add_alpha(gguf *self)
{
    json_t *config = json_loads(self->from->adapter_config, 0, NULL);
    if (!config)
        return out_of_memory(self->from->host);
    const char *type = json_string_value(json_object_get(config, "peft_type"));
    const bool plain = type && strcmp(type, "LORA") == 0 && !json_is_true(json_object_get(config, "use_dora"));
    const double rank = json_number_value(json_object_get(config, "r"));
    const double alpha = json_number_value(json_object_get(config, "lora_alpha"));
    gguf_real(self, "adapter.lora.alpha",
              fmax(json_is_true(json_object_get(config, "use_rslora")) ? alpha * sqrt(rank) : alpha, 1e-30));
    json_decref(config);
    return plain ? SNUG_OK : refuse_adapter(self, "this is another kind of adapter");
}

static snug_status describe_lora(gguf *self)
{
    const exporter *from = self->from;
    const target *kind = find_target(self);
    if (!kind)
        return gguf_refuse(self, "this classifier");
    if (!from->adapter_config)
        return refuse_adapter(self, "the manifest has no adapter");
    if (from->unties)
        return refuse_adapter(self, "this one parts the output layer from the token table");
    gguf_text(self, "general.type", "adapter");
    gguf_text(self, "adapter.type", "lora");
    TRY(add_alpha(self));
    for (const weight *at = from->weights; at < from->weights + from->model_count; at++) {
        if (at->origin != SNUG_ORIGIN_BASE)
            return refuse_adapter(self, "this one has modules_to_save");
        if (at->spec->type.rank == 2 && !add_factors(self, kind, at))
            return refuse_adapter(self, "this one changes the table of positions");
    }
    return SNUG_OK;
}

snug_status export_gguf_lora(const exporter *self)
{
    return gguf_write(self, describe_lora);
}
