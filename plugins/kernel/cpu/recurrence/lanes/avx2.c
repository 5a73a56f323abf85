/* The recurrent cells for AVX2 with FMA and F16C. */
#define CELLS_FUNCTION work_on_cells_avx2
#include "cells.h"
