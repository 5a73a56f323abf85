/* The recurrent cells for any CPU. */
#define CELLS_FUNCTION work_on_cells_baseline
#include "cells.h"
