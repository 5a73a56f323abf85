/* Stages pixels as pairs of bfloat16. */
#ifndef CPU_CONV_LANES_PAIRS_H
#define CPU_CONV_LANES_PAIRS_H

#include "pixels.h"

/* Pads the pixels of dense lines, as many at once as a vector holds. */
static void pad_narrow_pixels(float *to, const int64_t *strides, pixel_box box)
{
    const int64_t channels = box.channels, columns = box.size[COLUMNS], pixels = 2 * LANES / (channels + 1);
    uint16_t sources[2 * LANES] = {0};
    uint32_t kept = 0;
    for (int64_t pixel = 0; pixel < pixels; pixel++)
        for (int64_t channel = 0; channel < channels; channel++) {
            sources[pixel * (channels + 1) + channel] = (uint16_t)(pixel * channels + channel);
            kept |= 1U << (pixel * (channels + 1) + channel);
        }
    const __m512i order = _mm512_loadu_si512(sources);
    box.size[COLUMNS] = 1;
    EACH_PIXEL(
        box, 1, to, strides, for (int64_t column = 0; column < columns; column += pixels) {
            const int64_t count = snug_min(pixels, columns - column);
            const __m512i dense = _mm512_maskz_loadu_epi16((1U << count * channels) - 1,
                                                           (const uint16_t *)box.data + source + column * channels);
            store(target + column * strides[COLUMNS], (floats)_mm512_maskz_permutexvar_epi16(kept, order, dense),
                  (int)(count * strides[COLUMNS]));
        })
}

/* Bfloat16 channels are pairs already, but for a zero after an odd count. */
static void pair_channels(float *to, const int64_t to_strides[BOX_AXES], const pixel_box *from)
{
    const int64_t strides[BOX_AXES] = {to_strides[IMAGES], to_strides[LINES], to_strides[COLUMNS]};
    const pixel_box box = joined(*from, 2 * strides[COLUMNS]);
    if (box.channels < LANES && box.strides[COLUMNS] == box.channels && 2 * strides[COLUMNS] == box.channels + 1) {
        pad_narrow_pixels(to, strides, box);
        return;
    }
    const uint16_t *data = box.data;
    const int64_t whole = box.channels / (2 * LANES) * LANES;
    const int rest = (int)(box.channels - 2 * whole);
    EACH_PIXEL(box, 1, to, strides, {
        for (int64_t i = 0; i < whole; i += LANES)
            store(target + i, load(data + source + 2 * i, LANES), LANES);
        if (rest)
            store(target + whole, (floats)_mm512_maskz_loadu_epi16((1U << rest) - 1, data + source + 2 * whole),
                  (rest + 1) / 2);
    })
}

INLINE floats pair_of(snug_dtype dtype, const void *data, int64_t first, int64_t second, bool both, int n)
{
    const words low = (words)load_as(dtype, data, first, n) >> 16;
    return (floats)(both ? low | (words)load_as(dtype, data, second, n) : low);
}

/* Returns how many channels it has paired. */
INLINE int64_t pair_whole_lines(float *to, const uint16_t *first, const uint16_t *second, int64_t channels)
{
    const words low = (words){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + (32 << 16);
    int64_t i = 0;
    for (; i + 2 * LANES <= channels; i += 2 * LANES) {
        const __m512i a = _mm512_loadu_si512(first + i), b = _mm512_loadu_si512(second + i);
        store(to + i, (floats)_mm512_permutex2var_epi16(a, (__m512i)low, b), LANES);
        store(to + i + LANES, (floats)_mm512_permutex2var_epi16(a, (__m512i)(low + LANES * 0x10001), b), LANES);
    }
    return i;
}

INLINE void pair_images_as(snug_dtype dtype, float *to, const int64_t *strides, pixel_box box)
{
    const uint16_t *halves_data = box.data;
    EACH_PIXEL(box, 2, to, strides, {
        const bool both = image + 1 < box.size[IMAGES];
        const int64_t second = source + box.strides[IMAGES];
        const int64_t done = dtype == SNUG_BF16 && both
                                 ? pair_whole_lines(target, halves_data + source, halves_data + second, box.channels)
                                 : 0;
        EACH_VECTOR(
            box.channels - done,
            store(target + done + i, pair_of(dtype, box.data, source + done + i, second + done + i, both, n), n));
    })
}

static void pair_images(float *to, const int64_t to_strides[BOX_AXES], const pixel_box *from)
{
    const int64_t strides[BOX_AXES] = {to_strides[IMAGES], to_strides[LINES], to_strides[COLUMNS]};
    if (from->dtype == SNUG_F32)
        pair_images_as(SNUG_F32, to, strides, joined(*from, strides[COLUMNS]));
    else
        pair_images_as(SNUG_BF16, to, strides, joined(*from, strides[COLUMNS]));
}

#endif
