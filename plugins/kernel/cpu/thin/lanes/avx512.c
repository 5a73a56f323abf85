/* The thin products for AVX-512. */
#define THIN_TABLE thin_kernels_avx512
#include "table.h"
