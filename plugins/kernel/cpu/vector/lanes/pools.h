/* Pooling along one line of channels-last pixels. */
#ifndef CPU_LANES_POOLS_H
#define CPU_LANES_POOLS_H

#include "typed.h"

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

INLINE void gather_as(snug_dtype dtype, float *out, const void *x, pool_term term, int64_t count)
{
    const floats least = splat(term.fused_relu ? 0 : -INFINITY), weight = splat(term.maximum ? 1 : term.weight);
    if (term.first)
        EACH_VECTOR(count, store(out + i, lanes_max(least, load_stream_as(dtype, x, i, n)) * weight, n));
    else if (term.maximum)
        EACH_VECTOR(count,
                    store(out + i, maximum(load(out + i, n), lanes_max(least, load_stream_as(dtype, x, i, n))), n));
    else
        EACH_VECTOR(
            count,
            store(out + i, mul_add(lanes_max(least, load_stream_as(dtype, x, i, n)), weight, load(out + i, n)), n));
}

static void row_pool_gather(float *out, const void *x, const pool_term *term, int64_t count)
{
    WITH_DTYPE(term->dtype, gather_as(known, out, x, *term, count));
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

static void row_pool_relu_grad(void *dx, const float *sums, const void *x, snug_dtype dtype, int64_t count)
{
    WITH_DTYPE(dtype, EACH_VECTOR(count, store_as(known, dx, i,
                                                  keep(~(load_stream_as(known, x, i, n) <= 0), load(sums + i, n)), n)));
}

enum { POOL_VECTORS = 4 }; /* that share the work of finding a tap */

/* Runs the body for each pixel that a window makes, and for `vectors` of `n` channels from channel `i` on. */
#define EACH_PIXEL_STRIP(window, ...)                                                                             \
    WITH_DTYPE((window).dtype, for (int64_t pixel = 0; pixel < (window).taps.count; pixel++) {                    \
        int64_t i = 0;                                                                                            \
        for (const int vectors = POOL_VECTORS, n = LANES; i + vectors * n <= (window).channels; i += vectors * n) \
            __VA_ARGS__;                                                                                          \
        for (const int vectors = 1, n = LANES; i + n <= (window).channels; i += n)                                \
            __VA_ARGS__;                                                                                          \
        for (const int vectors = 1, n = (int)((window).channels - i); i < (window).channels; i += n)              \
            __VA_ARGS__;                                                                                          \
    })

/* It goes backwards, so that the first of equal maxima, or the first NaN, is the last to win. */
INLINE void argmax_strip(snug_dtype dtype, int32_t *argmaxes, const pool_window *x, bool fused_relu, int64_t pixel,
                         int64_t i, int vectors, int n)
{
    floats top[POOL_VECTORS], winner[POOL_VECTORS];
    UNROLLED (v, vectors) {
        top[v] = splat(-INFINITY);
        winner[v] = (floats)((ints){0} - 1);
    }
    for (int64_t line = x->line_count - 1; line >= 0; line--)
        for (int64_t tap = x->taps.first[pixel + 1] - 1; tap >= x->taps.first[pixel]; tap--) {
            const int64_t at = x->lines[line].offset + x->taps.source[tap] * x->channels + i;
            const floats place = (floats)((ints){0} + (x->lines[line].place + x->taps.source[tap]));
            UNROLLED (v, vectors) {
                const floats value = load_stream_as(dtype, x->data, at + v * LANES, n);
                const ints wins = (value >= top[v]) | is_nan(value);
                top[v] = blend(wins, value, top[v]);
                winner[v] = blend(wins, place, winner[v]);
            }
        }
    UNROLLED (v, vectors)
        store(argmaxes + pixel * x->channels + i + v * LANES,
              fused_relu ? (floats)((ints)winner[v] | (top[v] <= 0)) : winner[v], n);
}

static void row_pool_argmax(int32_t *argmaxes, const pool_window *given, bool fused_relu)
{
    const pool_window x = *given;
    EACH_PIXEL_STRIP(x, argmax_strip(known, argmaxes, &x, fused_relu, pixel, i, vectors, n));
}

INLINE void route_strip(snug_dtype dtype, void *dx, const pool_window *dy, const int32_t *argmaxes, int32_t place,
                        int64_t pixel, int64_t i, int vectors, int n)
{
    floats sums[POOL_VECTORS] = {0};
    for (int64_t line = 0; line < dy->line_count; line++)
        for (int64_t tap = dy->taps.first[pixel]; tap < dy->taps.first[pixel + 1]; tap++) {
            const int64_t at = dy->lines[line].offset + dy->taps.source[tap] * dy->channels + i;
            UNROLLED (v, vectors)
                sums[v] += keep((ints)load(argmaxes + at + v * LANES, n) == place + (int32_t)pixel,
                                load_as(dtype, dy->data, at + v * LANES, n));
        }
    UNROLLED (v, vectors)
        store_as(dtype, dx, pixel * dy->channels + i + v * LANES, sums[v], n);
}

static void row_pool_route(void *dx, const pool_window *given, const int32_t *argmaxes, int32_t place)
{
    const pool_window dy = *given;
    EACH_PIXEL_STRIP(dy, route_strip(known, dx, &dy, argmaxes, place, pixel, i, vectors, n));
}

#endif
