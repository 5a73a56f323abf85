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

#if LANES == 16
/* A plane's weights stay in registers. The microkernel would spend as long on starting each tile as on its depth. */
static void multiply_narrow(const narrow_planes *given)
{
    enum { TILES = 8 };
    const narrow_planes work = *given;
    const uintptr_t *prefetch = work.prefetches->pieces, *end = prefetch + work.prefetches->count;
    for (int plane = 0; plane < WINOGRAD_PLANES; plane++) {
        floats weights[LANES];
        UNROLLED (k, LANES)
            weights[k] = k < work.depth ? load(work.weights + plane * work.plane_stride + k * LANES, LANES) : splat(0);
        for (int64_t first = 0; first < work.count; first += TILES) {
            float *tiles[TILES];
            floats sums[TILES];
            UNROLLED (i, TILES) {
                tiles[i] = work.tiles + snug_min(first + i, work.count - 1) * work.tile_stride + plane * LANES;
                __asm__("" : "+r"(tiles[i]));
                sums[i] = weights[0] * tiles[i][0];
            }
            UNROLLED (k, LANES - 1)
                UNROLLED (i, TILES)
                    sums[i] = mul_add(weights[k + 1], splat(tiles[i][k + 1]), sums[i]);
            UNROLLED (i, TILES)
                store(tiles[i], sums[i], LANES);
            UNROLLED (piece, 2)
                if (prefetch < end)
                    prefetch_piece(*prefetch++);
        }
    }
}
#endif

const conv_kernels CONV_TABLE = {
    VECTOR_CONV_KERNELS,
    .word_terms = 1,
    .stage_channels = stage_floats,
    .stage_images = stage_floats,
    .transform = transform_tile,
    .inverse_transform = inverse_transform_tile,
#if LANES == 16
    .multiply_narrow = multiply_narrow,
#endif
};
