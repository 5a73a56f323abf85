/* Events about other budgets and batch sizes than those of the manifest. */
#ifndef CORE_WHAT_IF_H
#define CORE_WHAT_IF_H

#include "schedule/fit.h"

snug_status describe_tradeoff(fit_request request, int64_t unconstrained_bytes);
/* The request is for a batch of 1. */
snug_status describe_largest_batch(fit_request request);

#endif
