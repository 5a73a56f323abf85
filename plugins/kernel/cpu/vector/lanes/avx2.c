/* The row functions for AVX2 with FMA and F16C. */
#define ROWS_TABLE vector_rows_avx2
#include "table.h"
