/* Stages a program's own batches, and checks the values of any batch. */
#pragma once

#include "data/feed.h"

snug_status batch_describe(const data_loader *loader, const snug_batch *given, bool with_target, signature *out_fields,
                           int64_t *out_samples);
/* Into a slot that does not hold the training batch at `next`. */
snug_status batch_stage(data_loader *loader, const snug_batch *given, const signature *fields, const plan *plan,
                        position next, int64_t first, int64_t total, share share, batch **out_batch);
snug_status batch_check_ranges(const data_loader *loader, const batch *batch, const field_need *needs);
/* Records an error and returns true if a floating-point field holds infinity or NaN. */
bool batch_blame_non_finite(const data_loader *loader, const batch *batch, const field_need *needs);
