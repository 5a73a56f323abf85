/* The row functions for AVX-512. */
#define ROWS_TABLE vector_rows_avx512
#include "table.h"
