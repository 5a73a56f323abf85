/* A family of models, such as Llama, and one model of it as its config.json describes it. */
#ifndef HUGGINGFACE_FAMILY_H
#define HUGGINGFACE_FAMILY_H

#include "common/json_file.h"
#include "model/shared/transformer.h"

enum { MOST_FEATURES = 1 << 24, MOST_LAYERS = 2000, MOST_INPUTS = 3 };

typedef struct architecture {
    const struct family *family;
    transformer model;
    const char *pooling;  /* "mean" or "cls" for a model that gives embeddings, or NULL */
    void *details;        /* the family's own */
    int64_t max_length;   /* of a sample, in tokens */
    int64_t short_length; /* as in snug_model_info */
    char class_name[64];  /* in transformers */
    char *text;           /* for snug_model_info.architecture */
    int32_t input_count;
    snug_model_input inputs[MOST_INPUTS];
} architecture;

/* How a relative of Llama differs from it, beside what its config says. */
enum {
    QKV_BIAS = 1,          /* those three projections have a bias, and the output's has none */
    QK_NORM = 2,           /* each head's query and key is normalised */
    GEMMA = 4,             /* scaled embeddings, norms of 1 + weight, and a norm after each half of a layer too */
    FUSED_PROJECTIONS = 8, /* qkv_proj and gate_up_proj; rotary positions may cover a part of each head */
    ALTERNATES = 16        /* every other layer has a sliding window */
};

typedef struct family {
    const char *model_type;
    const char *class_stem; /* how the names of its classes start in transformers */
    /* The KEYS that transformers reads for it, with their defaults. The config's other keys are
     * dropped, as they mean nothing there. */
    const char *keys;
    uint32_t traits;
    /* Reads those keys. `model.classes` is set already. */
    void (*read)(json_file *config, int64_t typical_length, architecture *out);
    /* Returns the logits. */
    snug_value (*build)(module root, const architecture *self, const snug_value *inputs);
    bool is_decoder; /* it can be a language model */
    /* Only for an encoder of text: the last layer's state of each token. `base` is the model without a head. */
    snug_value (*encode)(module base, const architecture *self, const snug_value *inputs);
} family;

/* Members of a JSON object, each followed by a comma. A later key takes the place of an earlier one. */
#define KEYS(...) #__VA_ARGS__ ","

/* These end with a row of zeros. */
extern const family decoder_families[], encoder_families[];

/* Reads the folder's config.json. `classes` is the manifest's, or 0, and `pooling` is set already. */
snug_status read_architecture(snug_host *host, const char *folder, int64_t classes, int64_t typical_length,
                              architecture *out, snug_dtype *out_stored);

/* For `read`. */
int64_t read_size(json_file *config, const char *key);
double read_rate(json_file *config, const char *key);
activation read_activation(json_file *config, const char *key);
/* The sizes that all families have under some name, and the usual scale of attention. */
void read_stack(json_file *config, const char *width, const char *layers, const char *heads, transformer *out);
/* The vocabulary and the padding token. */
void read_tokens(json_file *config, transformer *out);
void require_whole_heads(json_file *config, const char *heads, const transformer *model);

/* embeddings.c */
void describe_embedder(int64_t typical_length, architecture *out);
snug_value build_embedder(module root, const architecture *self, const snug_value *inputs);

/* llama.c, vit.c */
void read_llama(json_file *config, int64_t typical_length, architecture *out);
snug_value build_llama(module root, const architecture *self, const snug_value *inputs);
void read_vit(json_file *config, int64_t typical_length, architecture *out);
snug_value build_vit(module root, const architecture *self, const snug_value *inputs);

#endif
