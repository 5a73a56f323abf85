/* Hopper's barriers in shared memory, its copy engine and the products of its warp groups, after NVIDIA's PTX manual.
 *
 * A copy spoils its destination at once, and lands only when its barrier is waited for. A product reads its operands
 * only when it is waited for. So a stage that is used too early, or given back too early, gives NaN. */
#ifndef LAUNCH_HOPPER_H
#define LAUNCH_HOPPER_H

#include "launch.h"

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The driver's, for 16-bit elements along four axes and the swizzle of 128 bytes. */
__typeof__(cuTensorMapEncodeTiled) hopper_encode_tiled;
__typeof__(cuTensorMapEncodeIm2col) hopper_encode_im2col;

void hopper_named_barrier(int name, int threads);

void hopper_barrier_init(uint64_t *barrier, int arrivals);
/* An arrival, after which the phase expects so many more bytes. */
void hopper_barrier_arrive(uint64_t *barrier, int bytes);
void hopper_barrier_wait(uint64_t *barrier, int parity);

void hopper_copy_bytes(void *to, const void *from, int bytes, uint64_t *barrier);
/* `taps` is for a map of windows, and otherwise NULL. */
void hopper_copy_tensor(void *to, const void *map, const int place[4], const int *taps, uint64_t *barrier);

typedef struct hopper_product {
    float *sums;
    uint64_t left, right; /* descriptors; `left` is 0 if that operand is in `words` */
    uint32_t words[4];
    int columns;
    bool bfloat16, depth_major, adds;
} hopper_product;

void hopper_start_product(const hopper_product *product);
void hopper_finish_products(void);

#ifdef __cplusplus
}
#endif

#endif
