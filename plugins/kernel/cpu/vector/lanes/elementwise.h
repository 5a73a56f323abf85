/* Conversions and element-wise operations over rows. */
#ifndef CPU_LANES_ELEMENTWISE_H
#define CPU_LANES_ELEMENTWISE_H

#include "functions.h"

static void row_widen(float *restrict to, const void *restrict from, snug_dtype dtype, int64_t count)
{
    const uint16_t *half = from;
    switch (dtype) {
    case SNUG_F32: EACH_VECTOR(count, store(to + i, load((const float *)from + i, n), n)); break;
    case SNUG_BF16: EACH_VECTOR(count, store(to + i, (floats)(widen_halves(load_halves(half + i, n)) << 16), n)); break;
    case SNUG_F16: EACH_VECTOR(count, store(to + i, from_float16(load_halves(half + i, n)), n)); break;
    case SNUG_I32:
        EACH_VECTOR(count, store(to + i, __builtin_convertvector((ints)load((const int32_t *)from + i, n), floats), n));
        break;
    case SNUG_I64:
        for (int64_t i = 0; i < count; i++)
            to[i] = (float)((const int64_t *)from)[i];
        break;
    default: EACH_VECTOR(count, for (int k = 0; k < n; k++) to[i + k] = ((const uint8_t *)from)[i + k]); break;
    }
}

static void row_narrow(void *restrict to, snug_dtype dtype, const float *restrict from, int64_t count)
{
    uint16_t *half = to;
    switch (dtype) {
    case SNUG_F32: row_widen(to, from, SNUG_F32, count); break;
    case SNUG_BF16:
        EACH_VECTOR(count, store_halves(half + i, narrow_words(round_to_bfloat16(load(from + i, n)) >> 16), n));
        break;
    case SNUG_F16: EACH_VECTOR(count, store_halves(half + i, to_float16(load(from + i, n)), n)); break;
    default: EACH_VECTOR(count, for (int k = 0; k < n; k++)((uint8_t *)to)[i + k] = from[i + k] != 0); break;
    }
}

static void row_fill(float *out, float value, int64_t count)
{
    EACH_VECTOR(count, store(out + i, splat(value), n));
}

/* A short line takes a whole vector, of which the next lines overwrite the rest. */
static void row_fill_lines(float *out, const float *values, int64_t lines, int64_t length)
{
    int64_t line = 0;
    for (; length <= LANES && line * length + LANES <= lines * length; line++)
        store(out + line * length, splat(values[line]), LANES);
    for (; line < lines; line++)
        EACH_VECTOR(length, store(out + line * length + i, splat(values[line]), n));
}

/* Each defines map_NAME from an expression of the vectors a, b, c and d. */
#define MAP_1(name, expression)                                                                    \
    static void map_##name(float *out, const float *const *operands, int64_t count)                \
    {                                                                                              \
        const float *x = operands[0];                                                              \
        EACH_VECTOR(count, const floats a = load_stream(x + i, n); store(out + i, expression, n)); \
    }

#define MAP_2(name, expression)                                                               \
    static void map_##name(float *out, const float *const *operands, int64_t count)           \
    {                                                                                         \
        const float *x = operands[0], *y = operands[1];                                       \
        EACH_VECTOR(count, const floats a = load_stream(x + i, n), b = load_stream(y + i, n); \
                    store(out + i, expression, n));                                           \
    }

/* For what is rare in training: the C library, an element at a time. */
#define MAP_SCALAR(name, expression)                                                \
    static void map_##name(float *out, const float *const *operands, int64_t count) \
    {                                                                               \
        for (int64_t i = 0; i < count; i++)                                         \
            out[i] = expression;                                                    \
    }

