/* An emulation of NVIDIA's runtime and libraries on the host. It is evidence about our logic, not about a GPU.
 *
 * It is stricter than the real thing. Device memory faults when the host touches it outside emulated work. Work runs
 * as late as its events allow. Misuse is printed, counted and refused, also where a GPU might let it pass.
 * Every function may be called from any thread. Work runs on any thread, one piece at a time. */
#ifndef EMULATION_EMULATION_H
#define EMULATION_EMULATION_H

#include <cuda_runtime_api.h>
#include <snug/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* For tests. */

/* Sets the machine from words such as "gpus=2 capability=75", and clears injected and sticky errors. The environment
 * variable SNUG_EMULATION gives the first setting. What is not named gets its default:
 *   gpus=1  capability=90  processors=4  memory=4294967296  driver=13000 (0 for none)  pools=1
 *   eager=0  with 1, a wait for one stream first runs all other streams as far as they can go */
void emulation_configure(const char *words);
/* The nth call from now of a function, or the nth run of work, of that name fails once. */
void emulation_inject(const char *name, int64_t nth, cudaError_t error);
/* How often a function was called, or work of that name was run, since the last emulation_configure. */
int64_t emulation_count(const char *name);
/* The number of misuses since the last call. */
int64_t emulation_take_misuses(void);
/* What cudaMalloc holds on a GPU, and the most since the last emulation_configure. */
int64_t emulation_live_bytes(int gpu);
int64_t emulation_peak_bytes(int gpu);
/* Allocations, streams, events and graphs that have not been destroyed. */
int64_t emulation_live_objects(void);

/* For the emulations of launches and libraries. */

/* Runs with its stream's GPU current, and with only that GPU's memory accessible. `arguments` is the work's own copy,
 * aligned to 64 bytes, and a graph runs it again and again. cudaErrorNotReady holds the stream until a later attempt
 * succeeds, and lets other streams go on meanwhile. Any other error sticks to the GPU. */
typedef cudaError_t emulation_work_fn(void *arguments);
/* Enqueues work, or captures it. The stream must be the current GPU's. `name` must last as long as the process. */
cudaError_t emulation_enqueue(cudaStream_t stream, const char *name, emulation_work_fn *work, const void *arguments,
                              size_t bytes);
/* The same for a library that forks onto streams of its own, and joins them again. */
cudaError_t emulation_enqueue_aside(cudaStream_t stream, int branches, const char *name, emulation_work_fn *work,
                                    const void *arguments, size_t bytes);
/* Counts a call, and gives the error that was injected for it, or else the current GPU's sticky one. */
cudaError_t emulation_call(const char *name);
/* The same for a call that allocates or waits, which is a misuse while this thread captures. */
cudaError_t emulation_blocking_call(const char *name);
/* For what may wait for the whole GPU and hold up other threads meanwhile: a misuse while NCCL is at work on it. */
cudaError_t emulation_check_no_exchange(const char *what);
/* Prints and counts a misuse. Returns cudaErrorInvalidValue. */
cudaError_t emulation_misuse(const char *format, ...) SNUG_PRINTF(1);
/* Whether the bytes lie in one allocation of the current GPU, and are aligned. If not, that is a misuse. */
bool emulation_check_memory(const char *what, const void *memory, size_t bytes, size_t alignment);
bool emulation_is_device_memory(const void *memory);
bool emulation_is_capturing(cudaStream_t stream);
/* Makes an error the thread's last one, as a failed launch does, and returns it. */
cudaError_t emulation_set_last_error(cudaError_t error);
/* Memory that a library holds on the current GPU, as cudaMemGetInfo sees it. Negative to give it back. */
void emulation_hold_bytes(int64_t bytes);
/* Adds to what cudaGetDriverEntryPoint finds. */
void emulation_offer(const char *name, void (*function)(void));
/* Of the current GPU: 90 for compute capability 9.0. */
int emulation_capability(void);

#ifdef __cplusplus
}
#endif

#endif
