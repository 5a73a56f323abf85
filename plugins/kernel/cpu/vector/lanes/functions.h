/* Elementary functions of vectors, good to a few units in the last place. The polynomials are minimax fits of the
 * relative error, highest power first. */
#ifndef CPU_LANES_FUNCTIONS_H
#define CPU_LANES_FUNCTIONS_H

#include "lanes.h"

#include <float.h>

#define LN2_HIGH 0.693145752F /* has few bits, so that its multiples are exact */
#define LN2_LOW 1.42860677e-06F
#define SQRT_HALF 0.707106781F

#define POLYNOMIAL(x, ...) polynomial(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / 4)

INLINE floats polynomial(floats x, const float *coefficients, int count)
{
    floats sum = splat(coefficients[0]);
#pragma GCC unroll 16
    for (int k = 1; k < count; k++)
        sum = mul_add(sum, x, splat(coefficients[k]));
    return sum;
}

INLINE ints is_nan(floats x)
{
    return x != x; // NOLINT(misc-redundant-expression)
}

INLINE floats truth(ints mask)
{
    return keep(mask, splat(1));
}

INLINE floats lanes_abs(floats x)
{
    return (floats)((ints)x & INT32_MAX);
}

INLINE floats copy_sign(floats x, floats sign)
{
    return (floats)(((ints)x & INT32_MAX) | ((ints)sign & INT32_MIN));
}

INLINE floats maximum(floats a, floats b)
{
    return blend(is_nan(a), a, lanes_max(a, b));
}

INLINE floats round_to_even(floats x)
{
    return blend(lanes_abs(x) < 0x1p23F, copy_sign(lanes_abs(x) + 0x1p23F - 0x1p23F, x), x);
}

INLINE floats round_down(floats x)
{
    return round_to_even(x) - truth(round_to_even(x) > x);
}

/* The result is in the high half of each word. */
INLINE words round_to_bfloat16(floats x)
{
    const words bits = (words)x;
    return (words)blend(is_nan(x), (floats)(bits | 0x400000U), (floats)(bits + 0x7FFFU + (bits >> 16 & 1U)));
}

/* exp(x - power * log(2)) */
INLINE floats reduced_exponential(floats x, floats power)
{
    const floats rest = mul_add(power, splat(-LN2_LOW), mul_add(power, splat(-LN2_HIGH), x));
    return POLYNOMIAL(rest, 0.00139504862F, 0.00836888786F, 0.0416662059F, 0.166665189F, 0.5F, 1, 1);
}

/* Gives 0 in place of a subnormal number, which would slow down whatever reads it. */
INLINE floats exponential(floats x)
{
#if LANES == 16
    const __mmask16 normal = _mm512_cmp_ps_mask(x, splat(-87.3365F), _CMP_NLT_UQ);
    x = _mm512_min_ps(splat(100), x);
    const floats power = mul_add(x, splat(1.44269504F), splat(0x1.8p23F)) - 0x1.8p23F;
    return _mm512_maskz_scalef_ps(normal, reduced_exponential(x, power), power);
#else
    const floats shifted = mul_add(x, splat(1.44269504F), splat(0x1.8p23F));
    const floats scaled = (floats)((words)reduced_exponential(x, shifted - 0x1.8p23F) + ((words)shifted << 23));
    return blend(x <= 88.7228317F, keep(x >= -87.3365F, scaled), x + INFINITY);
#endif
}

/* log(1 + x) for x from -1/2 to 1, as 2 atanh(x / (2 + x)). */
INLINE floats log_near_one(floats x)
{
    const floats s = x / (x + 2), square = s * s;
    return mul_add((s + s) * square, POLYNOMIAL(square, 0.140122328F, 0.139995697F, 0.200108496F, 0.333332066F), s + s);
}

INLINE floats logarithm(floats x)
{
    const ints tiny = x < FLT_MIN;
    const words bits = (words)blend(tiny, x * 0x1p23F, x);
    const ints exponent = (ints)(bits - (words)splat(SQRT_HALF)) >> 23;
    const floats fraction = (floats)(bits - ((words)exponent << 23));
    const floats power = __builtin_convertvector(exponent - (tiny & 23), floats);
    const floats result = mul_add(power, splat(LN2_HIGH), mul_add(power, splat(LN2_LOW), log_near_one(fraction - 1)));
    return blend(x > 0, blend(x < INFINITY, result, x), blend(x == 0, splat(-INFINITY), splat(NAN)));
}

