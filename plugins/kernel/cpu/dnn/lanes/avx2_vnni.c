/* Products of int16 with AVX-VNNI. */
#define HAS_INT16
#define HAS_VNNI
#define BLOCKS_TABLE block_kernels_avx2_vnni
#define GAIN 2
#include "int16_table.h"
