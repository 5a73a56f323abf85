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
enum { NARROW_STEPS = 4 }; /* between two prefetches */

INLINE void add_narrow_step(floats sums[NARROW_TILES][2], const float *terms, const void *weights, int vectors)
{
    const int64_t stride = WINOGRAD_PLANES * vectors * LANES | LINE_FLOATS;
    UNROLLED (i, NARROW_TILES)
        UNROLLED (v, vectors)
            sums[i][v] = mul_add(splat(terms[i * stride]), load((const float *)weights + v * LANES, LANES), sums[i][v]);
}

/* The microkernel would spend as long on starting each tile as on so short a depth. Here every address is a constant
 * away from one, and with one vector a plane's weights stay in registers. */
INLINE void multiply_narrow_planes(narrow_planes work, int vectors)
{
    const int64_t width = vectors * LANES, stride = WINOGRAD_PLANES * width | LINE_FLOATS;
    const uintptr_t *prefetch = work.prefetches->pieces, *end = prefetch + work.prefetches->count;
    for (int plane = 0; plane < WINOGRAD_PLANES; plane++) {
        const float *weights = work.weights + plane * work.plane_stride;
        floats held[LANES];
        UNROLLED (k, LANES)
            held[k] = vectors == 1 && k < work.depth ? load(weights + k * LANES, LANES) : splat(0);
        for (int64_t first = 0; first < work.count; first += NARROW_TILES) {
            float *tiles = work.tiles + first * stride + plane * width;
            floats sums[NARROW_TILES][2] = {0};
            int64_t k = 0;
            if (vectors == 1) {
                UNROLLED (step, LANES) {
                    add_narrow_step(sums, tiles + step, held + step, 1);
                    if (step % (2 * NARROW_STEPS) == 0 && prefetch < end)
                        prefetch_piece(*prefetch++);
                }
            }
            for (; vectors == 2 && k + NARROW_STEPS <= work.depth; k += NARROW_STEPS) {
                const float *terms = tiles + k;
                __asm__("" : "+r"(terms));
                UNROLLED (step, NARROW_STEPS)
                    add_narrow_step(sums, terms + step, weights + (k + step) * width, 2);
                if (prefetch < end)
                    prefetch_piece(*prefetch++);
            }
            for (; vectors == 2 && k < work.depth; k++)
                add_narrow_step(sums, tiles + k, weights + k * width, 2);
            UNROLLED (i, NARROW_TILES)
                UNROLLED (v, vectors)
                    store(tiles + i * stride + v * LANES, sums[i][v], LANES);
        }
    }
}

static void multiply_narrow(const narrow_planes *work)
{
    if (work->depth <= LANES)
        multiply_narrow_planes(*work, 1);
    else
        multiply_narrow_planes(*work, 2);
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
