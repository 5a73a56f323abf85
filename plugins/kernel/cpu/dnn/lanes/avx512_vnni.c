/* Products of int16 with AVX-512 VNNI. */
#define HAS_INT16
#define HAS_VNNI
#define BLOCKS_TABLE block_kernels_avx512_vnni
#define GAIN 2
#include "int16_table.h"
