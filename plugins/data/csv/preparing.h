/* What the training data teaches: how each column is read and scaled. A later file gets that from the preparation. */
#ifndef CSV_PREPARING_H
#define CSV_PREPARING_H

#include "csv.h"

/* Before the survey. */
snug_status start_readings(csv *self, const snug_data_context *context, const json_t *saved);
/* After it. */
snug_status count_features(csv *self);
/* The rest come after the rows have been parsed. */
snug_status choose_scales(csv *self, const snug_data_context *context, const json_t *saved, const table_field *field);
/* Takes what choose_scales has left to the data from `seen`. */
snug_status derive_scales(csv *self);
/* Refuses an identifier that only a pattern matches, and warns of numbers that may be no quantities. */
snug_status check_plain_numbers(const csv *self);
/* Before and after the training rows, of which there are `rows`, are noted again on their own. */
snug_status start_fitting(csv *self);
snug_status drop_untrained_features(csv *self, int64_t rows);
snug_status find_target_scales(csv *self, const json_t *saved);
void report_readings(const csv *self);
/* A target of several yes-or-no columns has their names for its classes. */
snug_status name_labels(csv *self, const snug_data_context *context, const json_t *saved, snug_data_info *out_info);
/* NULL if memory ran out. */
json_t *preparation_json(const csv *self);

#endif
