/* The `reference` kernels: plain C on one thread, for every primitive, dtype and layout.
 *
 * They are the oracle for other kernels, so floating-point work is done in double and rounded on store. Integer
 * work is exact, and wraps around on overflow. */
#ifndef REFERENCE_H
#define REFERENCE_H

#include <snug/kernel.h>

/* Nominal times of these loops, in seconds. */
#define SECONDS_PER_CALL 1e-7
#define SECONDS_PER_PRODUCT 1.5e-9
#define SECONDS_PER_ELEMENT 3e-9
#define SECONDS_PER_SLOW_ELEMENT 1.5e-8 /* a call into libm, or a search through a window */

typedef struct reference_kernel {
    const char *op;
    snug_status (*run)(snug_host *host, const snug_launch *launch);
    /* Optional. Fills `choice->prepared` from the node, and corrects the cost of one pass over the largest tensor. */
    void (*plan)(snug_offer *offer, snug_choice *choice);
    int64_t prepared_bytes;
} reference_kernel;

/* Each ends with a row of zeros. */
extern const reference_kernel movement_kernels[], indexing_kernels[], dropout_kernels[], reduction_kernels[],
    matmul_kernels[], conv_kernels[], pool_kernels[], recurrence_kernels[], update_kernels[];

/* Fills the choice and returns true if the node is a unary or binary function, or `where`. */
bool choose_elementwise(snug_offer *offer, snug_choice *choice);

/* NULL if it is left out. */
static inline const snug_tensor *optional_input(const snug_launch *launch, int32_t k)
{
    return k < launch->input_count && launch->inputs[k].type.dtype ? &launch->inputs[k] : NULL;
}

#endif
