/* The block kernels for any CPU. */
#define BLOCKS_TABLE block_kernels_baseline
#include "table.h"
