/* Between floats and the codes of the dynamic 8-bit maps; common/dynamic_map.h has the terms. Within a decade a rank
 * and its magnitude lie on a line, so each way is a look-up of that line. The magnitude 1 counts as an eighth decade.
 */
#ifndef CPU_LANES_DYNAMIC_MAP_H
#define CPU_LANES_DYNAMIC_MAP_H

#include "common/dynamic_map.h"
#include "functions.h"

#define STEPS_OF(d, spare) (float)(1 << ((d) + (spare)))
/* X(d, where it ends, spare) */
#define EACH_DECADE(X, spare)                                                                           \
    X(0, 1e-6F, spare), X(1, 1e-5F, spare), X(2, 1e-4F, spare), X(3, 1e-3F, spare), X(4, 1e-2F, spare), \
        X(5, 1e-1F, spare), X(6, 1.0F, spare), X(7, 10.0F, spare)
#define FOR_BOTH_MAPS(X)      \
    {                         \
        {EACH_DECADE(X, 0)},  \
        {                     \
            EACH_DECADE(X, 1) \
        }                     \
    }

/* These two are indexed by the exponent bits of `rank + spare`. */
// NOLINTBEGIN(bugprone-macro-parentheses): they are designated initialisers
#define VALUE_SLOPE(d, end, spare) [(127 + (d) + (spare)) % 8] = (d) == 7 ? 0 : 0.9F * (end) / STEPS_OF(d, spare)
#define VALUE_BASE(d, end, spare) \
    [(127 + (d) + (spare)) % 8] = (d) == 7 ? 1 : (end) * (0.45F / STEPS_OF(d, spare) - 0.8F)
// NOLINTEND(bugprone-macro-parentheses)

/* The first line reaches down to 0, and the signed map's gives rank 0 there. */
#define RANK_SLOPE(d, end, spare) \
    ((d) == 0 ? 1 / (DYNAMIC_SIGNED_LEAST * (1 + (spare))) : STEPS_OF(d, spare) / (0.9F * (end)))
#define RANK_BASE(d, end, spare) ((d) == 0 ? (spare) : (d) == 7 ? 255 : STEPS_OF(d, spare) * 0.8F / 0.9F - (spare))
#define LAST_RANK(d, end, spare) (((d) == 7 ? STEPS_OF(d, spare) : 2 * STEPS_OF(d, spare) - 1) - (spare))

INLINE floats flip_sign(floats x, floats sign)
{
    return (floats)((ints)x ^ ((ints)sign & INT32_MIN));
}

/* `place` is `rank + spare`, with the value's sign. The rank is not 0. */
INLINE floats value_at(floats place, int spare)
{
    static const float slopes[2][8] = FOR_BOTH_MAPS(VALUE_SLOPE), bases[2][8] = FOR_BOTH_MAPS(VALUE_BASE);
    const ints exponent = (ints)place >> 23;
    const floats base = look_up(bases[spare], exponent);
    return mul_add(place, look_up(slopes[spare], exponent), spare ? base : flip_sign(base, place));
}

/* Of a magnitude of at most 1, and still to be truncated. */
INLINE floats nearest_rank(floats x, int spare)
{
    static const float limits[2][8] = FOR_BOTH_MAPS(DYNAMIC_LIMIT), slopes[2][8] = FOR_BOTH_MAPS(RANK_SLOPE),
                       bases[2][8] = FOR_BOTH_MAPS(RANK_BASE), lasts[2][8] = FOR_BOTH_MAPS(LAST_RANK);
    /* A float's bits are near its logarithm. That finds the nearest limit, and a comparison the side of it. */
    const floats logarithm =
        mul_add(__builtin_convertvector((ints)x, floats), splat(0.30103F / (1 << 23)), splat(6.4F - 127 * 0.30103F));
    ints decade = __builtin_convertvector(lanes_max(logarithm, splat(0)), ints);
    decade -= x >= look_up(limits[spare], decade);
    return lanes_min(mul_add(x, look_up(slopes[spare], decade), look_up(bases[spare], decade)),
                     look_up(lasts[spare], decade));
}

INLINE floats from_signed_code(ints code)
{
    return keep(code != DYNAMIC_SIGNED_ZERO, value_at(__builtin_convertvector(code - DYNAMIC_SIGNED_ZERO, floats), 0));
}

/* The map has no -1. */
INLINE ints to_signed_code(floats x)
{
    x = lanes_max(x, splat(-0.99F));
    return DYNAMIC_SIGNED_ZERO + __builtin_convertvector(flip_sign(nearest_rank(lanes_abs(x), 0), x), ints);
}

INLINE floats from_unsigned_code(ints code)
{
    return keep(code != 0, value_at(__builtin_convertvector(code + 1, floats), 1));
}

/* Never 0. */
INLINE ints to_unsigned_code(floats x)
{
    return __builtin_convertvector(nearest_rank(x, 1), ints);
}

#endif
