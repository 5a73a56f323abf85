/* The convolution kernels for int16 with AVX-512 VNNI. */
#define HAS_INT16
#define HAS_VNNI
#define CONV_TABLE conv_kernels_avx512_vnni
#include "int16_table.h"
