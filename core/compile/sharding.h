/* Updates of weights that are divided among ranks. An element-wise optimizer updates a ZeRO shard or a tensor-parallel
 * cut as it is. Any other gets the whole weight. */
#pragma once

#include "compile/training.h"

/* Takes the gradients from the sums of a split batch, and commits its shadows. */
snug_status take_sums(training *training);
uint32_t optimizer_flags(const training *training, const state *weight);
/* From this rank's cut of a tensor to the whole, and back. */
snug_value gather_cut(const training *training, snug_value x, const state *weight);
snug_value take_cut(graph *graph, snug_value x, const state *weight);
