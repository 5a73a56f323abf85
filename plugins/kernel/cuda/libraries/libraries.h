/* Matrix products through cuBLASLt, and convolutions through cuDNN or else as products. */
#ifndef CUDA_LIBRARIES_H
#define CUDA_LIBRARIES_H

#include "kernel/shared/fusion.h"

snug_status libraries_create(snug_host *host);
void libraries_destroy(snug_host *host);
/* Leaves the choice untouched for an operator of another family. */
snug_status libraries_choose(snug_host *host, snug_offer *offer, snug_choice *out_choice);

epilogue_fn libraries_emit_epilogue;
/* What that adds, in the domain "cuda". */
extern const snug_operator library_operators[];

#endif
