/* The inner loops of the thin products, compiled once for each instruction set. */
#ifndef CPU_THIN_KERNELS_H
#define CPU_THIN_KERNELS_H

#include "dnn/blocks.h"

#define THIN_RANKS 16       /* the longest short side */
#define THIN_RANK_STEP 8    /* it is padded with zeros to a multiple of this */
#define THIN_ROWS 48        /* of the wide operand, in one call */
#define THIN_COLUMN_STEP 48 /* whole tiles of registers, on every CPU */

/* `wide` is [rows, columns], of any floating-point type and with a column stride of 1. */
typedef struct thin_block {
    matrix wide;
    int64_t rows, columns, ranks;
    float *short_rows; /* [rows, ranks], THIN_RANKS apart */
    float *long_rows;  /* [ranks, columns], each padded with zeros to whole vectors */
    int64_t pitch;     /* of the latter */
} thin_block;

typedef struct thin_kernels {
    void (*project)(const thin_block *work);    /* short_rows = wide long_rows' */
    void (*accumulate)(const thin_block *work); /* long_rows += short_rows' wide */
} thin_kernels;

extern const thin_kernels thin_kernels_baseline, thin_kernels_avx2, thin_kernels_avx512;

#endif
