/* Reading and writing tensors whose dtype is known only at run time. The branches on it are the same for all threads
 * and cost little beside the memory traffic, and they spare a copy of each kernel for each dtype. */
#ifndef CUDA_DEVICE_ELEMENTS_CUH
#define CUDA_DEVICE_ELEMENTS_CUH

#include "threads.cuh"

struct elements {
    void *data;
    snug_dtype dtype;
};

DEVICE bool is_float(snug_dtype dtype)
{
    return dtype <= SNUG_F16;
}

DEVICE bool is_aligned(const void *pointer, unsigned bytes = 16)
{
    return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

/* ---- One element ---- */

DEVICE float widen(uint16_t bits, snug_dtype dtype)
{
    return dtype == SNUG_BF16 ? __uint_as_float((uint32_t)bits << 16) : widen_f16(bits);
}

DEVICE uint32_t narrow(float low, float high, snug_dtype dtype)
{
    return dtype == SNUG_BF16 ? narrow_bf16(low, high) : narrow_f16(low, high);
}

DEVICE int64_t load_integer(elements x, int64_t offset)
{
    return x.dtype == SNUG_I64   ? static_cast<const int64_t *>(x.data)[offset]
           : x.dtype == SNUG_I32 ? static_cast<const int32_t *>(x.data)[offset]
                                 : static_cast<const uint8_t *>(x.data)[offset];
}

DEVICE void store_integer(elements y, int64_t offset, int64_t value)
{
    if (y.dtype == SNUG_I64)
        static_cast<int64_t *>(y.data)[offset] = value;
    else if (y.dtype == SNUG_I32)
        static_cast<int32_t *>(y.data)[offset] = (int32_t)value;
    else
        static_cast<uint8_t *>(y.data)[offset] = y.dtype == SNUG_BOOL ? value != 0 : (uint8_t)value;
}

/* These two are for floating-point tensors. */
DEVICE float load_float(elements x, int64_t offset)
{
    return x.dtype == SNUG_F32 ? static_cast<const float *>(x.data)[offset]
                               : widen(static_cast<const uint16_t *>(x.data)[offset], x.dtype);
}

DEVICE void store_float(elements y, int64_t offset, float value)
{
    if (y.dtype == SNUG_F32)
        static_cast<float *>(y.data)[offset] = value;
    else
        static_cast<uint16_t *>(y.data)[offset] = (uint16_t)narrow(value, 0, y.dtype);
}

DEVICE float load_as_float(elements x, int64_t offset)
{
    return is_float(x.dtype) ? load_float(x, offset) : (float)load_integer(x, offset);
}

/* ---- Bits ---- */

/* The most that one instruction moves. */
constexpr int RUN_BYTES = 16;

DEVICE void move_element(void *to, const void *from, int size)
{
    if (size == 4)
        *static_cast<uint32_t *>(to) = *static_cast<const uint32_t *>(from);
    else if (size == 2)
        *static_cast<uint16_t *>(to) = *static_cast<const uint16_t *>(from);
    else if (size == 8)
        *static_cast<uint64_t *>(to) = *static_cast<const uint64_t *>(from);
    else
        *static_cast<uint8_t *>(to) = *static_cast<const uint8_t *>(from);
}

/* Up to RUN_BYTES, in elements of `size`. */
DEVICE void move_run(char *to, const char *from, int64_t bytes_left, int size)
{
    if (bytes_left >= RUN_BYTES && is_aligned(to) && is_aligned(from)) {
        *reinterpret_cast<uint4 *>(to) = *reinterpret_cast<const uint4 *>(from);
        return;
    }
    ROLLED (int at = 0; at < min_of<int64_t>(bytes_left, RUN_BYTES); at += size)
        move_element(to + at, from + at, size);
}

/* ---- Packs: consecutive floating-point elements, for vectorised loads and stores ---- */

constexpr int PACK = 8;
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared */
#define EACH_OF_PACK(i) UNROLLED (int i = 0; i < PACK; i++)

struct pack {
    float at[PACK];
};

/* As it lies in memory. Loading several before unpacking any lets their latencies overlap. */
struct raw_pack {
    uint32_t words[PACK];
};

DEVICE int pack_count(int64_t elements_left)
{
    return (int)min_of<int64_t>(elements_left, PACK);
}

DEVICE void read_words(uint32_t *words, const void *from)
{
    const uint4 four = *static_cast<const uint4 *>(from);
    words[0] = four.x;
    words[1] = four.y;
    words[2] = four.z;
    words[3] = four.w;
}

DEVICE void write_words(void *to, const uint32_t *words)
{
    *static_cast<uint4 *>(to) = uint4{words[0], words[1], words[2], words[3]};
}

/* Elements from `count` on are zeros. */
DEVICE raw_pack fetch_pack(elements x, int64_t offset, int count)
{
    raw_pack raw = {};
    if (x.dtype == SNUG_F32) {
        const uint32_t *from = static_cast<const uint32_t *>(x.data) + offset;
        if (count == PACK && is_aligned(from)) {
            read_words(raw.words, from);
            read_words(raw.words + 4, from + 4);
        } else {
            EACH_OF_PACK (i)
                raw.words[i] = i < count ? from[i] : 0;
        }
    } else {
        const uint16_t *from = static_cast<const uint16_t *>(x.data) + offset;
        if (count == PACK && is_aligned(from)) {
            read_words(raw.words, from);
        } else {
            EACH_OF_PACK (i)
                raw.words[i / 2] |= i < count ? (uint32_t)from[i] << i % 2 * 16 : 0;
        }
    }
    return raw;
}

DEVICE pack unpack(const raw_pack &raw, snug_dtype dtype)
{
    pack values;
    if (dtype == SNUG_F32) {
        EACH_OF_PACK (i)
            values.at[i] = __uint_as_float(raw.words[i]);
    } else if (dtype == SNUG_BF16) {
        EACH_OF_PACK (i)
            values.at[i] = __uint_as_float(i % 2 ? raw.words[i / 2] & 0xFFFF0000U : raw.words[i / 2] << 16);
    } else {
        EACH_OF_PACK (i)
            values.at[i] = widen_f16((uint16_t)(raw.words[i / 2] >> i % 2 * 16));
    }
    return values;
}

DEVICE pack load_pack(elements x, int64_t offset, int count)
{
    return unpack(fetch_pack(x, offset, count), x.dtype);
}

DEVICE pack load_pack(const float *x, int64_t offset, int count)
{
    return load_pack({const_cast<float *>(x), SNUG_F32}, offset, count);
}

DEVICE pack filled_pack(float value)
{
    return {{value, value, value, value, value, value, value, value}};
}

DEVICE float pack_sum(const pack &x)
{
    return ((x.at[0] + x.at[1]) + (x.at[2] + x.at[3])) + ((x.at[4] + x.at[5]) + (x.at[6] + x.at[7]));
}

/* Converting to float64 is slow, so that is kept for squares that float32 cannot hold. */
DEVICE double sum_of_squares(const pack &x)
{
    float quick = 0;
    EACH_OF_PACK (i)
        quick = fmaf(x.at[i], x.at[i], quick);
    if (quick > 1e-30F && quick < 1e30F)
        return quick;
    double sum = 0;
    EACH_OF_PACK (i)
        sum += (double)x.at[i] * x.at[i];
    return sum;
}

DEVICE void store_pack(elements y, int64_t offset, int count, const pack &values)
{
    uint32_t words[PACK];
    if (y.dtype == SNUG_F32) {
        uint32_t *to = static_cast<uint32_t *>(y.data) + offset;
        EACH_OF_PACK (i)
            words[i] = __float_as_uint(values.at[i]);
        if (count == PACK && is_aligned(to)) {
            write_words(to, words);
            write_words(to + 4, words + 4);
            return;
        }
        EACH_OF_PACK (i)
            if (i < count)
                to[i] = words[i];
        return;
    }
    uint16_t *to = static_cast<uint16_t *>(y.data) + offset;
    UNROLLED (int i = 0; i < PACK / 2; i++)
        words[i] = narrow(values.at[2 * i], values.at[2 * i + 1], y.dtype);
    if (count == PACK && is_aligned(to)) {
        write_words(to, words);
        return;
    }
    EACH_OF_PACK (i)
        if (i < count)
            to[i] = (uint16_t)(words[i / 2] >> i % 2 * 16);
}

DEVICE void store_pack(float *y, int64_t offset, int count, const pack &values)
{
    store_pack({y, SNUG_F32}, offset, count, values);
}

#endif
