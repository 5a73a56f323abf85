/* Stages pixels as block-scaled int16, and the table of kernels for it under the name CONV_TABLE. */
#include "conv/kernels.h"
#include "dnn/lanes/quantize.h"
#include "indirect.h"
#include "pixels.h"

/* ---- A scale for each pixel ---- */

/* Pixels whose scales are found together. */
typedef struct pixel_batch {
    magnitude sizes[LANES];
    const float *sources[LANES];
    float *targets[LANES];
} pixel_batch;

INLINE magnitude measure_pixel(const float *pixel, int64_t channels)
{
    magnitude even = {0}, odd = {0};
    int64_t done = 0;
    for (; done + 2 * LANES <= channels; done += 2 * LANES) {
        even = magnitude_with(even, load(pixel + done, LANES));
        odd = magnitude_with(odd, load(pixel + done + LANES, LANES));
    }
    EACH_VECTOR(channels - done, even = magnitude_with(even, load(pixel + done + i, n)));
    return magnitude_of_both(even, odd);
}

static void quantize_batch(pixel_batch *batch, int count, int64_t channels)
{
    for (int k = count; k < LANES; k++)
        batch->sizes[k] = (magnitude){0};
    const floats scales = scales_of(magnitude_of_each(batch->sizes), channels), factors = 1 / scales;
    const int64_t whole = channels & -(2 * LANES), pairs = (channels + 1) / 2;
    for (int k = 0; k < count; k++) {
        const float *from = batch->sources[k];
        float *to = batch->targets[k];
        const floats factor = splat(factors[k]);
        for (int64_t i = 0; i < whole; i += 2 * LANES)
            store(to + i / 2, quantize_neighbours(SNUG_F32, from, i, 2 * LANES, factor), LANES);
        if (whole < channels)
            store(to + whole / 2, quantize_neighbours(SNUG_F32, from, whole, (int)(channels - whole), factor),
                  (int)(pairs - whole / 2));
        to[pairs] = scales[k];
    }
}

static void quantize_channels(float *to, const int64_t to_strides[BOX_AXES], const pixel_box *from)
{
    const int64_t strides[BOX_AXES] = {to_strides[IMAGES], to_strides[LINES], to_strides[COLUMNS]};
    const pixel_box box = *from;
    pixel_batch batch;
    int count = 0;
    EACH_PIXEL(box, 1, to, strides, {
        batch.sources[count] = (const float *)box.data + source;
        batch.targets[count] = target;
        batch.sizes[count] = measure_pixel((const float *)box.data + source, box.channels);
        if (++count == LANES) {
            quantize_batch(&batch, count, box.channels);
            count = 0;
        }
    })
    if (count)
        quantize_batch(&batch, count, box.channels);
}

/* ---- A scale for each channel ---- */

/* Takes `vectors` of channels, of which the last has `n`. */
INLINE void quantize_strip(float *to, const int64_t *strides, pixel_box box, int64_t channel, int vectors, int n,
                           float *scales)
{
    const float *data = (const float *)box.data + channel;
    magnitude first[VECTORS] = {0}, second[VECTORS] = {0};
    EACH_PIXEL(
        box, 2, to, strides, UNROLLED (v, vectors) {
            first[v] = magnitude_with(first[v], load(data + source + v * LANES, n));
            if (image + 1 < box.size[IMAGES])
                second[v] = magnitude_with(second[v], load(data + source + box.strides[IMAGES] + v * LANES, n));
        })
    floats factors[VECTORS];
    UNROLLED (v, vectors) {
        const floats own =
            scales_of(magnitude_of_both(first[v], second[v]), box.size[IMAGES] * box.size[LINES] * box.size[COLUMNS]);
        store(scales + channel + v * LANES, own, n);
        factors[v] = 1 / own;
    }
    EACH_PIXEL(
        box, 2, to + channel, strides, UNROLLED (v, vectors) {
            const float *low = data + source + v * LANES;
            const floats high = image + 1 < box.size[IMAGES] ? load(low + box.strides[IMAGES], n) : splat(0);
            store(target + v * LANES, quantize_pairs(load(low, n), high, factors[v]), n);
        })
}

INLINE void quantize_strips(float *to, const int64_t *strides, pixel_box box, float *scales)
{
    int64_t done = 0;
    for (; done + PANEL_COLUMNS <= box.channels; done += PANEL_COLUMNS)
        quantize_strip(to, strides, box, done, VECTORS, LANES, scales);
    for (; VECTORS > 2 && done + 2 * LANES <= box.channels; done += 2 * LANES)
        quantize_strip(to, strides, box, done, 2, LANES, scales);
    EACH_VECTOR(box.channels - done, quantize_strip(to, strides, box, done + i, 1, n, scales));
}

static void quantize_images(float *to, const int64_t to_strides[BOX_AXES], const pixel_box *from, float *scales)
{
    const int64_t strides[BOX_AXES] = {to_strides[IMAGES], to_strides[LINES], to_strides[COLUMNS]};
    pixel_box box = *from;
    if (box.size[LINES] * box.size[COLUMNS] == 1) {
        box.size[LINES] = box.size[COLUMNS] = 1; /* as constants, which leaves one loop */
        quantize_strips(to, strides, box, scales);
    } else {
        quantize_strips(to, strides, box, scales);
    }
}

const conv_kernels CONV_TABLE = {
    VECTOR_CONV_KERNELS,
    .word_terms = 2,
    .stage_channels = quantize_channels,
    .quantize_images = quantize_images,
};
