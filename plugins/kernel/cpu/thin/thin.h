/* Products with one short side, such as a low-rank adapter's. They do little arithmetic for each element of their wide
 * operand, so they read it where it lies, with the vectors along its rows. All arithmetic is float32. */
#ifndef CPU_THIN_THIN_H
#define CPU_THIN_THIN_H

#include "dnn/gemm.h"

bool thin_suits(const gemm *work);
snug_status choose_thin(snug_host *host, snug_offer *offer, const gemm *work, snug_choice *out_choice);

#endif
