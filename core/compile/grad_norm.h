/* The global norm of the gradients, which finds overflow and decides gradient clipping. */
#pragma once

#include "compile/training.h"

/* Of one scalar from each rank. */
snug_value norm_over_ranks(const training *training, snug_value own);
/* Of the gradients as they are, with the loss scale. */
snug_value gradient_norm(training *training);
/* `unscale`, made smaller if the gradients would otherwise be above train.clip_norm. */
snug_value clip_scale(const training *training, snug_value norm, snug_value unscale);
