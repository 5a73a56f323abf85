/* Multi-head attention. Grouped queries, sliding windows, packed samples, soft caps and the key-value cache are all
 * lowered here. */
#ifndef MODEL_ATTENTION_H
#define MODEL_ATTENTION_H

#include "model/shared/layers.h"

/* What the layers of one kind share. */
typedef struct attention {
    double scale, dropout;
    double soft_cap; /* of the scores, or 0 */
    bool causal;
    int64_t window;       /* a causal query sees this many keys, its own among them; 0 for all */
    snug_value padding;   /* from padding_scores */
    snug_value positions; /* [samples, length], for decoding and for packed samples; else SNUG_NO_VALUE */
    /* Made when they are first needed: the first for decoding, and the others for packed samples. */
    snug_value mask, lookback, prefix;
} attention;

static inline bool is_decoding(const snug_graph *graph)
{
    return graph->size > offsetof(snug_graph, cache_length) && graph->cache_length > 0;
}

/* What attention adds to its scores, so that padding is not seen. SNUG_NO_VALUE if there is no `attention_mask`. */
snug_value padding_scores(module at, snug_value ids, snug_value attention_mask);
/* The float32 values 0 to `length` - 1, as [length, 1]. */
snug_value position_column(module at, int64_t length);
/* `cap * tanh(x / cap)`, or x for a cap of 0. */
snug_value soft_cap(module at, snug_value x, double cap);

/* From [samples, length, heads * features] to [samples, length, heads, features]. */
snug_value split_heads(module at, snug_value x, int64_t heads);
/* From there to [samples, heads, length, features]. */
snug_value heads_first(module at, snug_value x);
/* Takes queries, keys and values in that last form, and gives the first. A key's head serves as many neighbouring
 * heads of the queries as there are for it. */
snug_value attend_heads(module at, attention *kind, const snug_value qkv[3]);
/* All of those steps, where the three have as many heads. */
snug_value attend(module at, attention *kind, const snug_value qkv[3], int64_t heads);

#endif
