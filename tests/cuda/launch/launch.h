/* The launch model on the host: blocks, threads, shared memory, barriers and what warps do together.
 *
 * Blocks run one after another. A thread runs until it must wait, and only then takes a stack of its own, so kernels
 * that never synchronise cost no switches. It is as unkind as a GPU may be. Shared memory starts as NaN, a warp runs
 * as far ahead as the barriers allow, a copy to shared memory lands only when it is waited for, and every other
 * launch takes its blocks and threads backwards. A barrier or a shuffle that some threads never reach is a misuse. */
#ifndef LAUNCH_LAUNCH_H
#define LAUNCH_LAUNCH_H

#include "emulation/emulation.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { LAUNCH_WARP = 32 };

/* Of the thread that is running. */
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

typedef void launch_kernel_fn(void);
/* Calls the kernel, whose true type only it knows. */
typedef void launch_entry_fn(launch_kernel_fn *kernel, const void *job);

/* cudaLaunchKernel and cudaFuncSetAttribute, for launches along x alone. */
cudaError_t launch_enqueue(launch_entry_fn *entry, launch_kernel_fn *kernel, const void *job, size_t job_bytes,
                           dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream);
cudaError_t launch_set_attribute(launch_kernel_fn *kernel, enum cudaFuncAttribute attribute, int value);

/* The rest is for running threads. */

/* Reports a misuse, and ends the launch with an error. */
void launch_trap(const char *why) __attribute__((noreturn));
void *launch_shared_memory(void);
/* Traps unless these are 16 aligned bytes of the block's shared memory. */
void launch_check_shared(const void *memory);
void launch_barrier(void);
void launch_start_copy(void *to, const void *from);
void launch_close_copies(void);
/* Of all but the latest so many groups. */
void launch_finish_copies(int groups_left);

/* Waits for the whole warp to call it with the same operation, which then runs once, on all lanes' operands. */
typedef void launch_warp_fn(void *const operands[LAUNCH_WARP]);
void launch_with_warp(launch_warp_fn *operation, void *operand);

uint64_t launch_shuffle_xor(uint32_t members, uint64_t value, int lanes_apart);
void launch_sync_warp(void);
/* Each 16-bit number as a float. */
const float *launch_widened_values(bool bfloat16);
/* As ldmatrix and stmatrix.m8n8.x4 and mma.m16n8k16 in NVIDIA's PTX manual. */
void launch_load_matrices(uint32_t words[4], const void *row, bool transpose);
void launch_store_matrices(void *row, const uint32_t words[4]);
void launch_multiply_matrices(float c[4], const uint32_t a[4], uint32_t b0, uint32_t b1, bool bfloat16);

#ifdef __cplusplus
}
#endif

#endif
