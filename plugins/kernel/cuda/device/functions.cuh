/* Functions of float32 that several kernels must compute alike, or that the toolkit lacks. */
#ifndef CUDA_DEVICE_FUNCTIONS_CUH
#define CUDA_DEVICE_FUNCTIONS_CUH

#include "threads.cuh"

/* Its relative error grows with the argument, so it suits the terms of a softmax, of which the large ones count. */
DEVICE float fast_exp(float x)
{
    return fast_exp2(x * 1.44269504F);
}

/* What to subtract from scores with that maximum, so that a row of -inf gives zeros and not NaN. */
DEVICE float softmax_shift(float maximum)
{
    return maximum == -INFINITY ? 0 : maximum;
}

/* These three keep NaN. */
template <class T> DEVICE T maximum(T a, T b)
{
    return a > b || a != a ? a : b; /* NOLINT(misc-redundant-expression) */
}

template <class T> DEVICE T minimum(T a, T b)
{
    return a < b || a != a ? a : b; /* NOLINT(misc-redundant-expression) */
}

DEVICE float relu(float x)
{
    return x < 0 ? 0 : x;
}

DEVICE float normalized(float x, float center, float gain, float bias)
{
    return fmaf(x - center, gain, bias);
}

DEVICE float sigmoid(float x)
{
    return __fdividef(1, 1 + expf(-x));
}

/* The derivative of x * gate, where the gate is the sigmoid of something with the derivative `inner`. */
DEVICE float gated_derivative(float x, float gate, float inner)
{
    const float bend = gate * (1 - gate);
    return gate + x * bend * inner;
}

/* (1 + tanh(u)) / 2 is sigmoid(2 u). These are the coefficients of 2 u. */
constexpr float GELU_LINEAR = 1.59576912F, GELU_CUBIC = GELU_LINEAR * 0.044715F;

DEVICE float gelu_gate(float x)
{
    return __fdividef(1, 1 + fast_exp(-x * fmaf(x * x, GELU_CUBIC, GELU_LINEAR)));
}

DEVICE float normal_cdf(float x)
{
    return fmaf(0.5F, erff(x * 0.707106781F), 0.5F);
}

DEVICE float gelu_derivative(float x)
{
    return fmaf(x * 0.398942280F, fast_exp(-0.5F * x * x), normal_cdf(x));
}

/* Takes the sign of the divisor. */
template <class T> DEVICE T floored_remainder(T truncated, T divisor)
{
    return truncated != 0 && (truncated < 0) != (divisor < 0) ? truncated + divisor : truncated;
}

/* Integers wrap around. */
DEVICE int64_t plus(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

DEVICE int64_t times(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

template <class T> DEVICE T plus(T a, T b)
{
    return a + b;
}

template <class T> DEVICE T times(T a, T b)
{
    return a * b;
}

enum combination { COMBINE_REPLACE, COMBINE_ADD, COMBINE_MUL, COMBINE_MAX, COMBINE_MIN };

template <class T> DEVICE T combine(int how, T held, T fresh)
{
    return how == COMBINE_ADD   ? plus(held, fresh)
           : how == COMBINE_MUL ? times(held, fresh)
           : how == COMBINE_MAX ? maximum(held, fresh)
           : how == COMBINE_MIN ? minimum(held, fresh)
                                : fresh;
}

#endif
