/* As with CUDA graphs, each run of kernels is recorded once and then enqueued as one piece. A run ends at anything that
 * is not a plain kernel of the device, and at a kernel that reads the batch, whose address changes from step to step.
 * So one recording serves every step, and holds no event, transfer or collective. */
#pragma once

#include "run/launch.h"

/* Enqueues the kernel at `*step`, and perhaps more before `end`. Leaves `*step` at the last of them. */
snug_status replay_kernels(const run *run, int32_t *step, int32_t end, void *queue);
