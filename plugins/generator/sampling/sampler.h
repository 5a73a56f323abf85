/* Chooses a token from logits: greedily, or with temperature, top-k and top-p (nucleus) sampling, in that order. */
#ifndef SAMPLING_SAMPLER_H
#define SAMPLING_SAMPLER_H

#include <snug/generator.h>

typedef struct sampler {
    snug_host *host;
    const snug_generation *request;
    struct candidate *candidates; /* the caller's to release */
    int64_t capacity;
} sampler;

/* The draw depends on the request's seed and on `place`, the token's in the text. */
snug_status sampler_choose(sampler *self, const void *logits, snug_dtype dtype, int64_t count, int64_t place,
                           int64_t *out_id);

#endif
