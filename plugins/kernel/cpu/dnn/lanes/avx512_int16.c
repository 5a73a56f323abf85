/* Products of int16 with AVX-512 without VNNI. */
#define HAS_INT16
#define BLOCKS_TABLE block_kernels_avx512_int16
#define GAIN 1.5
#include "int16_table.h"
