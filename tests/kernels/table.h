/* The table of cases. Each file in cases/ adds one family; program.h explains how a case is written. */
#ifndef KERNELS_TABLE_H
#define KERNELS_TABLE_H

#include "support/harness.h"

enum {
    FORWARD = 1 << 0,         /* it has no gradients, or they are not finite */
    NO_DIFFERENCES = 1 << 1,  /* its gradient is not its slope, on purpose */
    FLOAT32 = 1 << 2,         /* it is not run in the 16-bit formats */
    EXACT = 1 << 3,           /* its outputs have no error but their own rounding */
    RELATIVE = 1 << 4,        /* even its smallest outputs have a small relative error */
    TUNED = 1 << 5,           /* none of its nodes, forward or backward, may be left to `reference` */
    ONE_TASK = 1 << 6,        /* copies and casts aside, its forward nodes must be a single task */
    ILL_CONDITIONED = 1 << 7, /* its inputs lie a thousand times further from zero than from each other */
    BAD_INDEX = 1 << 8,       /* it must fail, and say that an index or a label is out of range */
    WINOGRAD = 1 << 9,        /* a deep 3 x 3 convolution, whose fast transforms may cost two more bits of float32 */
    ROUNDS_TWICE = 1 << 10,   /* in 16 bits it rounds what goes into a second product, as a chain of nodes would */
    WHOLE = TUNED | ONE_TASK,
    FIXED = FORWARD | FLOAT32 | EXACT /* integers, and other cases that name all their dtypes */
};

void add_case(unsigned flags, const char *format, ...) SNUG_PRINTF(2);

void add_movement_cases(void);
void add_elementwise_cases(void);
void add_reduction_cases(void);
void add_matmul_cases(void);
void add_convolution_cases(void);
void add_pooling_cases(void);
void add_normalization_cases(void);
void add_attention_cases(void);
void add_recurrence_cases(void);
void add_head_cases(void);
void add_update_cases(void);
void add_chain_cases(void);
void add_large_cases(bool all);
void add_block_cases(void);
void add_cut_cases(void);
void add_grid_cases(void);
void add_region_cases(void);
void add_random_cases(int rounds);
void add_wide_cases(int rounds); /* random layers that are wide enough for whole tiles of registers */

#define FOR_EACH(item, ...)                                                                                   \
    for (const char *const *item##_at = (const char *const[]){__VA_ARGS__, NULL}, *item; (item = *item##_at); \
         item##_at++)

#endif
