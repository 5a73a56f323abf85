/* Products of int16 with AVX-512 VNNI, by Winograd's inner product. */
#define HAS_INT16
#define HAS_VNNI
#define HAS_CROSSED_PAIRS
#define BLOCKS_TABLE block_kernels_avx512_crossed
#define GAIN 2.5
#define CACHED_FLOATS (96 << 10) /* its loop has no slack for a miss */
#include "int16_table.h"
