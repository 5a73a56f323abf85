/* Rotary positions and gated activations, on rows of any floating-point type. */
#ifndef CPU_LANES_TRANSFORMER_H
#define CPU_LANES_TRANSFORMER_H

#include "typed.h"

INLINE void rotate_heads(const rotary_row row, snug_dtype dtype)
{
    for (int64_t head = 0; head < row.heads; head++) {
        const int64_t from = head * row.x_pitch, to = head * row.out_pitch;
        EACH_VECTOR(row.pairs, {
            const floats a = load_as(dtype, row.x, from + i, n), b = load_as(dtype, row.x, from + row.pairs + i, n);
            const floats cos = load(row.cos + i, n), sin = load(row.sin + i, n) * row.sign;
            store_as(dtype, row.out, to + i, a * cos - b * sin, n);
            store_as(dtype, row.out, to + row.pairs + i, b * cos + a * sin, n);
        });
    }
}

static void row_rotate(const rotary_row *row)
{
    WITH_DTYPE(row->dtype, rotate_heads(*row, known));
}

INLINE floats load_ahead(snug_dtype dtype, const void *from, int64_t index, int n)
{
    return dtype == SNUG_F32 ? load_stream((const float *)from + index, n) : load_as(dtype, from, index, n);
}

/* The activation is x times this. */
INLINE floats gate_of(map_operation activation, floats x)
{
    return activation == MAP_silu ? sigmoid(x) : activation == MAP_gelu ? normal_cdf(x, gaussian(x)) : gelu_gate(x);
}

INLINE floats slope_of(map_operation activation, floats x, floats gate)
{
    if (activation == MAP_gelu)
        return gelu_derivative(x);
    return gated_derivative(
        x, gate, activation == MAP_silu ? splat(1) : mul_add(x * x, splat(3 * GELU_CUBIC), splat(GELU_LINEAR)));
}

INLINE void gate_row(const gated_row row, snug_dtype dtype, map_operation activation)
{
    void *product = row.out[row.dy ? 2 : 0];
    EACH_VECTOR(row.count, {
        const floats x = load_ahead(dtype, row.gate, i, n), up = load_ahead(dtype, row.up, i, n);
        const floats gate = gate_of(activation, x);
        if (row.dy) {
            const floats dy = load_ahead(dtype, row.dy, i, n);
            store_as(dtype, row.out[0], i, dy * up * slope_of(activation, x, gate), n);
            store_as(dtype, row.out[1], i, dy * (x * gate), n);
        }
        if (product)
            store_as(dtype, product, i, x * gate * up, n);
    });
}

static void row_gated(const gated_row *row)
{
    if (row->activation == MAP_silu)
        WITH_DTYPE(row->dtype, gate_row(*row, known, MAP_silu));
    else
        WITH_DTYPE(row->dtype, gate_row(*row, known, row->activation));
}

#endif
