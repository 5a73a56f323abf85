/* The convolution kernels for int16 with AVX-512. */
#define HAS_INT16
#define CONV_TABLE conv_kernels_avx512_int16
#include "int16_table.h"
