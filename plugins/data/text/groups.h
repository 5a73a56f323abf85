/* Samples of several texts: an anchor with its positive and negatives, or a chosen and a rejected reply. */
#ifndef TEXT_GROUPS_H
#define TEXT_GROUPS_H

#include "corpus.h"

/* Before the file is read: settles what the loss and the model ask of it. */
snug_status group_choose(corpus *text, const snug_data_context *context);
/* Refuses an example that only a loss of groups could take, where the manifest has another. */
snug_status group_refuse_unasked(const corpus *text, const json_t *example);
snug_status group_add(corpus *text, json_t *example);

/* group_batches.c */
/* The inputs in the longest row that these texts take. */
int64_t group_row_length(group_kind kind, const sequence *texts, int64_t count);
int64_t group_samples(const corpus *text);
snug_status group_offer(const corpus *text, const snug_data_context *context, sequences *batches);
/* All of a sample's texts as one. */
snug_status group_find(const corpus *text, int64_t index, sequence *out_whole);
snug_status group_read(const corpus *text, const sequences *batches, const snug_read *read, int64_t *out_count);

#endif
