/* The text so far, and how it reaches the model.
 *
 * window   the end of the text that the model sees
 * prefill  running the window through the model, in chunks, so that its cache has those keys and values */
#ifndef SAMPLING_CONTEXT_H
#define SAMPLING_CONTEXT_H

#include "sampler.h"

typedef struct context {
    snug_host *host;
    const snug_decoder *decoder;
    sampler sampler;
    int64_t min_length, max_length; /* of the model's input */

    int64_t *ids, count, capacity;
    int64_t start; /* of the window */

    int64_t cache_length, cached; /* the second counts tokens of the window */
    int64_t *inputs, input_capacity;
    int64_t row, chosen; /* of a run's logits, or -1 to choose none; and the choice */
} context;

snug_status context_append(context *self, int64_t id);
/* Chooses the token that follows. `remaining` is the most that are still wanted, this one among them. */
snug_status context_next(context *self, int64_t remaining, int64_t *out_id);
void context_release(context *self);

#endif
