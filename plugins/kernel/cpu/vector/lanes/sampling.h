/* Sampling at the points of a grid. Taps are found for a vector of points, and then applied to vectors of channels. */
#ifndef CPU_LANES_SAMPLING_H
#define CPU_LANES_SAMPLING_H

#include "typed.h"

enum { MOST_TAPS = 4, MOST_CORNERS = 64 };

/* Along one axis. A slope is the weight's derivative by the coordinate. */
typedef struct axis_taps {
    ints indexes[MOST_TAPS];
    floats weights[MOST_TAPS], slopes[MOST_TAPS];
} axis_taps;

INLINE floats reflect(floats index, float length, bool aligned)
{
    const float period = aligned && length > 1 ? 2 * (length - 1) : 2 * length;
    const floats phase = index - round_down(index / period) * period;
    return -lanes_max(-phase, phase - (period - (float)!aligned));
}

INLINE void find_taps(const sample_run *run, int taps, floats coordinate, float length, axis_taps *out)
{
    const float scale = (length - (float)run->aligned) / 2;
    const floats at = coordinate * scale + (length - 1) / 2;
    const floats whole = taps == 1 ? round_to_even(at) : round_down(at), past = at - whole;
    for (int k = 0; k < taps; k++) {
        const int offset = k - (taps == MOST_TAPS);
        const float side = offset > 0 ? -1 : 1;
        const floats distance = (past - (float)offset) * side,
                     index = blend(is_nan(whole), splat(0), whole) + (float)offset;
        floats weight = taps == 1 ? splat(1) : 1 - distance, slope = splat(taps == 1 ? 0 : -1);
        if (taps == MOST_TAPS) {
            const bool near = offset == 0 || offset == 1;
            weight = near ? POLYNOMIAL(distance, 1.25F, -2.25F, 0, 1) : POLYNOMIAL(distance, -0.75F, 3.75F, -6, 3);
            slope = near ? POLYNOMIAL(distance, 3.75F, -4.5F, 0) : POLYNOMIAL(distance, -2.25F, 7.5F, -6);
        }
        const floats within = run->reflects ? reflect(index, length, run->aligned) : index;
        const floats clamped = -lanes_max(-lanes_max(within, splat(0)), splat(1 - length));
        const ints counts = run->has_zeros ? index == clamped : ~(ints){0};
        out->indexes[k] = __builtin_convertvector(clamped, ints);
        out->weights[k] = keep(counts, weight);
        out->slopes[k] = keep(counts, slope * (side * scale));
    }
}

/* Its weight or, unless `sloped` is -1, the derivative of that by this axis's coordinate. */
INLINE floats corner_weight(const axis_taps *axes, int rank, int taps, int corner, int sloped)
{
    floats weight = splat(1);
    for (int axis = 0; axis < rank; axis++, corner /= taps)
        weight *= (axis == sloped ? axes[axis].slopes : axes[axis].weights)[corner % taps];
    return weight;
}

/* The corners around a vector of points, as pixels of x. */
typedef struct corner_set {
    _Alignas(64) int32_t pixels[MOST_CORNERS][LANES];
    float weights[MOST_CORNERS][LANES];
} corner_set;

INLINE void mix_corners(float *y, const float *x, int64_t channels, const corner_set *set, int corners, int points)
{
    for (int point = 0; point < points; point++, y += channels)
        EACH_VECTOR(channels, {
            floats sum = {0};
            UNROLLED (k, corners)
                sum = mul_add(load(x + set->pixels[k][point] * channels + i, n), splat(set->weights[k][point]), sum);
            store(y + i, sum, n);
        });
}

INLINE void add_to_corners(float *dx, const float *dy, int64_t channels, const corner_set *set, int corners, int points)
{
    for (int point = 0; point < points; point++, dy += channels)
        for (int k = 0; k < corners; k++) {
            float *sums = dx + set->pixels[k][point] * channels;
            const float weight = set->weights[k][point];
            /* Neighbours share pixels, and a partial vector is slow to read just after it was written. */
            int64_t i = 0;
            for (; i + LANES <= channels; i += LANES)
                store(sums + i, mul_add(load(dy + i, LANES), splat(weight), load(sums + i, LANES)), LANES);
            for (; i < channels; i++)
                sums[i] += dy[i] * weight;
        }
}

/* Writes the gradients of the points' coordinates. */
INLINE void slope_corners(float *dgrid, const float *dy, const sample_run *run, const corner_set *set,
                          const axis_taps *axes, int rank, int taps, int corners, int points)
{
    const int64_t channels = run->channels;
    _Alignas(64) float dots[MOST_CORNERS][LANES];
    for (int point = 0; point < points; point++, dy += channels)
        for (int k = 0; k < corners; k++) {
            const float *x = run->x + set->pixels[k][point] * channels;
            floats sum = {0};
            EACH_VECTOR(channels, sum = mul_add(load(x + i, n), load(dy + i, n), sum));
            dots[k][point] = horizontal_sum(sum);
        }
    for (int axis = 0; axis < rank; axis++) {
        floats sum = {0};
        for (int k = 0; k < corners; k++)
            sum = mul_add(load(dots[k], points), corner_weight(axes, rank, taps, k, axis), sum);
        for (int point = 0; point < points; point++)
            dgrid[point * rank + rank - 1 - axis] = sum[point];
    }
}

INLINE void sample_points(const sample_run *run, int rank, int taps)
{
    const int corners = taps * (rank > 1 ? taps : 1) * (rank > 2 ? taps : 1);
    const int64_t channels = run->channels;
    for (int64_t first = run->first; first < run->end; first += LANES) {
        const int points = run->end - first < LANES ? (int)(run->end - first) : LANES;
        axis_taps axes[3];
        corner_set set;
        for (int axis = 0; axis < rank; axis++) {
            _Alignas(64) float coordinates[LANES] = {0};
            for (int point = 0; point < points; point++)
                coordinates[point] = run->grid[(first + point) * rank + rank - 1 - axis];
            find_taps(run, taps, load(coordinates, LANES), (float)run->lengths[axis], &axes[axis]);
        }
        for (int k = 0; k < corners; k++) {
            ints pixel = {0};
            for (int axis = 0, rest = k; axis < rank; axis++, rest /= taps)
                pixel = pixel * run->lengths[axis] + axes[axis].indexes[rest % taps];
            store(set.pixels[k], (floats)pixel, LANES);
            store(set.weights[k], corner_weight(axes, rank, taps, k, -1), LANES);
        }
        if (!run->dy)
            mix_corners(run->out + first * channels, run->x, channels, &set, corners, points);
        else if (!run->x)
            add_to_corners(run->out, run->dy + first * channels, channels, &set, corners, points);
        else
            slope_corners(run->out + first * rank, run->dy + first * channels, run, &set, axes, rank, taps, corners,
                          points);
    }
}

static void run_sample_grid(const sample_run *run)
{
    if (run->rank == 2 && run->taps == 2)
        sample_points(run, 2, 2);
    else
        sample_points(run, run->rank, run->taps);
}

#endif
