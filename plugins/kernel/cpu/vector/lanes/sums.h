/* Reductions of a row, and the rows of the norms. */
#ifndef CPU_LANES_SUMS_H
#define CPU_LANES_SUMS_H

#include "typed.h"

/* Float32 sums this long go into a float64 total, so that the error does not grow with the row. */
#define SUM_RUN (128 * LANES)

/* Returns the sum of a term of `i` and `n`. */
#define RETURN_SUM(count, term)                                                    \
    double total = 0;                                                              \
    for (int64_t start = 0; start < (count); start += SUM_RUN) {                   \
        floats even = {0}, odd = {0};                                              \
        const int64_t end = start + SUM_RUN < (count) ? start + SUM_RUN : (count); \
        int64_t i = start;                                                         \
        while (i + 2 * LANES <= end) {                                             \
            const int n = LANES;                                                   \
            even += (term);                                                        \
            i += LANES;                                                            \
            odd += (term);                                                         \
            i += LANES;                                                            \
        }                                                                          \
        for (; i < end; i += LANES) {                                              \
            const int n = end - i < LANES ? (int)(end - i) : LANES;                \
            even += keep(first_lanes(n), term);                                    \
        }                                                                          \
        total += horizontal_sum(even + odd);                                       \
    }                                                                              \
    return total

INLINE floats squared(floats x)
{
    return x * x;
}

INLINE floats stored(float *out, int64_t i, floats value, int n)
{
    if (out)
        store(out + i, value, n);
    return value;
}

static double row_sum(const float *x, int64_t count)
{
    RETURN_SUM(count, load_stream(x + i, n));
}

static void row_sum_each(double *sums, const float *x, int64_t pitch, int64_t lines, int64_t length)
{
    for (int64_t line = 0; line < lines; line++, x += pitch) {
        floats sum = {0};
        EACH_VECTOR(length, sum += load_stream(x + i, n));
        sums[line] += horizontal_sum(sum);
    }
}

static double row_dot(const float *x, const float *y, int64_t count)
{
    RETURN_SUM(count, load(x + i, n) * load(y + i, n));
}

static double row_deviation(const float *x, float center, int64_t count)
{
    RETURN_SUM(count, squared(load(x + i, n) - center));
}

static double row_exp_sum(float *out, const float *x, float shift, int64_t count)
{
    RETURN_SUM(count, stored(out, i, exponential(load(x + i, n) - shift), n));
}

INLINE double add_squares(const void *x, snug_dtype dtype, int64_t count)
{
    doubles sums[4] = {{0}};
    for (int64_t i = 0; i < count; i += 2 * LANES)
        UNROLLED (k, 2) {
            const int64_t start = i + k * LANES, left = count - start;
            if (left <= 0)
                break;
            if (dtype == SNUG_F32)
                prefetch_stream((const float *)x + start);
            const floats value = left >= LANES ? load_as(dtype, x, start, LANES) : load_as(dtype, x, start, (int)left);
            UNROLLED (half, 2)
                sums[2 * k + half] += to_doubles(value, half) * to_doubles(value, half);
        }
    double total = 0;
    for (int k = 0; k < LANES / 2; k++)
        total += (sums[0][k] + sums[1][k]) + (sums[2][k] + sums[3][k]);
    return total;
}

static double row_squares(const void *x, snug_dtype dtype, int64_t count)
{
    double total = 0;
    WITH_DTYPE(dtype, total = add_squares(x, known, count));
    return total;
}

/* It prefetches the lines that come next meanwhile. */
INLINE void add_some_lines(float *sums, const char *x, snug_dtype dtype, int64_t pitch, int lines, int64_t count)
{
    const int64_t size = dtype == SNUG_F32 ? 4 : 2;
    EACH_VECTOR(count, {
        floats sum = load(sums + i, n);
        UNROLLED (k, lines) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr)
            __builtin_prefetch((const void *)((uintptr_t)x + (uintptr_t)(((2 * lines + k) * pitch + i) * size)));
            sum += load_as(dtype, x, k * pitch + i, n);
        }
        store(sums + i, sum, n);
    });
}

static void row_add_lines(float *sums, const void *x, snug_dtype dtype, int64_t pitch, int64_t lines, int64_t count)
{
    const int64_t bytes = pitch * snug_dtype_bytes(dtype);
    int64_t line = 0;
    for (; line + 4 <= lines; line += 4)
        WITH_DTYPE(dtype, add_some_lines(sums, (const char *)x + line * bytes, known, pitch, 4, count));
    for (; line < lines; line++)
        add_some_lines(sums, (const char *)x + line * bytes, dtype, pitch, 1, count);
}

static void row_add_to_totals(double *totals, const float *x, int64_t count)
{
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        for (int half = 0; half < 2; half++) {
            double *at = totals + i + half * LANES / 2;
            store(at, (floats)((doubles)load(at, LANES) + to_doubles(load(x + i, LANES), half)), LANES);
        }
    for (; i < count; i++)
        totals[i] += x[i];
}

INLINE float signed_max(const float *x, float sign, int64_t count)
{
    floats best = splat(-INFINITY);
    ints nan = {0};
    EACH_VECTOR(count, {
        const floats value = load_stream(x + i, n) * sign;
        nan |= is_nan(value);
        best = lanes_max(n == LANES ? value : blend(first_lanes(n), value, best), best);
    });
    float result = best[0];
    for (int k = 1; k < LANES; k++)
        result = best[k] > result ? best[k] : result;
    return horizontal_sum(truth(nan)) != 0 ? NAN : result * sign;
}

static float row_max(const float *x, int64_t count)
{
    return signed_max(x, 1, count);
}

static float row_min(const float *x, int64_t count)
{
    return signed_max(x, -1, count);
}

INLINE floats load_or(const float *row, int64_t i, int n, float absent)
{
    return row ? load(row + i, n) : splat(absent);
}

INLINE floats standardized(layer_row row, int64_t i, int n)
{
    return (load(row.x + i, n) - row.mean) * row.rstd;
}

static void row_layer_norm(float *out, const layer_row *given)
{
    const layer_row row = *given;
    EACH_VECTOR(row.count, {
        store(out + i, mul_add(standardized(row, i, n), load_or(row.scale, i, n, 1), load_or(row.bias, i, n, 0)), n);
    });
}

static void row_layer_norm_grad(float *dx, float *dscale, float *dbias, const float *dy, const layer_row *given,
                                bool center)
{
    const layer_row row = *given;
    floats sum = {0}, dot = {0};
    EACH_VECTOR(row.count, {
        const floats gradient = load(dy + i, n), unit = standardized(row, i, n);
        const floats scaled = gradient * load_or(row.scale, i, n, 1);
        sum += scaled;
        dot = mul_add(scaled, unit, dot);
        store(dscale + i, mul_add(gradient, unit, load(dscale + i, n)), n);
        store(dbias + i, gradient + load(dbias + i, n), n);
    });
    const floats offset = splat(center ? -horizontal_sum(sum) / (float)row.count : 0);
    const floats slope = splat(-horizontal_sum(dot) / (float)row.count);
    EACH_VECTOR(row.count, {
        const floats centered = mul_add(load(dy + i, n), load_or(row.scale, i, n, 1), offset);
        store(dx + i, mul_add(standardized(row, i, n), slope, centered) * row.rstd, n);
    });
}

#endif
