/* Pooling along one line of channels-last pixels. */
#ifndef CPU_LANES_POOLS_H
#define CPU_LANES_POOLS_H

#include "functions.h"

/* Runs the body for each vector of each pixel that the taps make, which lies at `at` and reads taps `begin` to
 * `end` - 1. */
#define EACH_PIXEL_VECTOR(taps, channels, ...)                                         \
    for (int64_t pixel = 0; pixel < (taps).count; pixel++) {                           \
        const int64_t begin = (taps).first[pixel], end = (taps).first[pixel + 1];      \
        EACH_VECTOR(channels, const int64_t at = pixel * (channels) + i; __VA_ARGS__); \
    }

static void row_pool_sum(float *out, const float *line, const pool_taps *given, int64_t channels)
{
    const pool_taps taps = *given;
    EACH_PIXEL_VECTOR(taps, channels, {
        floats sum = {0};
        for (int64_t tap = begin; tap < end; tap++)
            sum = mul_add(load(line + taps.source[tap] * channels + i, n), splat(taps.weight[tap]), sum);
        store(out + at, sum, n);
    })
}

static void row_pool_max(float *out, const float *line, const pool_taps *given, int64_t channels)
{
    const pool_taps taps = *given;
    EACH_PIXEL_VECTOR(taps, channels, {
        floats best = splat(-INFINITY);
        for (int64_t tap = begin; tap < end; tap++)
            best = maximum(load(line + taps.source[tap] * channels + i, n), best);
        store(out + at, best, n);
    })
}

static void row_pool_find(float *best, int32_t *winners, const float *line, int32_t base, const pool_taps *given,
                          int64_t channels)
{
    const pool_taps taps = *given;
    EACH_PIXEL_VECTOR(taps, channels, {
        floats top = load(best + at, n), winner = load(winners + at, n);
        for (int64_t tap = begin; tap < end; tap++) {
            const floats value = fetch(line + taps.source[tap] * channels + i, n);
            const ints wins = ~((value <= top) | is_nan(top)) | ((ints)winner >> 31);
            top = pick(wins, value, top);
            winner = pick(wins, (floats)((ints){0} + (base + taps.source[tap])), winner);
        }
        store(best + at, top, n);
        store(winners + at, winner, n);
    })
}

static void row_pool_forfeit(int32_t *winners, const float *best, int64_t count)
{
    EACH_VECTOR(count, store(winners + i, (floats)((ints)load(winners + i, n) | (load(best + i, n) <= 0)), n));
}

static void row_pool_route(float *dx, const float *dy, const int32_t *winners, int32_t base, const pool_taps *given,
                           int64_t channels)
{
    const pool_taps taps = *given;
    EACH_PIXEL_VECTOR(taps, channels, {
        floats sum = load(dx + at, n);
        for (int64_t tap = begin; tap < end; tap++) {
            const int64_t window = taps.source[tap] * channels + i;
            sum += keep((ints)load(winners + window, n) == base + (int32_t)pixel, load(dy + window, n));
        }
        store(dx + at, sum, n);
    })
}

#endif
