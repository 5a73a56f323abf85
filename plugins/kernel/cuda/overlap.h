/* In a CUDA graph, each node's work waits only for earlier work on the same memory. Small kernels, such as a weight's
 * cast, norm and update, then run beside large ones and beside each other. Those that can share a launch are held back
 * until one is needed. No result changes. */
#ifndef CUDA_OVERLAP_H
#define CUDA_OVERLAP_H

#include "kernels.h"

snug_status overlap_create(snug_host *host);
/* Wraps an accepted choice. Its work must touch nothing but its tensors, its workspace and the fault. `batch` may be
 * NULL. */
snug_status overlap_choice(snug_offer *offer, snug_choice *choice, const batcher *batch);

#endif
