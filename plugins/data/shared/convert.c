#include "data/shared/convert.h"

#include <math.h>
#include <snug/util.h>

snug_dtype format_dtype(number_format format)
{
    if (format.kind == 'f')
        return format.bytes == 2 ? SNUG_F16 : format.bytes == 4 ? SNUG_F32 : SNUG_F64;
    if (format.kind == 'b')
        return SNUG_BOOL;
    if (format.kind == 'u' && format.bytes == 1)
        return SNUG_U8;
    return format.bytes < 4 || (format.kind == 'i' && format.bytes == 4) ? SNUG_I32 : SNUG_I64;
}

bool format_is_dtype(number_format format, snug_dtype dtype)
{
    if (format_dtype(format) != dtype || format.bytes != snug_dtype_bytes(dtype))
        return false;
    return dtype == SNUG_U8 || ((format.kind == 'i' || format.kind == 'f') && format.big_endian == HOST_IS_BIG_ENDIAN);
}

uint64_t load_unsigned(const void *bytes, int32_t count, bool big_endian)
{
    uint64_t bits = 0;
    switch (count) { /* a constant size makes each copy one load */
    case 1: return *(const uint8_t *)bytes;
    case 2: memcpy(&bits, bytes, 2); break;
    case 4: memcpy(&bits, bytes, 4); break;
    default: memcpy(&bits, bytes, 8); break;
    }
    if (big_endian != HOST_IS_BIG_ENDIAN)
        bits = __builtin_bswap64(bits);
    return big_endian ? bits >> (64 - 8 * count) : bits;
}

static int64_t extend_sign(uint64_t bits, int32_t bytes)
{
    const uint64_t sign = (uint64_t)1 << (8 * bytes - 1);
    return (int64_t)((bits ^ sign) - sign);
}

double load_number(number_format format, const void *source)
{
    const uint64_t bits = load_unsigned(source, format.bytes, format.big_endian);
    switch (format.kind) {
    case 'b': return bits != 0;
    case 'u': return (double)bits;
    case 'i': return (double)extend_sign(bits, format.bytes);
    default: break;
    }
    if (format.bytes < 8)
        return format.bytes == 2 ? snug_f16_to_float((uint16_t)bits) : snug_float_from_bits((uint32_t)bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

bool store_real(snug_dtype dtype, void *data, int64_t index, double value)
{
    if (dtype == SNUG_F32)
        return !isinf(((float *)data)[index] = (float)value) || isinf(value);
    if (!snug_dtype_is_float(dtype))
        return value >= -0x1p63 && value < 0x1p63 && (double)(int64_t)value == value &&
               store_integer(dtype, data, index, (int64_t)value);
    snug_store_real(data, dtype, index, value);
    return !isinf(snug_load_real(data, dtype, index)) || isinf(value);
}

bool store_integer(snug_dtype dtype, void *data, int64_t index, int64_t value)
{
    if (snug_dtype_is_float(dtype))
        return store_real(dtype, data, index, (double)value);
    snug_store_integer(data, dtype, index, value);
    return snug_load_integer(data, dtype, index) == value;
}

static void scale_bytes(const uint8_t *restrict source, int64_t count, double scale, float *restrict data)
{
    enum { GROUP = 16 }; /* compilers turn a loop of fixed length into vector code */
    int64_t i = 0;
    for (; i + GROUP <= count; i += GROUP)
        for (int lane = 0; lane < GROUP; lane++)
            data[i + lane] = (float)(source[i + lane] * scale);
    for (; i < count; i++)
        data[i] = (float)(source[i] * scale);
}

static inline void widen_ids(const char *source, int32_t bytes, bool is_signed, int64_t count, int64_t *data)
{
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = load_unsigned(source + i * bytes, bytes, HOST_IS_BIG_ENDIAN);
        data[i] = is_signed ? extend_sign(bits, bytes) : (int64_t)bits;
    }
}

/* Pixels, token ids and NumPy's float64 are the common cases that are both large and in need of converting. Returns
 * how many it wrote. */
static int64_t convert_common(number_format format, const char *source, int64_t count, double scale, snug_dtype dtype,
                              void *data)
{
    if (format_dtype(format) == SNUG_U8 && dtype == SNUG_F32 && isfinite((float)(UINT8_MAX * scale))) {
        scale_bytes((const uint8_t *)source, count, scale, data);
        return count;
    }
    if (format.big_endian != HOST_IS_BIG_ENDIAN)
        return 0;
    if (format_dtype(format) == SNUG_F64 && dtype == SNUG_F32) {
        int64_t i = 0;
        for (double value; i < count; i++) {
            memcpy(&value, source + 8 * i, sizeof value);
            if (!store_real(SNUG_F32, data, i, value * scale))
                break;
        }
        return i;
    }
    if (format.kind == 'f' || dtype != SNUG_I64 || scale != 1 || (format.bytes != 2 && format.bytes != 4))
        return 0;
    if (format.bytes == 2)
        widen_ids(source, 2, format.kind == 'i', count, data);
    else
        widen_ids(source, 4, format.kind == 'i', count, data);
    return count;
}

int64_t convert_numbers(number_format format, const void *source, int64_t count, double scale, snug_dtype dtype,
                        void *data, int64_t first)
{
    const int64_t done =
        convert_common(format, source, count, scale, dtype, (char *)data + first * snug_dtype_bytes(dtype));
    const bool too_wide_for_double = format.kind != 'f' && format.bytes == 8 && scale == 1 && dtype == SNUG_I64;
    for (int64_t i = done; i < count; i++) {
        const char *number = (const char *)source + i * format.bytes;
        if (too_wide_for_double) {
            const int64_t value = (int64_t)load_unsigned(number, 8, format.big_endian);
            if (format.kind == 'u' && value < 0)
                return i;
            ((int64_t *)data)[first + i] = value;
        } else if (!store_real(dtype, data, first + i, load_number(format, number) * scale)) {
            return i;
        }
    }
    return count;
}
