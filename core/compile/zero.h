/* The exchanges of ZeRO 2 and 3, which are part of each micro-batch's graph. A weight is gathered once for the forward
 * pass and once for the backward pass, one reader ahead. A gradient is reduce-scattered as soon as it is made. */
#pragma once

#include "compile/training.h"

/* Makes all that reads a sharded weight read a gathered one. */
snug_status gather_shards(graph *graph);
/* Adds this rank's share of each gradient to its sum. `sums` is by weight, and NULL for those that are not sharded. */
snug_status scatter_gradients(const training *training, state *const *sums);
