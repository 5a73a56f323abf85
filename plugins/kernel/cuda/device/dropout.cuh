/* The masks of dropout, which are those of every other device. */
#ifndef CUDA_DEVICE_DROPOUT_CUH
#define CUDA_DEVICE_DROPOUT_CUH

#include "launch.cuh"

#include <snug/random.h>

struct dropout_rule {
    uint32_t stream;
    uint32_t threshold; /* the least word that keeps an element */
    bool keeps_any;
    float scale;
    snug_random_share share;
};

inline dropout_rule make_dropout_rule(double rate, int64_t stream, const snug_random_share &share)
{
    const int64_t threshold = dropout_threshold(rate);
    return {(uint32_t)stream, (uint32_t)threshold, threshold <= UINT32_MAX, dropout_scale(rate), share};
}

DEVICE uint64_t dropout_position(const dropout_rule &rule, const snug_random_key *key, int64_t index)
{
    return snug_random_position(key, rule.share.span, snug_random_whole_index(&rule.share, index));
}

/* Bit i says whether the element at `position + i` is kept, for i below `count`, which is at most 32. So many are
 * drawn AT_ONCE, as they share the work on the generator's key. */
template <int AT_ONCE>
DEVICE uint32_t kept_bits(const dropout_rule &rule, const snug_random_key *key, uint64_t position, int count)
{
    const uint64_t seed = (uint64_t)key->seed;
    const uint32_t step = (uint32_t)key->step;
    const int lead = (int)(position % 4);
    uint64_t bits = 0;
    ROLLED (int done = 0; rule.keeps_any && done < lead + count; done += AT_ONCE) {
        uint32_t drawn = 0;
        UNROLLED (int block = 0; block < AT_ONCE / 4; block++) {
            uint32_t words[4];
            snug_random_block(seed, step, rule.stream, position / 4 + (done / 4 + block), words);
            UNROLLED (int i = 0; i < 4; i++)
                drawn |= words[i] >= rule.threshold ? 1U << (4 * block + i) : 0;
        }
        bits |= (uint64_t)drawn << done;
    }
    return (uint32_t)(bits >> lead);
}

#endif
