#include "ggml_blocks.h"

#include <math.h>
#include <snug/half.h>
#include <string.h>

enum { HALF_BLOCK = BLOCK_WEIGHTS / 2, FLOAT16_EXPONENT = 0x7C00 };

/* Magnitudes are ordered as their bits are, and then a NaN is the largest. */
static float largest_magnitude(const float *weights)
{
    int32_t bits[BLOCK_WEIGHTS], largest = 0;
    memcpy(bits, weights, sizeof bits);
    for (int i = 0; i < BLOCK_WEIGHTS; i++)
        largest = (bits[i] & INT32_MAX) > largest ? bits[i] & INT32_MAX : largest;
    float magnitude;
    memcpy(&magnitude, &largest, sizeof magnitude);
    return magnitude;
}

/* The first weight of the largest magnitude becomes -8. */
static float scale_of_q4_0(const float *weights, float largest)
{
    for (int i = 0; i < BLOCK_WEIGHTS && largest > 0; i++)
        if (fabsf(weights[i]) == largest)
            return weights[i] / -8;
    return largest / -8;
}

/* Adding the float just below one half and truncating is roundf, in a form that compilers vectorise. */
static void round_to_q8_0(const float *restrict weights, float inverse, uint8_t *restrict levels)
{
    for (int i = 0; i < BLOCK_WEIGHTS; i++) {
        const float scaled = weights[i] * inverse;
        levels[i] = (uint8_t)(int32_t)(scaled + copysignf(0x1.fffffep-2F, scaled));
    }
}

static void round_to_q4_0(const float *restrict weights, float inverse, uint8_t *restrict levels)
{
    uint8_t nibbles[BLOCK_WEIGHTS];
    for (int i = 0; i < BLOCK_WEIGHTS; i++) {
        const float scaled = weights[i] * inverse;
        nibbles[i] = (uint8_t)(int32_t)(scaled + 8.5F);
        nibbles[i] = nibbles[i] < 15 ? nibbles[i] : 15;
    }
    for (int i = 0; i < HALF_BLOCK; i++)
        levels[i] = (uint8_t)(nibbles[i] | nibbles[HALF_BLOCK + i] << 4);
}

bool round_to_blocks(block_format format, const float *weights, int64_t count, uint8_t *out_blocks)
{
    for (; count > 0; count--, weights += BLOCK_WEIGHTS, out_blocks += format) {
        const float largest = largest_magnitude(weights);
        const float scale = format == Q8_0 ? largest / INT8_MAX : scale_of_q4_0(weights, largest);
        const uint16_t half = snug_f16_from_float(scale);
        if ((half & FLOAT16_EXPONENT) == FLOAT16_EXPONENT)
            return false;
        memcpy(out_blocks, &half, sizeof half);
        (format == Q8_0 ? round_to_q8_0 : round_to_q4_0)(weights, isnormal(scale) ? 1 / scale : 0,
                                                         out_blocks + BLOCK_SCALE_BYTES);
    }
    return true;
}
