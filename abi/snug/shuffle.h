/* A batch's part of a shuffle. */
#ifndef SNUG_SHUFFLE_H
#define SNUG_SHUFFLE_H

#include "random.h"

/* Replaces each index by its snug_random_permute. One index is a long chain of products that wait for each other, so
 * taking many through each round together is several times as fast. */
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

#endif
