/* The block kernels for AVX2 with FMA and F16C. */
#define BLOCKS_TABLE block_kernels_avx2
#include "table.h"
