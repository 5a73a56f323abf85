/* The row functions for any CPU. */
#define ROWS_TABLE vector_rows_baseline
#include "table.h"
