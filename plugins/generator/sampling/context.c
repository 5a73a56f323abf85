#include "context.h"

#include "common/text.h"
#include "common/util.h"

#include <inttypes.h>

enum { PREFILL_CHUNK = 256, SMALL_CHUNK = 16, LEAST_HEADROOM = 512, SHORTEST_BUCKET = 16, NO_ROW = -1 };

static snug_status reserve(snug_host *host, int64_t **items, int64_t *capacity, int64_t kept, int64_t wanted)
{
    if (wanted <= *capacity)
        return SNUG_OK;
    int64_t *larger = host->allocate(host, 2 * wanted * (int64_t)sizeof *larger);
    if (!larger)
        return SNUG_OUT_OF_MEMORY;
    if (kept > 0)
        memcpy(larger, *items, (size_t)kept * sizeof *larger);
    host->release(host, *items);
    *items = larger;
    *capacity = 2 * wanted;
    return SNUG_OK;
}

snug_status context_append(context *self, int64_t id)
{
    TRY(reserve(self->host, &self->ids, &self->capacity, self->count, self->count + 1));
    self->ids[self->count++] = id;
    return SNUG_OK;
}

void context_release(context *self)
{
    self->host->release(self->host, self->ids);
    self->host->release(self->host, self->inputs);
    self->host->release(self->host, self->sampler.candidates);
}

static snug_status choose(void *user, const snug_prediction *prediction)
{
    context *self = user;
    const snug_array *logits = prediction->outputs.arrays;
    for (int32_t i = 0; i < prediction->outputs.count; i++)
        logits = strcmp(prediction->outputs.arrays[i].name, "logits") == 0 ? &prediction->outputs.arrays[i] : logits;
    const snug_type *type = &logits->type;
    if (type->rank != 3 || type->shape[0] != 1 || type->shape[1] <= self->row || type->shape[2] > INT32_MAX)
        return self->host->fail(
            self->host, SNUG_BAD_INPUT,
            "the model's output is %s, not [batch, tokens, vocabulary], so it cannot continue a text",
            snug_show_type(type).text);
    if (self->row == NO_ROW)
        return SNUG_OK;
    const char *row = (const char *)logits->data + self->row * type->shape[2] * snug_dtype_bytes(type->dtype);
    return sampler_choose(&self->sampler, row, type->dtype, type->shape[2], self->count, &self->chosen);
}

/* Runs the model on `length` places of the window from `first`. Those past the text's end are padding. */
static snug_status feed(context *self, int64_t first, int64_t length, int64_t row)
{
    enum { IDS, POSITIONS, MASK, SEGMENTS, INPUTS };
    static const char *const names[] = {"input_ids", "position_ids", "attention_mask", "token_type_ids"};
    TRY(reserve(self->host, &self->inputs, &self->input_capacity, 0, INPUTS * length));
    snug_array arrays[INPUTS];
    for (int input = 0; input < INPUTS; input++)
        arrays[input] = (snug_array){names[input], {SNUG_I64, 2, {1, length}}, self->inputs + input * length};
    for (int64_t i = 0; i < length; i++) {
        const int64_t place = self->start + first + i;
        self->inputs[IDS * length + i] = place < self->count ? self->ids[place] : 0;
        self->inputs[POSITIONS * length + i] = first + i;
        self->inputs[MASK * length + i] = place < self->count;
        self->inputs[SEGMENTS * length + i] = 0;
    }
    self->row = row;
    const snug_batch batch = {arrays, self->cache_length ? MASK : INPUTS};
    return self->decoder->predict(self->decoder, &batch, self->cache_length, choose, self);
}

/* The most places that a run may have, for a window of this length. */
static int64_t longest_run(const context *self, int64_t seen)
{
    const int64_t limit = self->decoder->model->short_length;
    return seen <= limit ? snug_min(limit, self->max_length) : self->max_length;
}

/* Each token costs a pass over the window, which is padded to one of a few lengths so that there are few plans. */
static snug_status next_without_cache(context *self, int64_t seen)
{
    int64_t length = SHORTEST_BUCKET;
    while (length < seen || length < self->min_length)
        length *= 2;
    return feed(self, 0, snug_min(length, longest_run(self, seen)), seen - 1);
}

/* All chunks have one length, and so one plan. The last overlaps the one before. */
static snug_status prefill(context *self, int64_t seen, int64_t most)
{
    const int64_t chunk = ceil_div(seen, ceil_div(seen, most));
    for (int64_t first = 0; first + chunk < seen; first += chunk)
        TRY(feed(self, first, chunk, NO_ROW));
    return feed(self, seen - chunk, chunk, 0);
}

/* A full cache makes way for one of over twice its length, so memory and attention cost what the text needs, and not
 * what the request allows. Where the budget is tight, the chunks shrink, and then the room to grow too. */
static snug_status start_cache(context *self, int64_t seen, int64_t remaining, int64_t most_headroom)
{
    int64_t headroom = snug_min(remaining - 1, most_headroom), chunk = snug_min(seen, PREFILL_CHUNK);
    for (;; headroom /= chunk > SMALL_CHUNK ? 1 : 2, chunk = ceil_div(chunk, 2)) {
        self->cache_length = snug_min(seen + headroom, longest_run(self, seen));
        const snug_status status = prefill(self, seen, chunk);
        if (status != SNUG_OVER_BUDGET)
            return status;
        if (chunk == 1 && headroom == 0)
            break;
    }
    /* So that the refusal names a budget that lasts to the end of the text. */
    self->cache_length = snug_min(seen + remaining - 1, self->max_length);
    return prefill(self, seen, 1);
}

/* One token can need more than the prefill has left of the budget. A shorter cache then makes room. */
static snug_status next_with_cache(context *self, int64_t seen, int64_t remaining)
{
    if (self->cached == 0 || seen > self->cache_length)
        return start_cache(self, seen, remaining, seen + LEAST_HEADROOM);
    const snug_status status = feed(self, seen - 1, 1, 0);
    return status == SNUG_OVER_BUDGET ? start_cache(self, seen, remaining, (self->cache_length - seen) / 2) : status;
}

snug_status context_next(context *self, int64_t remaining, int64_t *out_id)
{
    /* Positions count from the window's start, so its keys are lost when it moves. It therefore moves seldom. */
    if (self->count - self->start > self->max_length) {
        self->host->log(self->host, SNUG_LOG_NOTE,
                        "the text is longer than the model's %" PRId64 " tokens, so it sees only the end",
                        self->max_length);
        self->start = self->count - self->max_length + (self->cached ? self->max_length / 4 : 0);
        self->cached = 0;
    }
    const int64_t seen = self->count - self->start;
    TRY(self->decoder->model->has_cache ? next_with_cache(self, seen, remaining) : next_without_cache(self, seen));
    self->cached = self->decoder->model->has_cache ? seen : 0;
    *out_id = self->chosen;
    return SNUG_OK;
}
