/* The element-wise work of a substep, compiled once for each instruction set. */
#ifndef CPU_RECURRENCE_CELLS_H
#define CPU_RECURRENCE_CELLS_H

#include "kernel/shared/substeps.h"

/* Some units of some samples, and their part of the substep's product. */
typedef struct cell_block {
    int64_t first_sample, samples, first_unit, units;
    float *product;
    int64_t pitch, gate_pitch;
} cell_block;

typedef void cells_fn(const recurrence_job *job, const substep *now, const cell_block *block);

cells_fn work_on_cells_baseline, work_on_cells_avx2, work_on_cells_avx512;

#endif