static float floored_remainder(float a, float b)
{
    const float rest = fmodf(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Models mostly square and cube, which needs no logarithm. */
INLINE float power_of(float a, float b)
{
    return b == 2 ? a * a : b == 3 ? a * a * a : b == 1 ? a : powf(a, b);
}

// clang-format off
MAP_1(neg, -a)
MAP_1(abs, lanes_abs(a))
MAP_1(sign, blend(is_nan(a), a, truth(a > 0) - truth(a < 0)))
MAP_1(exp, exponential(a))
MAP_1(log, logarithm(a))
MAP_1(sqrt, square_root(a))
MAP_1(rsqrt, 1 / square_root(a))
MAP_1(reciprocal, 1 / a)
MAP_1(tanh, hyperbolic_tangent(a))
MAP_1(sigmoid, sigmoid(a))
MAP_1(erf, error_function(a))
MAP_1(softplus, lanes_max(splat(0), a) + log_near_one(exponential(-lanes_abs(a))))
MAP_1(floor, round_down(a))
MAP_1(ceil, copy_sign(round_to_even(a) + truth(round_to_even(a) < a), a))
MAP_1(round, round_to_even(a))
MAP_1(relu, lanes_max(splat(0), a))
MAP_1(not, truth(a == 0))
MAP_1(is_nan, truth(is_nan(a)))
MAP_1(is_finite, truth(lanes_abs(a) < INFINITY))
MAP_1(silu, a * sigmoid(a))
MAP_1(gelu, a * normal_cdf(a, gaussian(a)))
MAP_1(gelu_tanh, a * gelu_gate(a))
MAP_1(to_float32, a)
MAP_1(to_bfloat16, (floats)(round_to_bfloat16(a) & 0xFFFF0000U))
MAP_1(to_float16, from_float16(to_float16(a)))
MAP_1(to_bool, truth(a != 0))
MAP_2(add, a + b)
MAP_2(sub, a - b)
MAP_2(mul, a * b)
MAP_2(div, a / b)
MAP_2(maximum, maximum(a, b))
MAP_2(minimum, -maximum(-a, -b))
MAP_2(equal, truth(a == b))
MAP_2(less, truth(a < b))
MAP_2(less_equal, truth(a <= b))
MAP_2(and, a * b)
MAP_2(or, lanes_max(a, b))
MAP_2(xor, truth(a != b))
MAP_2(relu_grad, keep(~(b <= 0), a))
MAP_2(sigmoid_grad, a * b * (1 - b))
MAP_2(tanh_grad, a * mul_add(-b, b, splat(1)))
MAP_2(silu_grad, a * gated_derivative(b, sigmoid(b), splat(1)))
MAP_2(gelu_grad, a * gelu_derivative(b))
MAP_2(gelu_tanh_grad, a * gated_derivative(b, gelu_gate(b), mul_add(b * b, splat(3 * GELU_CUBIC), splat(GELU_LINEAR))))
MAP_SCALAR(tan, tanf(operands[0][i]))
MAP_SCALAR(asin, asinf(operands[0][i]))
MAP_SCALAR(acos, acosf(operands[0][i]))
MAP_SCALAR(atan, atanf(operands[0][i]))
MAP_SCALAR(pow, power_of(operands[0][i], operands[1][i]))
MAP_SCALAR(mod, floored_remainder(operands[0][i], operands[1][i]))
MAP_SCALAR(fmod, fmodf(operands[0][i], operands[1][i]))
// clang-format on

INLINE void map_wave(float *out, const float *x, bool cosine, int64_t count)
{
    floats largest = {0};
    EACH_VECTOR(count, largest = lanes_max(lanes_abs(load_stream(x + i, n)), largest));
    if (horizontal_max(largest) <= LARGEST_ANGLE) {
        EACH_VECTOR(count, store(out + i, wave(load(x + i, n), cosine), n));
        return;
    }
    for (int64_t i = 0; i < count; i++)
        out[i] = fabsf(x[i]) <= LARGEST_ANGLE ? wave(splat(x[i]), cosine)[0] : cosine ? cosf(x[i]) : sinf(x[i]);
}

static void map_sin(float *out, const float *const *operands, int64_t count)
{
    map_wave(out, operands[0], false, count);
}

static void map_cos(float *out, const float *const *operands, int64_t count)
{
    map_wave(out, operands[0], true, count);
}

static void map_where(float *out, const float *const *operands, int64_t count)
{
    const float *condition = operands[0], *yes = operands[1], *no = operands[2];
    EACH_VECTOR(count, store(out + i, blend(load(condition + i, n) != 0, load(yes + i, n), load(no + i, n)), n));
}

static void map_normalize(float *out, const float *const *operands, int64_t count)
{
    const float *x = operands[0], *center = operands[1], *gain = operands[2], *bias = operands[3];
    EACH_VECTOR(count, {
        const floats centered = load_stream(x + i, n) - load(center + i, n);
        store(out + i, mul_add(centered, load(gain + i, n), load(bias + i, n)), n);
    });
}

static void row_exp_affine(float *out, const float *x, float shift, float scale, float offset, int64_t count)
{
    EACH_VECTOR(count,
                store(out + i, mul_add(exponential(load_stream(x + i, n) - shift), splat(scale), splat(offset)), n));
}

static void row_affine(float *out, const float *x, float shift, float scale, float offset, int64_t count)
{
    EACH_VECTOR(count, store(out + i, mul_add(load(x + i, n) - shift, splat(scale), splat(offset)), n));
}

static void row_scale_add(float *out, const float *x, float scale, const float *y, int64_t count)
{
    EACH_VECTOR(count, store(out + i, mul_add(load_stream(x + i, n), splat(scale), load(y + i, n)), n));
}

static void row_softmax_grad(float *out, const float *dy, const float *y, float dot, int64_t count)
{
    EACH_VECTOR(count, store(out + i, (load(dy + i, n) - dot) * load(y + i, n), n));
}

static void row_log_softmax_grad(float *out, const float *dy, const float *y, float sum, int64_t count)
{
    EACH_VECTOR(count, store(out + i, mul_add(exponential(load(y + i, n)), splat(-sum), load(dy + i, n)), n));
}

#endif
