/* The transforms of Winograd's F(4 x 4, 3 x 3), vectorised over channels. They interpolate at 0, infinity, and both
 * signs of NEAR and FAR, which loses less precision than the textbook's 1 and 2. */
#ifndef CPU_CONV_LANES_TRANSFORMS_H
#define CPU_CONV_LANES_TRANSFORMS_H

#include "conv/kernels.h"
#include "vector/lanes/typed.h"

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)
/* The reciprocals of Lagrange's denominators. */
#define ZERO_WEIGHT (1 / (NEAR2 * FAR2))
#define NEAR_WEIGHT (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_WEIGHT (1 / (2 * FAR2 * (FAR2 - NEAR2)))

INLINE floats add_times(floats sum, floats x, float factor)
{
    return mul_add(x, splat(factor), sum);
}

/* The values at +point and -point, from the even part and the odd part over the point. */
INLINE void at_both_signs(floats *out, floats even, floats odd, float point)
{
    out[0] = add_times(even, odd, point);
    out[1] = add_times(even, odd, -point);
}

INLINE void transform_line(winograd_role role, floats *out, const floats *x)
{
    if (role == WINOGRAD_INPUT) {
        out[0] = add_times(add_times(x[4], x[2], -(NEAR2 + FAR2)), x[0], NEAR2 * FAR2);
        at_both_signs(out + 1, add_times(x[4], x[2], -FAR2), add_times(x[3], x[1], -FAR2), NEAR);
        at_both_signs(out + 3, add_times(x[4], x[2], -NEAR2), add_times(x[3], x[1], -NEAR2), FAR);
        out[5] = add_times(add_times(x[5], x[3], -(NEAR2 + FAR2)), x[1], NEAR2 * FAR2);
    } else if (role == WINOGRAD_WEIGHT) {
        out[0] = x[0] * ZERO_WEIGHT;
        at_both_signs(out + 1, add_times(x[0], x[2], NEAR2) * NEAR_WEIGHT, x[1], NEAR * NEAR_WEIGHT);
        at_both_signs(out + 3, add_times(x[0], x[2], FAR2) * FAR_WEIGHT, x[1], FAR * FAR_WEIGHT);
        out[5] = x[2];
    } else {
        out[0] = x[0];
        at_both_signs(out + 1, add_times(x[0], x[2], NEAR2), add_times(x[1], x[3], NEAR2), NEAR);
        at_both_signs(out + 3, add_times(x[0], x[2], FAR2), add_times(x[1], x[3], FAR2), FAR);
        out[5] = x[3];
    }
}

INLINE void inverse_transform_line(winograd_role role, floats *out, const floats *x)
{
    const floats near_even = x[1] + x[2], near_odd = x[1] - x[2], far_even = x[3] + x[4], far_odd = x[3] - x[4];
    if (role == WINOGRAD_WEIGHT) {
        out[0] = add_times(add_times(x[0] * ZERO_WEIGHT, near_even, NEAR_WEIGHT), far_even, FAR_WEIGHT);
        out[1] = add_times(near_odd * (NEAR * NEAR_WEIGHT), far_odd, FAR * FAR_WEIGHT);
        out[2] = add_times(add_times(x[5], near_even, NEAR2 * NEAR_WEIGHT), far_even, FAR2 * FAR_WEIGHT);
    } else {
        out[0] = x[0] + near_even + far_even;
        out[1] = add_times(near_odd * NEAR, far_odd, FAR);
        out[2] = add_times(near_even * NEAR2, far_even, FAR2);
        out[3] = add_times(add_times(x[5], near_odd, NEAR * NEAR2), far_odd, FAR * FAR2);
    }
}

INLINE void prefetch_after(const void *data, int64_t bytes)
{
    __builtin_prefetch((const void *)((uintptr_t)data + (uintptr_t)bytes)); // NOLINT(performance-no-int-to-ptr)
}

INLINE void transform_vector(winograd_role role, snug_dtype dtype, const pixel_tile *tile, int64_t channel,
                             float *planes, int64_t plane_stride, int64_t ahead, int n)
{
    const int side = winograd_side(role);
    floats half_done[WINOGRAD_SIDE][WINOGRAD_SIDE], line[WINOGRAD_SIDE], done[WINOGRAD_SIDE];
    UNROLLED (row, side) {
        UNROLLED (column, side) {
            line[column] = load_as(dtype, tile->pixels[row][column], channel, n);
            if (role != WINOGRAD_WEIGHT && column >= side - 4)
                prefetch_after(tile->pixels[row][column], channel * (dtype == SNUG_F32 ? 4 : 2) + tile->ahead);
        }
        transform_line(role, half_done[row], line);
    }
    UNROLLED (column, WINOGRAD_SIDE) {
        UNROLLED (row, side)
            line[row] = half_done[row][column];
        transform_line(role, done, line);
        UNROLLED (row, WINOGRAD_SIDE) {
            store(planes, done[row], LANES);
            prefetch_after(planes, ahead);
            planes += plane_stride;
            __asm__("" : "+r"(planes)); /* or all 36 addresses are computed first, and spilled */
        }
    }
}

INLINE void inverse_transform_vector(winograd_role role, snug_dtype dtype, const pixel_tile *tile, int64_t channel,
                                     const float *planes, int64_t plane_stride, int64_t ahead, floats bias, int n)
{
    const int side = winograd_side(role);
    floats half_done[WINOGRAD_SIDE][WINOGRAD_SIDE], line[WINOGRAD_SIDE], done[WINOGRAD_SIDE];
    UNROLLED (column, WINOGRAD_SIDE) {
        UNROLLED (row, WINOGRAD_SIDE) {
            line[row] = load(planes, LANES);
            prefetch_after(planes, ahead);
            planes += plane_stride;
            __asm__("" : "+r"(planes));
        }
        inverse_transform_line(role, half_done[column], line);
    }
    UNROLLED (row, side) {
        UNROLLED (column, WINOGRAD_SIDE)
            line[column] = half_done[column][row];
        inverse_transform_line(role, done, line);
        UNROLLED (column, side) {
            store_as(dtype, tile->pixels[row][column], channel,
                     role == WINOGRAD_OUTPUT ? done[column] + bias : done[column], n);
            if (role == WINOGRAD_OUTPUT)
                prefetch_after(tile->pixels[row][column], channel * (dtype == SNUG_F32 ? 4 : 2) + tile->ahead);
        }
    }
}

/* Masks cost nothing in AVX-512, so there one copy of the body serves whole vectors and the last. */
#if LANES == 16
#define EACH_CHANNEL_VECTOR(count, ...)                               \
    for (int64_t i = 0, row_end = (count); i < row_end; i += LANES) { \
        const int n = (int)snug_min(row_end - i, LANES);              \
        __VA_ARGS__;                                                  \
    }
#else
#define EACH_CHANNEL_VECTOR EACH_VECTOR
#endif

INLINE void transform_as(winograd_role role, snug_dtype dtype, const pixel_tile *tile, plane_run run)
{
    EACH_CHANNEL_VECTOR(run.channels, transform_vector(role, dtype, tile, tile->shift + run.channel + i, run.planes + i,
                                                       run.stride, run.ahead, n));
}

INLINE void inverse_transform_as(winograd_role role, snug_dtype dtype, const pixel_tile *tile, plane_run run,
                                 const float *bias)
{
    EACH_CHANNEL_VECTOR(run.channels, inverse_transform_vector(role, dtype, tile, tile->shift + run.channel + i,
                                                               run.planes + i, run.stride, run.ahead,
                                                               bias ? load(bias + run.channel + i, n) : splat(0), n));
}

#endif
