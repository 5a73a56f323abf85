/* Elements as the emulated libraries read and write them. */
#ifndef EMULATION_NUMBERS_H
#define EMULATION_NUMBERS_H

#include <math.h>
#include <snug/half.h>

/* With `tf32`, a float32 keeps ten bits of its fraction. */
static inline float read_number(const void *data, snug_dtype dtype, int64_t index, bool tf32)
{
    if (dtype == SNUG_F32) {
        const float value = ((const float *)data)[index];
        return tf32 ? snug_float_from_bits(snug_float_bits(value) & 0xFFFFE000U) : value;
    }
    const uint16_t bits = ((const uint16_t *)data)[index];
    return dtype == SNUG_BF16 ? snug_bf16_to_float(bits) : snug_f16_to_float(bits);
}

static inline void write_number(void *data, snug_dtype dtype, int64_t index, double value)
{
    if (dtype == SNUG_F32)
        ((float *)data)[index] = (float)value;
    else if (isnan(value))
        ((uint16_t *)data)[index] = 0x7FFF; /* a GPU narrows every NaN to this one */
    else
        ((uint16_t *)data)[index] =
            dtype == SNUG_BF16 ? snug_bf16_from_float((float)value) : snug_f16_from_float((float)value);
}

static inline double rounded_number(snug_dtype dtype, double value)
{
    union {
        float wide;
        uint16_t narrow;
    } room;
    write_number(&room, dtype, 0, value);
    return read_number(&room, dtype, 0, false);
}

static inline bool ranges_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes)
{
    return a_bytes && b_bytes && (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

#endif
