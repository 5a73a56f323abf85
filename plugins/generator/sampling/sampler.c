#include "sampler.h"

#include "common/util.h"

#include <math.h>
#include <snug/random.h>

typedef struct candidate {
    float weight; /* first the logit, and then a multiple of the probability */
    int32_t id;
} candidate;

static bool is_likelier(candidate a, candidate b)
{
    return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
}

static void sift_down(candidate *heap, int64_t count, int64_t at)
{
    const candidate moved = heap[at];
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_likelier(heap[child + 1], heap[child]);
        if (!is_likelier(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

/* Moves the likeliest to the end, until there are `most` or they weigh `enough`, and returns how many it moved. A heap
 * spares sorting the whole vocabulary. */
static int64_t take_likeliest(candidate *all, int64_t count, int64_t most, double enough)
{
    for (int64_t at = count / 2; at-- > 0;)
        sift_down(all, count, at);
    int64_t left = count;
    for (double taken = 0; left > 0 && count - left < most && taken < enough; sift_down(all, left, 0)) {
        const candidate best = all[0];
        all[0] = all[--left];
        all[left] = best;
        taken += best.weight;
    }
    return count - left;
}

static double total_weight(const candidate *all, int64_t count)
{
    double total = 0;
    for (int64_t i = 0; i < count; i++)
        total += all[i].weight;
    return total;
}

static int64_t draw(const snug_generation *request, candidate *all, int64_t count, float largest, int64_t place)
{
    for (int64_t i = 0; i < count; i++)
        all[i].weight = expf((float)fmax((all[i].weight - largest) / request->temperature, -1e3));
    candidate *const end = all + count;
    if (request->top_k > 0 && request->top_k < count)
        count = take_likeliest(all, count, request->top_k, INFINITY);
    if (request->top_p > 0 && request->top_p < 1)
        count = take_likeliest(end - count, count, count, request->top_p * total_weight(end - count, count));
    const double uniform = (snug_random_word(request->seed, 0, 0, (uint64_t)place) + 0.5) * 0x1p-32;
    double left = uniform * total_weight(end - count, count);
    const candidate *chosen = end - count;
    while (chosen + 1 < end && (left -= chosen->weight) >= 0)
        chosen++;
    return chosen->id;
}

snug_status sampler_choose(sampler *self, const void *logits, snug_dtype dtype, int64_t count, int64_t place,
                           int64_t *out_id)
{
    snug_host *host = self->host;
    const bool draws = self->request->temperature > 0;
    if (draws && count > self->capacity) {
        host->release(host, self->candidates);
        self->candidates = host->allocate(host, count * (int64_t)sizeof *self->candidates);
        self->capacity = self->candidates ? count : 0;
        if (!self->candidates)
            return SNUG_OUT_OF_MEMORY;
    }
    float largest = -INFINITY;
    bool has_nan = false;
    for (int64_t id = 0; id < count; id++) {
        const float logit = (float)snug_load_real(logits, dtype, id);
        has_nan |= isnan(logit);
        if (logit > largest) {
            largest = logit;
            *out_id = id;
        }
        if (draws)
            self->candidates[id] = (candidate){logit, (int32_t)id};
    }
    if (has_nan || !isfinite(largest))
        return host->fail(host, SNUG_NOT_FINITE,
                          "the model's logits are not finite; its training diverged, or it needs the precision fp32");
    if (draws)
        *out_id = draw(self->request, self->candidates, count, largest, place);
    return SNUG_OK;
}
