/* Dropout, with the words of snug/random.h made many blocks at a time. */
#ifndef CPU_LANES_DROPOUT_H
#define CPU_LANES_DROPOUT_H

#include "common/util.h"
#include "functions.h"

enum {
    PHILOX_CHAINS = LANES == 16 ? 4 : 3, /* independent work that hides a multiplication's latency */
    PHILOX_BLOCKS = PHILOX_CHAINS * LANES / 2,
    PHILOX_WORDS = 4 * PHILOX_BLOCKS,
    DROPOUT_WORDS = 8 * PHILOX_WORDS
};

/* Which block of a chain each lane computes, so that `interleave` puts the words in order. */
INLINE longs philox_order(void)
{
    longs order;
    for (int lane = 0; lane < LANES / 2; lane++)
        order[lane] = (uint64_t)lane / 2 + (uint64_t)lane % 2 * (LANES / 4);
    return order;
}

/* The four words of each block (first + k * stride) / 4, for k below PHILOX_BLOCKS. Each word of the state lives in
 * the low half of a 64-bit lane, and the high half holds anything. */
static void philox(uint32_t *out, const dropout_stream *stream, uint64_t first, uint64_t stride)
{
    const longs zero = {0}, start = first + philox_order() * stride;
    longs a[PHILOX_CHAINS], b[PHILOX_CHAINS], c[PHILOX_CHAINS], d[PHILOX_CHAINS];
#pragma GCC unroll 4
    for (int k = 0; k < PHILOX_CHAINS; k++) {
        a[k] = (start + (uint64_t)k * (LANES / 2) * stride) >> 2;
        b[k] = a[k] >> 32;
        c[k] = zero + stream->step;
        d[k] = zero + stream->stream;
    }
    longs key0 = zero + stream->seed, key1 = key0 >> 32;
    for (int round = 0; round < 10; round++) {
#pragma GCC unroll 4
        for (int k = 0; k < PHILOX_CHAINS; k++) {
            const longs low = multiply_low(a[k], zero + SNUG_PHILOX_MULTIPLIER_0);
            const longs high = multiply_low(c[k], zero + SNUG_PHILOX_MULTIPLIER_1);
            a[k] = high >> 32 ^ (b[k] ^ key0);
            c[k] = low >> 32 ^ (d[k] ^ key1);
            b[k] = high;
            d[k] = low;
        }
        key0 += SNUG_PHILOX_KEY_STEP_0;
        key1 += SNUG_PHILOX_KEY_STEP_1;
    }
#pragma GCC unroll 4
    for (int k = 0; k < PHILOX_CHAINS; k++) {
        const longs front = (a[k] & UINT32_MAX) | b[k] << 32, back = (c[k] & UINT32_MAX) | d[k] << 32;
        store(out + 2 * k * LANES, (floats)interleave(front, back, false), LANES);
        store(out + (2 * k + 1) * LANES, (floats)interleave(front, back, true), LANES);
    }
}

/* Returns where in `scratch` the words of `count` positions start. */
static const uint32_t *random_words(uint32_t *scratch, const dropout_stream *stream, uint64_t first, uint64_t stride,
                                    uint64_t count)
{
    if (stride == 1) {
        for (uint64_t made = 0; made < first % 4 + count; made += PHILOX_WORDS)
            philox(scratch + made, stream, first + made, 4);
        return scratch + first % 4;
    }
    for (uint64_t made = 0; made < count; made += PHILOX_BLOCKS) {
        uint32_t blocks[PHILOX_WORDS];
        philox(blocks, stream, first + made * stride, stride);
        for (uint64_t k = 0; k < PHILOX_BLOCKS; k++)
            scratch[made + k] = blocks[4 * k + (first + (made + k) * stride) % 4];
    }
    return scratch;
}

INLINE int32_t least_kept(const dropout_stream *stream)
{
    return (int32_t)ceilf(stream->rate * 0x1p24F);
}

INLINE ints is_kept(const uint32_t *random, int n, int32_t least)
{
    return (ints)((words)load(random, n) >> 8) >= least;
}

static void row_dropout(float *out, const float *x, const dropout_stream *stream, uint64_t first, int64_t stride,
                        int64_t count)
{
    const int32_t least = least_kept(stream);
    const float scale = stream->scale;
    uint32_t scratch[DROPOUT_WORDS + PHILOX_WORDS];
    for (int64_t start = 0; start < count; start += DROPOUT_WORDS) {
        const int64_t length = snug_min(count - start, DROPOUT_WORDS);
        const uint32_t *random =
            random_words(scratch, stream, first + (uint64_t)(start * stride), (uint64_t)stride, (uint64_t)length);
        EACH_VECTOR(length, {
            const ints kept = is_kept(random + i, n, least);
            store(out + start + i, keep(kept, load(x + start + i, n) * scale), n);
        });
    }
}

#endif
