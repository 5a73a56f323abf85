/* The block kernels for AVX-512. */
#define BLOCKS_TABLE block_kernels_avx512
#include "table.h"
