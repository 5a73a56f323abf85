/* Runs a case of the table on the emulated GPU. */
#ifndef CUDA_OBSERVE_H
#define CUDA_OBSERVE_H

#include "emulation/emulation.h"
#include "kernels/table.h"

int reset_machine(void **state);
int expect_no_misuse(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, reset_machine, expect_no_misuse)

/* Against the oracle, under the guard, in every dtype that the flags allow. */
void expect_right(const char *options, unsigned flags, const char *text);

/* What one run with gradients gave. */
typedef struct observed {
    snug_status status;
    const char *events, *message;
    float first; /* of the output's elements, in float32 */
} observed;

observed observe(const char *options, snug_dtype dtype, const char *text);

#endif
