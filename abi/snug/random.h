/* Random numbers as a pure function of seed, step, stream and position (Philox4x32-10, Salmon et al. 2011).
 * Every device, a recomputation, a micro-batch and a resumed run therefore see the same numbers. */
#ifndef SNUG_RANDOM_H
#define SNUG_RANDOM_H

#include "base.h"

/* A function that CUDA kernels may call too. */
#ifdef __CUDACC__
#define SNUG_ANYWHERE static inline __host__ __device__
#else
#define SNUG_ANYWHERE static inline
#endif

#define SNUG_PHILOX_MULTIPLIER_0 0xD2511F53U
#define SNUG_PHILOX_MULTIPLIER_1 0xCD9E8D57U
#define SNUG_PHILOX_KEY_STEP_0 0x9E3779B9U
#define SNUG_PHILOX_KEY_STEP_1 0xBB67AE85U

/* The contents of the int64[5] tensor that snug_graph.random_key gives. */
typedef struct snug_random_key {
    int64_t seed;
    int64_t step;
    int64_t first_sample;   /* where this micro-batch starts in the global batch */
    int64_t samples;        /* in this micro-batch */
    int64_t global_samples; /* in the global batch */
} snug_random_key;

/* The words of elements 4 * block to 4 * block + 3. */
SNUG_ANYWHERE void snug_random_block(uint64_t seed, uint32_t step, uint32_t stream, uint64_t block, uint32_t out[4])
{
    uint32_t key0 = (uint32_t)seed, key1 = (uint32_t)(seed >> 32);
    uint32_t a = (uint32_t)block, b = (uint32_t)(block >> 32), c = step, d = stream;
    for (int round = 0; round < 10; round++) {
        const uint64_t low = (uint64_t)SNUG_PHILOX_MULTIPLIER_0 * a, high = (uint64_t)SNUG_PHILOX_MULTIPLIER_1 * c;
        a = (uint32_t)(high >> 32) ^ b ^ key0;
        b = (uint32_t)high;
        c = (uint32_t)(low >> 32) ^ d ^ key1;
        d = (uint32_t)low;
        key0 += SNUG_PHILOX_KEY_STEP_0;
        key1 += SNUG_PHILOX_KEY_STEP_1;
    }
    out[0] = a;
    out[1] = b;
    out[2] = c;
    out[3] = d;
}

SNUG_ANYWHERE uint32_t snug_random_word(uint64_t seed, uint32_t step, uint32_t stream, uint64_t element)
{
    uint32_t words[4];
    snug_random_block(seed, step, stream, element / 4, words);
    return words[element % 4];
}

/* Replaces each index by where a shuffle of `count` items puts it. It needs no memory: a Feistel network on streams
 * `stream` to `stream` + 5 permutes the next power of four, and is applied again until the result is in range. Many go
 * through each round together, as one alone is a long chain of products that wait for each other. */
static inline void snug_shuffle_indexes(uint64_t seed, uint32_t step, uint32_t stream, int64_t *indexes, int64_t length,
                                        int64_t count)
{
    int half = 1;
    while ((int64_t)1 << 2 * half < count)
        half++;
    const uint64_t mask = ((uint64_t)1 << half) - 1;
    int64_t *pending[64];
    for (int64_t next = 0, held = 0; next < length || held > 0;) {
        while (next < length && held < (int64_t)(sizeof pending / sizeof *pending))
            pending[held++] = &indexes[next++];
        for (uint32_t round = 0; round < 6; round++) {
            for (int64_t i = 0; i < held; i++) {
                const uint64_t mixed = (uint64_t)*pending[i], right = mixed & mask;
                const uint32_t word = snug_random_word(seed, step, stream + round, right);
                *pending[i] = (int64_t)(right << half | ((mixed >> half ^ word) & mask));
            }
        }
        const int64_t tried = held;
        held = 0;
        for (int64_t i = 0; i < tried; i++) {
            pending[held] = pending[i];
            held += *pending[i] >= count;
        }
    }
}

static inline int64_t snug_random_permute(uint64_t seed, uint32_t step, uint32_t stream, int64_t index, int64_t count)
{
    snug_shuffle_indexes(seed, step, stream, &index, 1, count);
    return index;
}

/* In [0, 1). */
SNUG_ANYWHERE float snug_random_uniform(uint32_t word)
{
    return (float)(word >> 8) / 16777216.0F;
}

/* Where a rank's share lies in the micro-batch's whole tensor: each `run` elements start at `start` within `period`. */
typedef struct snug_random_share {
    int64_t run, start, period;
    int64_t span; /* the whole tensor's, for snug_random_position */
} snug_random_share;

/* `share` is the attribute of that name: an axis, the first index along it, and its whole length. NULL, or a length
 * of 0, stands for the whole tensor. */
static inline snug_random_share snug_random_share_of(const snug_type *type, int64_t batch_axis, const int64_t *share)
{
    const int64_t cut = share && share[2] ? share[0] : -1;
    snug_random_share result = {INT64_MAX, 0, 0, batch_axis >= 0};
    int64_t inner = 1;
    for (int64_t axis = type->rank - 1; axis >= 0; axis--) {
        if (axis == cut) {
            result.run = inner * type->shape[axis];
            result.start = inner * share[1];
            result.period = inner * share[2];
        }
        inner *= axis == cut ? share[2] : type->shape[axis];
        if (axis == batch_axis)
            result.span = inner;
    }
    return result;
}

/* Maps a row-major index in the share to the index in the whole tensor. */
SNUG_ANYWHERE int64_t snug_random_whole_index(const snug_random_share *share, int64_t index)
{
    return share->period ? index / share->run * share->period + share->start + index % share->run : index;
}

/* Maps a row-major index in this micro-batch's tensor to the index in the global batch's tensor. `span` is the
 * number of elements from the batch axis inwards, or 0 for a tensor that has no batch axis. */
SNUG_ANYWHERE uint64_t snug_random_position(const snug_random_key *key, int64_t span, int64_t index)
{
    if (span == 0 || key->samples == key->global_samples)
        return (uint64_t)index;
    const int64_t per_sample = span / key->samples;
    return (uint64_t)((index / span * key->global_samples + key->first_sample) * per_sample + index % span);
}

#endif
