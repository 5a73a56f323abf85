/* The microkernels, packing and Winograd transforms of convolutions, compiled once for each instruction set. They
 * work on words, each of which holds one float32 or, where the CPU multiplies that type itself, two bfloat16 that
 * are neighbours in the sum. To stage pixels is to pack them as words.
 *
 * A word may also hold two block-scaled int16. The depth then comes in runs, each summed in int32 and followed by one
 * more step, whose words are the float32 scales of the run's row and column. */
#ifndef CPU_CONV_KERNELS_H
#define CPU_CONV_KERNELS_H

#include "dnn/blocks.h"

#define INDIRECT_TILE_ROWS 6
#define WINOGRAD_SIDE 6 /* of an input tile, which gives 4 x 4 outputs of a 3 x 3 window */
#define WINOGRAD_PLANES 36
#define TRANSPOSED_RUNS 32 /* of steps, that are multiplied at once */
#define TRANSPOSED_FLOATS (2 * TRANSPOSED_RUNS * AMX_SIDE * AMX_SIDE)
#define NARROW_TILES 8 /* that are multiplied at once where channels are few */
#define PREFETCH_BYTES 256
#define PREFETCH_CAPACITY 2048

/* Memory that is needed next, in pieces of PREFETCH_BYTES. Addresses are numbers, as a piece may end past its
 * tensor. */
typedef struct prefetch_list {
    int64_t count;
    uintptr_t pieces[PREFETCH_CAPACITY];
} prefetch_list;

/* c[c_offsets[i] + j] = the sum over k of a[row_offsets[i] + step_offsets[k]] b[k][j]. The offsets let a window slide
 * over an image that is never unfolded. */
typedef struct indirect_gemm {
    int64_t rows, columns, depth;
    const float *a;
    const int32_t *row_offsets, *step_offsets, *c_offsets;
    const float *b; /* in panels, whose rows are padded to whole vectors */
    int64_t panel_stride;
    void *c;
    snug_dtype dtype; /* of c, and of the two that lie as it does */
    /* The rest are optional. The addend may be c. The result is zero where `relu_mask` is not above zero. */
    const void *addend, *relu_mask;
    const float *bias;
    const uintptr_t *prefetches; /* issued during the arithmetic */
    int64_t prefetch_count;
    /* For AMX, the steps come in runs of this many neighbours, at most AMX_SIDE. For int16 it is the steps that share
     * scales; the last run may be shorter. */
    int64_t run;
    bool adds_in_cache; /* c is float32 and lies in an outer cache, so each tile prefetches its own part first */
} indirect_gemm;

/* For AMX, which needs pixels side by side in its left operand: sums[i][AMX_SIDE g + j] = the sum over k of dy[k][i]
 * band[step_offsets[k] + group_offsets[g] + j]. It multiplies what lies between two steps by zero. */
typedef struct transposed_gemm {
    int64_t rows, groups, depth;
    const float *dy; /* in panels, as `b` above */
    int64_t panel_stride;
    const float *band;
    const int32_t *step_offsets, *group_offsets;
    float *transposed; /* room for TRANSPOSED_FLOATS */
    float *sums;       /* with whole tiles of rows */
    int64_t pitch;
    bool adding;
    const uintptr_t *prefetches;
    int64_t prefetch_count;
} transposed_gemm;

enum { IMAGES, LINES, COLUMNS, BOX_AXES };

/* Some channels of a box of pixels. Strides count elements. */
typedef struct pixel_box {
    const void *data;
    snug_dtype dtype;
    int64_t size[BOX_AXES], strides[BOX_AXES], channels;
} pixel_box;

/* Converts a box to words. A float32 that joins a pair must hold a bfloat16 value, and one with no partner gets 0. */
typedef void stage_fn(float *to, const int64_t to_strides[BOX_AXES], const pixel_box *from);

typedef enum winograd_role { WINOGRAD_INPUT, WINOGRAD_WEIGHT, WINOGRAD_OUTPUT } winograd_role;

static inline int winograd_side(winograd_role role)
{
    return role == WINOGRAD_INPUT ? WINOGRAD_SIDE : role == WINOGRAD_WEIGHT ? 3 : 4;
}

/* A square of pixels, each a run of channels. Weights are always float32 here. */
typedef struct pixel_tile {
    winograd_role role;
    snug_dtype dtype;
    int64_t ahead; /* the bytes to the next tile, which is prefetched meanwhile */
    int64_t shift; /* the elements from each of `pixels` to the tile's own */
    int64_t alike; /* how many of the next tiles differ only in that */
    void *pixels[WINOGRAD_SIDE][WINOGRAD_SIDE];
} pixel_tile;

/* Some of a tile's channels, and their place in each plane, which is padded to whole vectors. */
typedef struct plane_run {
    int64_t channel, channels;
    float *planes;
    int64_t stride;
    int64_t ahead; /* the bytes to the next run, which is prefetched meanwhile */
} plane_run;

/* The products of all planes, where both sides have one vector of channels, or both two. The sums replace the inputs.
 */
typedef struct narrow_planes {
    float *tiles; /* as take_rows lays them out, with room for a multiple of NARROW_TILES */
    int64_t count;
    const float *weights; /* a row for each of `depth` channels of each plane */
    int64_t depth, plane_stride;
    const prefetch_list *prefetches;
} narrow_planes;

typedef struct conv_kernels {
    int64_t lanes, panel, rows;
    int64_t word_terms;   /* 1 or 2 */
    int64_t cache_floats; /* a nominal second-level cache */
    void (*multiply)(const indirect_gemm *work);
    void (*multiply_transposed)(const transposed_gemm *work); /* only AMX's table has it */
    stage_fn *stage_channels, *stage_images;                  /* which pair neighbours along that axis */
    /* For int16, which is staged from float32: `stage_channels` puts each pixel's scale after its words, and this
     * replaces `stage_images`, with one scale for each channel. */
    void (*quantize_images)(float *to, const int64_t to_strides[BOX_AXES], const pixel_box *from, float *out_scales);
    /* From a tile to the planes, and back. For the roles that a forward pass moves the other way, these are the
     * adjoints. An input is never transformed back. Tables for pairs have neither. */
    void (*transform)(const pixel_tile *tile, const plane_run *run);
    void (*inverse_transform)(const pixel_tile *tile, const plane_run *run, const float *bias);
    void (*multiply_narrow)(const narrow_planes *work); /* only AVX-512's table has it */
} conv_kernels;

extern const conv_kernels conv_kernels_baseline, conv_kernels_avx2, conv_kernels_avx512, conv_kernels_avx512_bf16,
    conv_kernels_amx;
extern const conv_kernels conv_kernels_avx2_int16, conv_kernels_avx2_vnni, conv_kernels_avx512_int16,
    conv_kernels_avx512_vnni;

static inline bool uses_amx(const conv_kernels *kernels)
{
    return kernels->multiply_transposed != NULL;
}

static inline bool quantizes(const conv_kernels *kernels)
{
    return kernels->quantize_images != NULL;
}

/* The steps that a run of terms takes. */
static inline int64_t run_steps(const conv_kernels *kernels, int64_t terms)
{
    return (kernels->word_terms == 1 ? terms : (terms + 1) / 2) + quantizes(kernels);
}

/* The length of the rows of the panel that starts with `left` columns to go. */
static inline int64_t panel_pitch(const conv_kernels *kernels, int64_t left)
{
    return snug_min(round_up(left, kernels->lanes), kernels->panel);
}

#endif
