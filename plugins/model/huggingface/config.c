/* config.json: which family and task it names, and the keys that all families share. */
#include "family.h"

#include "common/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

int64_t read_size(json_file *config, const char *key)
{
    return json_read_count(config, config->root, key, 0, 1, MOST_FEATURES);
}

double read_rate(json_file *config, const char *key)
{
    return json_read_real(config, config->root, key, 0, 0, 1);
}

activation read_activation(json_file *config, const char *key)
{
    static const char *const names[] = {[RELU] = "relu",
                                        [GELU] = "gelu|gelu_python",
                                        [GELU_TANH] = "gelu_new|gelu_pytorch_tanh|gelu_fast",
                                        [SILU] = "silu|swish"};
    const char *name = json_read_text(config, config->root, key, "");
    for (activation kind = RELU; kind <= SILU; kind++)
        if (snug_is_one_of(name, names[kind]))
            return kind;
    json_refuse(config, key, "is \"%s\", and Snug has relu, gelu, gelu_new, gelu_pytorch_tanh and silu", name);
    return RELU;
}

void read_stack(json_file *config, const char *width, const char *layers, const char *heads, transformer *out)
{
    out->width = read_size(config, width);
    out->layers = json_read_count(config, config->root, layers, 0, 1, MOST_LAYERS);
    out->heads = read_size(config, heads);
    out->deviation = json_read_real(config, config->root, "initializer_range", 0.02, 0, 1e3);
    out->attention_scale = 1 / sqrt((double)out->width / (double)out->heads);
}

void read_tokens(json_file *config, transformer *out)
{
    const int64_t tokens = out->vocabulary = read_size(config, "vocab_size");
    out->padding_token =
        json_member(config->root, "pad_token_id")
            ? (json_read_count(config, config->root, "pad_token_id", 0, -tokens, tokens - 1) + tokens) % tokens
            : NO_TOKEN;
}

void require_whole_heads(json_file *config, const char *heads, const transformer *model)
{
    if (model->width % model->heads)
        json_refuse(config, heads, "must divide the width of %" PRId64, model->width);
}

static const family *find_family(json_file *config)
{
    const char *type = json_read_text(config, config->root, "model_type", "");
    const family *const lists[] = {decoder_families, encoder_families};
    char known[256] = "";
    for (int i = 0; i < 2; i++) {
        for (const family *next = lists[i]; next->model_type; next++) {
            if (strcmp(type, next->model_type) == 0)
                return next;
            snprintf(known + strlen(known), sizeof known - strlen(known), "%s%s", known[0] ? "|" : "",
                     next->model_type);
        }
    }
    json_refuse(config, "model_type", "is \"%s\", an architecture that Snug lacks; it has %s. Export any other as ONNX",
                type, known);
    return NULL;
}

static void refuse_unsupported(json_file *config)
{
    static const struct {
        const char *key, *advice;
    } refused[] = {
        {"quantization_config", "use the folder of the model before it was quantised"},
        {"pruned_heads", "use the model before it was pruned"},
        {"add_cross_attention", "export the model as ONNX"},
        {"use_bidirectional_attention", "export the model as ONNX"},
        {"per_layer_config", "export the model as ONNX"},
    };
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
        if (!json_is_unset(json_object_get(config->root, refused[i].key)))
            json_refuse(config, refused[i].key, "is not supported; %s", refused[i].advice);
}

static void check_direction(json_file *config, bool is_decoder)
{
    if (json_read_flag(config, config->root, "is_causal", is_decoder) != is_decoder)
        json_refuse(config, "is_causal",
                    "turns the model's attention round, which is not supported; export it as ONNX");
    if (!is_decoder && json_read_flag(config, config->root, "is_decoder", false))
        json_refuse(config, "is_decoder", "is not supported for an encoder; export the model as ONNX");
}

/* 0 for a language model. */
static int64_t read_classes(json_file *config, bool is_decoder)
{
    const char *name = json_string_value(json_array_get(json_object_get(config->root, "architectures"), 0));
    const char *task = name ? strstr(name, "For") : NULL;
    const bool classifies = task && snug_is_one_of(task, "ForSequenceClassification|ForImageClassification");
    if (task && !classifies && !snug_is_one_of(task, is_decoder ? "ForCausalLM" : "ForMaskedLM|ForPreTraining"))
        json_refuse(config, "architectures",
                    "names %s, a head that Snug lacks; model.num_labels puts a classifier in its place", name);
    if (is_decoder && !classifies)
        return 0;
    const char *problem = json_read_text(config, config->root, "problem_type", "single_label_classification");
    if (strcmp(problem, "single_label_classification") != 0)
        config->host->log(config->host, SNUG_LOG_NOTE,
                          "%s has the problem_type %s, for which transformers takes the loss %s; here the manifest's "
                          "\"loss\" chooses",
                          config->path, problem, strcmp(problem, "regression") ? "bce_with_logits" : "mse");
    const int64_t named = (int64_t)json_object_size(json_object_get(config->root, "id2label"));
    return json_read_count(config, config->root, "num_labels", named ? named : 2, 1, MOST_FEATURES);
}

