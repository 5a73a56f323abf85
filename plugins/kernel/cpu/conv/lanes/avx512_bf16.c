/* The convolution kernels for AVX-512's instruction that multiplies and adds pairs of bfloat16. */
#define HAS_BFLOAT16
#include "indirect.h"
#include "pairs.h"

const conv_kernels conv_kernels_avx512_bf16 = {
    VECTOR_CONV_KERNELS,
    .word_terms = 2,
    .stage_channels = pair_channels,
    .stage_images = pair_images,
};
