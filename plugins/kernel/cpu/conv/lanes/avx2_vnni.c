/* The convolution kernels for int16 with AVX-VNNI. */
#define HAS_INT16
#define HAS_VNNI
#define CONV_TABLE conv_kernels_avx2_vnni
#include "int16_table.h"
