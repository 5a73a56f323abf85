/* The convolution kernels for int16 with AVX2. */
#define HAS_INT16
#define CONV_TABLE conv_kernels_avx2_int16
#include "int16_table.h"
