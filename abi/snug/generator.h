/* Kind "generator": the decoding loop of snug_generate. It feeds a language model, chooses each token, and says when to
 * stop. One instance serves all ranks that are threads. */
#ifndef SNUG_GENERATOR_H
#define SNUG_GENERATOR_H

#include "data.h"
#include "snug.h"

typedef struct snug_decoder snug_decoder;
struct snug_decoder {
    uint32_t size;
    const snug_model_info *model;
    snug_tokenizer tokenizer;
    /* Runs the model on one sample, and hands its outputs to `receive`. A `cache_length` above 0 becomes the graph's;
     * see `has_cache` in model.h. The cache lasts until a call with another length, or the end of `generate`. After
     * SNUG_OVER_BUDGET, a smaller call may fit. A failure is already recorded. */
    snug_status (*predict)(const snug_decoder *decoder, const snug_batch *batch, int64_t cache_length,
                           snug_prediction_fn *receive, void *user);
};

typedef struct snug_generator {
    uint32_t size;
    /* [load] The request is as the program gave it, unchecked. */
    snug_status (*generate)(snug_host *host, const snug_generation *request, const snug_decoder *decoder,
                            snug_generated *out_result);
} snug_generator;

#endif
