/* Pooling along one line of channels-last pixels. */
#ifndef CPU_LANES_POOLS_H
#define CPU_LANES_POOLS_H

#include "functions.h"

/* Like EACH_VECTOR, for a body that may run twice on an element: a last vector moves back until it is whole. */
#define EACH_OVERLAPPING_VECTOR(count, ...)       \
    do {                                          \
        if ((count) < LANES) {                    \
            const int i = 0, n = (int)(count);    \
            __VA_ARGS__;                          \
            break;                                \
        }                                         \
        const int n = LANES;                      \
        int64_t i = 0;                            \
        for (; i + LANES < (count); i += LANES) { \
            __VA_ARGS__;                          \
        }                                         \
        i = (count)-LANES;                        \
        __VA_ARGS__;                              \
    } while (0)

/* Runs the body for each vector of each pixel that the taps make, which lies at `at` and reads taps `begin` to
 * `end` - 1. */
#define EACH_PIXEL_VECTOR(taps, channels, ...)                                         \
    for (int64_t pixel = 0; pixel < (taps).count; pixel++) {                           \
        const int64_t begin = (taps).first[pixel], end = (taps).first[pixel + 1];      \
        EACH_VECTOR(channels, const int64_t at = pixel * (channels) + i; __VA_ARGS__); \
    }

static void row_pool_gather(float *out, const float *x, const pool_term *term, int64_t count)
{
    const floats least = splat(term->fused_relu ? 0 : -INFINITY), weight = splat(term->maximum ? 1 : term->weight);
    if (term->first)
        EACH_VECTOR(count, store(out + i, lanes_max(least, load_stream(x + i, n)) * weight, n));
    else if (term->maximum)
        EACH_VECTOR(count, store(out + i, maximum(load(out + i, n), lanes_max(least, load_stream(x + i, n))), n));
    else
        EACH_VECTOR(count,
                    store(out + i, mul_add(lanes_max(least, load_stream(x + i, n)), weight, load(out + i, n)), n));
}

static void row_pool_sum(float *out, const float *line, const pool_taps *given, int64_t channels)
{
    const pool_taps taps = *given;
    for (int64_t pixel = 0; pixel < taps.count; pixel++, out += channels) {
        const int64_t begin = taps.first[pixel], end = taps.first[pixel + 1];
        /* Most pools and their gradients have one tap or two, which need no inner loop. */
        if (end - begin == 1) {
            const float *only = line + taps.source[begin] * channels, weight = taps.weight[begin];
            EACH_OVERLAPPING_VECTOR(channels, store(out + i, load(only + i, n) * weight, n));
        } else if (end - begin == 2) {
            const float *left = line + taps.source[begin] * channels, *right = line + taps.source[begin + 1] * channels;
            const floats left_weight = splat(taps.weight[begin]), right_weight = splat(taps.weight[begin + 1]);
            EACH_OVERLAPPING_VECTOR(
                channels,
                store(out + i, mul_add(load(right + i, n), right_weight, load(left + i, n) * left_weight), n));
        } else {
            EACH_OVERLAPPING_VECTOR(channels, {
                floats sum = {0};
                for (int64_t tap = begin; tap < end; tap++)
                    sum = mul_add(load(line + taps.source[tap] * channels + i, n), splat(taps.weight[tap]), sum);
                store(out + i, sum, n);
            });
        }
    }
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

static void row_pool_argmax(float *best, int32_t *argmaxes, const float *line, int32_t base, const pool_taps *given,
                            int64_t channels)
{
    const pool_taps taps = *given;
    EACH_PIXEL_VECTOR(taps, channels, {
        floats top = load(best + at, n), winner = load(argmaxes + at, n);
        for (int64_t tap = begin; tap < end; tap++) {
            const floats value = load_stream(line + taps.source[tap] * channels + i, n);
            const ints wins = ~((value <= top) | is_nan(top)) | ((ints)winner >> 31);
            top = blend(wins, value, top);
            winner = blend(wins, (floats)((ints){0} + (base + taps.source[tap])), winner);
        }
        store(best + at, top, n);
        store(argmaxes + at, winner, n);
    })
}

static void row_pool_relu_mask(int32_t *argmaxes, const float *best, int64_t count)
{
    EACH_VECTOR(count, store(argmaxes + i, (floats)((ints)load(argmaxes + i, n) | (load(best + i, n) <= 0)), n));
}

static void row_pool_route(float *dx, const float *dy, const int32_t *argmaxes, int32_t base, const pool_taps *given,
                           int64_t channels)
{
    const pool_taps taps = *given;
    EACH_PIXEL_VECTOR(taps, channels, {
        floats sum = load(dx + at, n);
        for (int64_t tap = begin; tap < end; tap++) {
            const int64_t window = taps.source[tap] * channels + i;
            sum += keep((ints)load(argmaxes + window, n) == base + (int32_t)pixel, load(dy + window, n));
        }
        store(dx + at, sum, n);
    })
}

#endif
