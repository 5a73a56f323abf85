/* The transforms of Winograd's F(4 x 4, 3 x 3), vectorised over channels. They interpolate at 0, infinity, and both
 * signs of NEAR and FAR, which loses less precision than the textbook's 1 and 2. */
#ifndef CPU_DNN_LANES_TRANSFORMS_H
#define CPU_DNN_LANES_TRANSFORMS_H

#include "moves.h"

#define PLANE_AHEAD (2 * LINE_FLOATS) /* the planes are more streams than the hardware fetches ahead by itself */

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)
/* The reciprocals of Lagrange's denominators. */
#define ZERO_WEIGHT (1 / (NEAR2 * FAR2))
#define NEAR_WEIGHT (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_WEIGHT (1 / (2 * FAR2 * (FAR2 - NEAR2)))

INLINE int side_of(winograd_role role)
{
    return role == WINOGRAD_INPUT ? WINOGRAD_SIDE : role == WINOGRAD_WEIGHT ? 3 : 4;
}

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

INLINE void spread_line(winograd_role role, floats *out, const floats *x)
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

INLINE void collect_line(winograd_role role, floats *out, const floats *x)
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

INLINE bool tile_has(const pixel_tile *tile, int axis, int index)
{
    return index >= tile->first[axis] && index < tile->end[axis];
}

INLINE int64_t tile_offset(const pixel_tile *tile, int row, int column)
{
    return (row - tile->first[0]) * tile->pixels.row_stride + (column - tile->first[1]) * tile->pixels.column_stride;
}

INLINE void spread_vector(winograd_role role, snug_dtype dtype, const pixel_tile *tile, float *planes,
                          int64_t plane_stride, int64_t channel, int n)
{
    const int side = side_of(role);
    floats half_done[WINOGRAD_SIDE][WINOGRAD_SIDE], line[WINOGRAD_SIDE];
    for (int row = 0; row < side; row++) {
        UNROLLED(column, side)
        {
            const int64_t offset = tile_offset(tile, row, column) + channel;
            const bool exists = tile_has(tile, 0, row) && tile_has(tile, 1, column);
            line[column] = exists ? load_as(dtype, tile->pixels.data, offset, n) : splat(0);
            if (role != WINOGRAD_WEIGHT && column >= side - 4)
                fetch_element(dtype, tile->pixels.data, offset + tile->upcoming);
        }
        spread_line(role, half_done[row], line);
    }
    for (int column = 0; column < WINOGRAD_SIDE; column++) {
        floats done[WINOGRAD_SIDE];
        UNROLLED(row, side)
        line[row] = half_done[row][column];
        spread_line(role, done, line);
        UNROLLED(row, WINOGRAD_SIDE)
        {
            const int64_t offset = (column * WINOGRAD_SIDE + row) * plane_stride + channel;
            store(planes + offset, done[row], LANES);
            fetch_element(SNUG_F32, planes, offset + PLANE_AHEAD);
        }
    }
}

INLINE void collect_vector(winograd_role role, snug_dtype dtype, const pixel_tile *tile, const float *planes,
                           int64_t plane_stride, floats bias, int64_t channel, int n)
{
    const int side = side_of(role);
    floats half_done[WINOGRAD_SIDE][WINOGRAD_SIDE], line[WINOGRAD_SIDE];
    for (int column = 0; column < WINOGRAD_SIDE; column++) {
        UNROLLED(row, WINOGRAD_SIDE)
        {
            const int64_t offset = (column * WINOGRAD_SIDE + row) * plane_stride + channel;
            line[row] = load(planes + offset, LANES);
            fetch_element(SNUG_F32, planes, offset + PLANE_AHEAD);
        }
        collect_line(role, half_done[column], line);
    }
    for (int row = 0; row < tile->end[0]; row++) {
        floats done[WINOGRAD_SIDE];
        UNROLLED(column, WINOGRAD_SIDE)
        line[column] = half_done[column][row];
        collect_line(role, done, line);
        UNROLLED(column, side)
        {
            const int64_t offset = tile_offset(tile, row, column) + channel;
            if (column < tile->end[1])
                store_as(dtype, tile->pixels.data, offset, done[column] + bias, n);
            if (role != WINOGRAD_WEIGHT)
                fetch_element(dtype, tile->pixels.data, offset + tile->upcoming);
        }
    }
}

INLINE void spread_as(winograd_role role, snug_dtype dtype, pixel_tile tile, float *planes, int64_t plane_stride)
{
    EACH_VECTOR(tile.channels, spread_vector(role, dtype, &tile, planes, plane_stride, i, n));
}

INLINE void collect_as(winograd_role role, snug_dtype dtype, pixel_tile tile, const float *planes, int64_t plane_stride,
                       const float *bias)
{
    EACH_VECTOR(tile.channels,
                collect_vector(role, dtype, &tile, planes, plane_stride, bias ? load(bias + i, n) : splat(0), i, n));
}

/* Weights are always float32 here. The two 16-bit types share their code, and tell themselves apart as they run. */
static void tile_spread(winograd_role role, const pixel_tile *tile, float *planes, int64_t plane_stride)
{
    const snug_dtype narrow = tile->pixels.dtype == SNUG_BF16 ? SNUG_BF16 : SNUG_F16;
    const bool wide = tile->pixels.dtype == SNUG_F32;
    if (role == WINOGRAD_WEIGHT)
        spread_as(WINOGRAD_WEIGHT, SNUG_F32, *tile, planes, plane_stride);
    else if (role == WINOGRAD_INPUT && wide)
        spread_as(WINOGRAD_INPUT, SNUG_F32, *tile, planes, plane_stride);
    else if (role == WINOGRAD_INPUT)
        spread_as(WINOGRAD_INPUT, narrow, *tile, planes, plane_stride);
    else if (wide)
        spread_as(WINOGRAD_OUTPUT, SNUG_F32, *tile, planes, plane_stride);
    else
        spread_as(WINOGRAD_OUTPUT, narrow, *tile, planes, plane_stride);
}

static void tile_collect(winograd_role role, const pixel_tile *tile, const float *planes, int64_t plane_stride,
                         const float *bias)
{
    const snug_dtype narrow = tile->pixels.dtype == SNUG_BF16 ? SNUG_BF16 : SNUG_F16;
    if (role == WINOGRAD_WEIGHT)
        collect_as(WINOGRAD_WEIGHT, SNUG_F32, *tile, planes, plane_stride, NULL);
    else if (tile->pixels.dtype == SNUG_F32)
        collect_as(WINOGRAD_OUTPUT, SNUG_F32, *tile, planes, plane_stride, bias);
    else
        collect_as(WINOGRAD_OUTPUT, narrow, *tile, planes, plane_stride, bias);
}

#endif
