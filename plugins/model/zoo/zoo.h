/* What a model of the zoo is made of. */
#ifndef ZOO_ZOO_H
#define ZOO_ZOO_H

#include "model/shared/layers.h"

#define ZOO_MAX_INPUTS 3

/* The manifest's options over the model's defaults. Zero stands for one that is absent and has no default. */
typedef struct zoo_config {
    int64_t num_classes, depth, width, inputs, seq, layers, heads, vocabulary;
    double dropout;
} zoo_config;

typedef struct zoo_model {
    const char *name;
    const char *options; /* those it has beside num_classes, as "a, b" */
    zoo_config defaults;
    /* Optional. Refuses options that do not go together. */
    snug_status (*check)(snug_host *host, const zoo_config *config);
    /* Returns how many inputs it wrote. */
    int32_t (*describe)(const zoo_config *config, snug_model_input *out_inputs);
    /* Returns the logits. */
    snug_value (*build)(module root, const zoo_config *config, const snug_value *inputs);
} zoo_model;

extern const zoo_model zoo_lenet, zoo_mlp, zoo_resnet18, zoo_resnet50, zoo_cifar_resnet, zoo_bert, zoo_gpt2, zoo_lstm,
    zoo_gcn;

/* transformer.c. Refuses weights whose config.json shows another architecture in what their shapes cannot. */
snug_status check_published_config(snug_host *host, const zoo_model *model, const zoo_config *config,
                                   const char *weights);

#endif
