/* LoRA (Hu et al. 2022): a layer's weight W acts as W + scale * B A, where A and B have a low rank. */
#ifndef LORA_LORA_H
#define LORA_LORA_H

#include "adapter/shared/peft.h"

typedef struct lora {
    peft common;
    int64_t rank;
    double scale, dropout;
    bool dora;
    json_t *magnitudes; /* for the name of each of DoRA's: the weight that it starts from */
    /* Of the layer that is being merged. `gains` are DoRA's, for each output. */
    const char *merged_module;
    float *a, *b, *gains;
} lora;

/* What LoRA has added to one layer. */
typedef struct low_rank {
    snug_value a, b;
    snug_value x;      /* the layer's input, after dropout */
    snug_value update; /* to the layer's result */
} low_rank;

/* DoRA (Liu et al. 2024) makes the length of each output's weights a weight of its own. This gives the update. */
snug_value dora_update(snug_host *host, snug_graph *graph, const layer *at, const low_rank *added);
/* `source` is the chunk's entry in `magnitudes`. */
snug_status dora_initialize(snug_host *host, const json_t *source, const snug_state_chunk *chunk,
                            const snug_base *base);

snug_status lora_merge(snug_host *host, const snug_state_chunk *chunk, const char *module, const snug_base *base);

#endif
