/* Products of int16 with AVX2. */
#define HAS_INT16
#define BLOCKS_TABLE block_kernels_avx2_int16
#define GAIN 1.6
#include "int16_table.h"
