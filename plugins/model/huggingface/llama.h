/* What a relative of Llama has beside a `transformer`. */
#ifndef HUGGINGFACE_LLAMA_H
#define HUGGINGFACE_LLAMA_H

#include "rope.h"

typedef struct llama {
    const transformer *model;
    uint32_t traits;
    int64_t kv_heads, head_width, window;
    bool qkv_bias, output_bias, mlp_bias;
    double score_cap, logit_cap;
    bool slides[MOST_LAYERS], rotates[MOST_LAYERS];
    rope positions[2]; /* without a window, and with one */
} llama;

#endif
