/* Between floats and the codes of the dynamic 8-bit maps; common/dynamic_map.h has the terms. */
#ifndef CPU_LANES_DYNAMIC_MAP_H
#define CPU_LANES_DYNAMIC_MAP_H

#include "common/dynamic_map.h"
#include "functions.h"

#define ONE_BITS 0x3F800000
#define MANTISSA_BITS 0x007FFFFF

INLINE floats magnitude_of_rank(ints rank, int spare)
{
    static const float ends[8] = {1e-6F, 1e-5F, 1e-4F, 1e-3F, 1e-2F, 1e-1F, 1, 10};
    const ints bits = (ints)(__builtin_convertvector(rank, floats) + ((float)spare + 0.5F));
    const floats fraction = (floats)((bits & MANTISSA_BITS) | ONE_BITS);
    const floats magnitude = look_up(ends, (bits >> 23) - (127 + spare)) * mul_add(fraction, splat(0.9F), splat(-0.8F));
    return keep(rank != 0, lanes_min(magnitude, splat(1)));
}

/* Of a magnitude of at most 1. It is at least 1. */
INLINE ints nearest_rank(floats x, int spare)
{
#define LIMITS(spare)                                                                                       \
    {                                                                                                       \
        DYNAMIC_LIMIT(0, 1e-6F, spare), DYNAMIC_LIMIT(1, 1e-5F, spare), DYNAMIC_LIMIT(2, 1e-4F, spare),     \
            DYNAMIC_LIMIT(3, 1e-3F, spare), DYNAMIC_LIMIT(4, 1e-2F, spare), DYNAMIC_LIMIT(5, 1e-1F, spare), \
            DYNAMIC_LIMIT(6, 1.0F, spare), INFINITY                                                         \
    }
    static const float limits[2][8] = {LIMITS(0), LIMITS(1)};
#undef LIMITS
    static const float slopes[8] = {1e6F / 0.9F, 1e5F / 0.9F, 1e4F / 0.9F, 1e3F / 0.9F,
                                    1e2F / 0.9F, 1e1F / 0.9F, 1 / 0.9F,    0};
    /* A float's bits are near its logarithm. That finds the nearest limit, and a comparison the side of it. */
    const floats logarithm =
        mul_add(__builtin_convertvector((ints)x, floats), splat(0.30103F / (1 << 23)), splat(6.4F - 127 * 0.30103F));
    ints decade = __builtin_convertvector(lanes_max(logarithm, splat(0)), ints);
    decade = (decade - (x >= look_up(limits[spare], decade))) & 7;
    const floats fraction = mul_add(x, look_up(slopes, decade), splat(0.8F / 0.9F));
    const floats within = lanes_min(lanes_max(fraction, splat(1)), splat(2 - FLT_EPSILON));
    return __builtin_convertvector((floats)((ints)within + ((decade + spare) << 23)), ints) - spare;
}

INLINE floats from_signed_code(ints code)
{
    const ints rank = code - DYNAMIC_SIGNED_ZERO, negative = rank >> 31;
    return copy_sign(magnitude_of_rank((rank ^ negative) - negative, 0), (floats)rank);
}

/* The map has no -1. */
INLINE ints to_signed_code(floats x)
{
    const floats magnitude = lanes_abs(lanes_max(x, splat(-0.99F)));
    const ints rank = nearest_rank(magnitude, 0) & (magnitude >= DYNAMIC_SIGNED_LEAST), negative = (ints)x >> 31;
    return DYNAMIC_SIGNED_ZERO + ((rank ^ negative) - negative);
}

INLINE floats from_unsigned_code(ints code)
{
    return magnitude_of_rank(code, 1);
}

INLINE ints to_unsigned_code(floats x)
{
    return nearest_rank(x, 1) & (x > 0);
}

#endif
