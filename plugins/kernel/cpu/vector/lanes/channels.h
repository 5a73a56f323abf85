/* The rows of batch and group norms. Memory is their limit, so they read and write each type as it lies. */
#ifndef CPU_LANES_CHANNELS_H
#define CPU_LANES_CHANNELS_H

#include "typed.h"

/* Takes a vector of one of several lines, and prefetches the same of the lines that follow them. */
INLINE floats line_vector(snug_dtype dtype, const void *data, channel_lines lines, int64_t at, int n)
{
    const uintptr_t next = (uintptr_t)(at + lines.count * lines.pitch) * (dtype == SNUG_F32 ? 4 : 2);
    __builtin_prefetch((const void *)((uintptr_t)data + next)); // NOLINT(performance-no-int-to-ptr)
    return n == LANES ? load_near(dtype, data, at) : load_as(dtype, data, at, n);
}

/* The sign is tested on the very expression that the forward pass computes. */
INLINE floats masked_gradient(floats dy, floats centered, floats gain, floats bias, bool fused_relu)
{
    return fused_relu ? keep(~(mul_add(centered, gain, bias) <= 0), dy) : dy;
}

INLINE void sum_vector(snug_dtype dtype, float *first, float *second, channel_lines lines, channel_row row,
                       bool gradient, int64_t i, int n)
{
    const floats center = load(row.center + i, n), none = {0};
    const floats gain = row.fused_relu ? load(row.gain + i, n) : none,
                 bias = row.fused_relu ? load(row.bias + i, n) : none;
    floats sum = {0}, dot = {0};
    UNROLLED (line, lines.count) {
        const int64_t at = i + line * lines.pitch;
        const floats centered = line_vector(dtype, lines.x, lines, at, n) - center;
        floats term = centered;
        if (gradient)
            term = masked_gradient(line_vector(dtype, lines.dy, lines, at, n), centered, gain, bias, row.fused_relu);
        sum += term;
        dot = mul_add(term, centered, dot);
    }
    store(first + i, load(first + i, n) + sum, n);
    store(second + i, load(second + i, n) + dot, n);
}

/* Runs the body for each vector, with the type and the count of lines as constants. */
#define EACH_LINE_VECTOR(lines, ...)                  \
    WITH_DTYPE((lines).dtype, {                       \
        if ((lines).count == CHANNEL_LINES) {         \
            (lines).count = CHANNEL_LINES;            \
            EACH_VECTOR((lines).length, __VA_ARGS__); \
        } else {                                      \
            (lines).count = 1;                        \
            EACH_VECTOR((lines).length, __VA_ARGS__); \
        }                                             \
    })

static void row_channel_sums(float *first, float *second, const channel_lines *given, const channel_row *factors)
{
    channel_lines lines = *given;
    const channel_row row = *factors;
    if (lines.dy)
        EACH_LINE_VECTOR(lines, sum_vector(known, first, second, lines, row, true, i, n));
    else
        EACH_LINE_VECTOR(lines, sum_vector(known, first, second, lines, row, false, i, n));
}

INLINE void gradient_vector(snug_dtype dtype, void *dx, channel_lines lines, channel_row row, int64_t i, int n)
{
    const floats center = load(row.center + i, n), gain = load(row.gain + i, n), bias = load(row.bias + i, n);
    const floats slope = load(row.slope + i, n), offset = load(row.offset + i, n);
    UNROLLED (line, lines.count) {
        const int64_t at = i + line * lines.pitch;
        const floats centered = line_vector(dtype, lines.x, lines, at, n) - center;
        const floats dy =
            masked_gradient(line_vector(dtype, lines.dy, lines, at, n), centered, gain, bias, row.fused_relu);
        prefetch_stream((const char *)dx + at * (dtype == SNUG_F32 ? 4 : 2));
        store_as(dtype, dx, at, mul_add(dy, gain, mul_add(centered, slope, offset)), n);
    }
}

static void row_channel_grad(void *dx, const channel_lines *given, const channel_row *factors)
{
    channel_lines lines = *given;
    const channel_row row = *factors;
    EACH_LINE_VECTOR(lines, gradient_vector(known, dx, lines, row, i, n));
}

INLINE floats term_at(snug_dtype dtype, norm_term term, bool normalized, int64_t row, int64_t i, int n)
{
    const floats x = load_stream_as(dtype, term.x, row + i, n);
    return normalized ? mul_add(x - load(term.center + i, n), load(term.gain + i, n), load(term.bias + i, n)) : x;
}

/* A non-temporal store of a whole, aligned vector. */
INLINE void store_past_cache(snug_dtype dtype, void *to, int64_t index, floats value)
{
#if LANES > 4
    if (dtype == SNUG_F32) {
        X86(stream_ps)((float *)to + index, value);
        return;
    }
    const halves narrow = dtype == SNUG_BF16 ? to_bfloat16(value) : to_float16(value);
#if LANES == 16
    _mm256_stream_si256((void *)((uint16_t *)to + index), (__m256i)narrow);
#else
    _mm_stream_si128((void *)((uint16_t *)to + index), (__m128i)narrow);
#endif
#else
    store_as(dtype, to, index, value, LANES);
#endif
}

INLINE void sum_norms_as(snug_dtype dtype, norm_sum sum, int terms, bool both_normalized, int64_t first, int64_t end)
{
    const floats least = splat(sum.fused_relu ? 0 : -INFINITY);
    for (int64_t row = first * sum.channels; row < end * sum.channels; row += sum.channels)
        EACH_VECTOR(sum.channels, {
            floats total = term_at(dtype, sum.terms[0], true, row, i, n);
            if (terms == 2)
                total += term_at(dtype, sum.terms[1], both_normalized, row, i, n);
            if (sum.bypasses_cache) {
                store_past_cache(dtype, sum.out, row + i, lanes_max(least, total));
            } else {
                prefetch_stream((const char *)sum.out + (row + i) * (dtype == SNUG_F32 ? 4 : 2));
                store_as(dtype, sum.out, row + i, lanes_max(least, total), n);
            }
        });
#if LANES > 4
    if (sum.bypasses_cache)
        _mm_sfence();
#endif
}

static void rows_sum_norms(const norm_sum *sum, int64_t first, int64_t end)
{
    if (!sum->terms[1].x)
        WITH_DTYPE(sum->dtype, sum_norms_as(known, *sum, 1, false, first, end));
    else if (!sum->terms[1].center)
        WITH_DTYPE(sum->dtype, sum_norms_as(known, *sum, 2, false, first, end));
    else
        WITH_DTYPE(sum->dtype, sum_norms_as(known, *sum, 2, true, first, end));
}

#endif
