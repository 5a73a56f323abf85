/* The kernels for words of one float32, under the name CONV_TABLE. */
#include "indirect.h"
#include "pixels.h"
#include "transforms.h"

static void stage_floats(float *to, const int64_t to_strides[BOX_AXES], const pixel_box *from)
{
    const int64_t strides[BOX_AXES] = {to_strides[IMAGES], to_strides[LINES], to_strides[COLUMNS]};
    const pixel_box box = joined(*from, strides[COLUMNS]);
    WITH_DTYPE(box.dtype,
               EACH_PIXEL(box, 1, to, strides,
                          EACH_VECTOR(box.channels, store(target + i, load_as(known, box.data, source + i, n), n))));
}

static void transform_tile(const pixel_tile *tile, const plane_run *run)
{
    if (tile->role == WINOGRAD_WEIGHT)
        transform_as(WINOGRAD_WEIGHT, SNUG_F32, tile, *run);
    else if (tile->role == WINOGRAD_INPUT)
        WITH_DTYPE(tile->dtype, transform_as(WINOGRAD_INPUT, known, tile, *run));
    else
        WITH_DTYPE(tile->dtype, transform_as(WINOGRAD_OUTPUT, known, tile, *run));
}

static void inverse_transform_tile(const pixel_tile *tile, const plane_run *run, const float *bias)
{
    if (tile->role == WINOGRAD_WEIGHT)
        inverse_transform_as(WINOGRAD_WEIGHT, SNUG_F32, tile, *run, NULL);
    else
        WITH_DTYPE(tile->dtype, inverse_transform_as(WINOGRAD_OUTPUT, known, tile, *run, bias));
}

const conv_kernels CONV_TABLE = {
    VECTOR_CONV_KERNELS,
    .word_terms = 1,
    .stage_channels = stage_floats,
    .stage_images = stage_floats,
    .transform = transform_tile,
    .inverse_transform = inverse_transform_tile,
};
