/* The recurrent cells for AVX-512. */
#define CELLS_FUNCTION work_on_cells_avx512
#include "cells.h"
