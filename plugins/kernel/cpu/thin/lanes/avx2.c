/* The thin products for AVX2 with FMA and F16C. */
#define THIN_TABLE thin_kernels_avx2
#include "table.h"