INLINE floats sigmoid(floats x)
{
    return 1 / (1 + exponential(-x));
}

INLINE floats hyperbolic_tangent(floats x)
{
    const floats size = lanes_abs(x), square = x * x;
    const floats series =
        POLYNOMIAL(square, -0.00571703656F, 0.020650579F, -0.0537434953F, 0.133314912F, -0.333332839F);
    return copy_sign(blend(size < 0.625F, mul_add(size * square, series, size), 1 - 2 / (exponential(size + size) + 1)),
                     x);
}

/* Up to here, a count of quarter turns times each of the first three parts of pi / 2 is exact. */
#define LARGEST_ANGLE 30000.0F

/* The sine, or with `cosine` the cosine, as that of what is left after whole half turns. */
INLINE floats wave(floats x, bool cosine)
{
    const floats shifted = mul_add(x, splat(0.318309886F), splat(cosine ? 0.5F : 0)) + 0x1.8p23F;
    const floats quarters = mul_add(shifted - 0x1.8p23F, splat(2), splat(cosine ? -1 : 0));
    floats rest = mul_add(quarters, splat(-0x1.92p0F), x);
    rest = mul_add(quarters, splat(-0x1.fbp-12F), rest);
    rest = mul_add(quarters, splat(-0x1.51p-22F), rest);
    rest = mul_add(quarters, splat(-6.07710051e-11F), rest);
    const floats square = rest * rest;
    const floats series =
        POLYNOMIAL(square, -2.38917041e-08F, 2.75256147e-06F, -0.000198408745F, 0.00833333118F, -0.166666666F);
    return (floats)((words)copy_sign(mul_add(rest * square, series, rest), rest) ^ (words)shifted << 31);
}

/* erfc(x) * exp(x^2), for x >= 0. */
INLINE floats scaled_erfc(floats x)
{
    const floats t = 1 / mul_add(x, splat(0.4F), splat(1));
    return t * POLYNOMIAL(t, 0.0402677664F, -0.135472387F, 0.0738447921F, 0.0997265917F, 0.0715103427F, 0.196962174F,
                          0.200958797F, 0.226575681F, 0.2256263F);
}

INLINE floats error_function(floats x)
{
    const floats square = x * x;
    const floats near = x * POLYNOMIAL(square, 7.85385767e-05F, -0.000801019251F, 0.00518832756F, -0.0268538119F,
                                       0.112835851F, -0.376126258F, 1.12837917F);
    return blend(square < 1, near, copy_sign(1 - exponential(-square) * scaled_erfc(lanes_abs(x)), x));
}

INLINE floats gaussian(floats x)
{
    return exponential(x * x * -0.5F);
}

/* The normal distribution function, given gaussian(x). */
INLINE floats normal_cdf(floats x, floats height)
{
    const floats tail = 0.5F * height * scaled_erfc(lanes_abs(x) * SQRT_HALF);
    return blend(x < 0, tail, 1 - tail);
}

INLINE floats gelu_derivative(floats x)
{
    const floats height = gaussian(x);
    return mul_add(x * 0.398942280F, height, normal_cdf(x, height));
}

/* GELU's tanh form is x * sigmoid(GELU_LINEAR * x + GELU_CUBIC * x^3). */
#define GELU_LINEAR 1.59576912F
#define GELU_CUBIC (GELU_LINEAR * 0.044715F)

INLINE floats gelu_gate(floats x)
{
    return sigmoid(x * mul_add(x * x, splat(GELU_CUBIC), splat(GELU_LINEAR)));
}

/* The derivative of x * gate, where gate is the sigmoid of something whose derivative is `inner`. */
INLINE floats gated_derivative(floats x, floats gate, floats inner)
{
    return mul_add(x * gate * (1 - gate), inner, gate);
}

#endif