static void name_class(architecture *out)
{
    const char *stem = out->family->class_stem;
    const char *task = out->pooling                   ? "Model"
                       : snug_is_one_of(stem, "ViT")  ? "ForImageClassification"
                       : out->model.classes           ? "ForSequenceClassification"
                       : snug_is_one_of(stem, "GPT2") ? "LMHeadModel"
                                                      : "ForCausalLM";
    if (snug_is_one_of(stem, "Gemma3") && out->model.classes)
        stem = "Gemma3Text";
    snprintf(out->class_name, sizeof out->class_name, "%s%s", stem, task);
}

static snug_dtype read_dtype(json_file *config)
{
    const char *name =
        json_read_text(config, config->root, "dtype", json_read_text(config, config->root, "torch_dtype", ""));
    return strcmp(name, "bfloat16") == 0 ? SNUG_BF16 : strcmp(name, "float16") == 0 ? SNUG_F16 : SNUG_F32;
}

/* GPT-2 and DistilBERT also take their sizes under the usual names, which then count. */
static bool follow_usual_names(json_t *kept, const json_t *given)
{
    static const char *const names[][2] = {{"n_embd", "hidden_size"},
                                           {"dim", "hidden_size"},
                                           {"n_layer", "num_hidden_layers"},
                                           {"n_layers", "num_hidden_layers"},
                                           {"n_head", "num_attention_heads"},
                                           {"n_heads", "num_attention_heads"},
                                           {"n_positions", "max_position_embeddings"}};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        json_t *value = json_member(given, names[i][1]);
        if (value && json_object_get(kept, names[i][0]) && json_object_set(kept, names[i][0], value))
            return false;
    }
    return true;
}

static bool keep_keys_of(json_file *config, const family *chosen)
{
    json_t *given = config->root;
    char text[2048];
    snprintf(text, sizeof text, "{%s \"initializer_range\": null}", chosen->keys);
    config->root = json_loads(text, 0, NULL);
    const bool kept = config->root && json_object_update_existing(config->root, given) == 0 &&
                      follow_usual_names(config->root, given);
    json_decref(given);
    return json_went_well(config, kept);
}

/* A new run may change what the config says, such as the length of its positions, but not its layers or heads. */
static void record_architecture(json_file *config, architecture *out)
{
    json_auto_t *record =
        json_pack("{sIsI}", "layers", (json_int_t)out->model.layers, "heads", (json_int_t)out->model.heads);
    const char *key;
    json_t *value;
    json_object_foreach (config->root, key, value) {
        char name[256];
        snprintf(name, sizeof name, "graph.%s", key);
        json_went_well(config, !json_object_set(record, name, value));
    }
    if (out->pooling)
        json_went_well(config, !json_object_set_new(record, "graph.pooling", json_string(out->pooling)));
    const size_t length = json_dumpb(record, NULL, 0, 0);
    out->text = config->status ? NULL : config->host->allocate(config->host, (int64_t)length + 1);
    json_went_well(config, out->text && length && json_dumpb(record, out->text, length, 0) == length);
}

snug_status read_architecture(snug_host *host, const char *folder, int64_t classes, int64_t typical_length,
                              architecture *out, snug_dtype *out_stored)
{
    json_file config;
    out->family = json_file_open(host, folder, "config.json", &config) ? NULL : find_family(&config);
    if (out->family) {
        refuse_unsupported(&config);
        check_direction(&config, out->family->is_decoder);
        if (out->pooling && !out->family->encode)
            json_refuse(&config, "model_type", "is no encoder of text, such as bert, which model.pooling needs");
        out->model.classes = classes || out->pooling ? classes : read_classes(&config, out->family->is_decoder);
        name_class(out);
        *out_stored = read_dtype(&config);
        if (keep_keys_of(&config, out->family))
            out->family->read(&config, typical_length, out);
        if (out->pooling)
            describe_embedder(typical_length, out);
        record_architecture(&config, out);
    }
    json_decref(config.root);
    return config.status;
}
