/* The thin products for any CPU. */
#define THIN_TABLE thin_kernels_baseline
#include "table.h"
