/* cpu::extend_cache, a token at a time. */
#include "decode.h"

#include "vector/kernels.h"

#include <inttypes.h>

static float *head_at(const snug_tensor *tensor, int64_t head, int64_t token)
{
    return (float *)tensor->data + head * tensor->strides[1] + token * tensor->strides[2];
}

static void rotate(float *restrict y, const float *restrict x, const float *cos, const float *sin, int64_t half)
{
    for (int64_t i = 0; i < half; i++) {
        y[i] = x[i] * cos[i] - x[half + i] * sin[i];
        y[half + i] = x[half + i] * cos[i] + x[i] * sin[i];
    }
}

/* Heads are the items, so that tokens of one place keep their order. The keys' come after the queries'. */
static void extend_heads(const void *job, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const snug_launch *launch = job;
    const snug_tensor *in = launch->inputs, *out = launch->outputs;
    const int64_t *shape = in[NEW_QUERIES].type.shape, *places = in[NEW_PLACES].data, half = shape[3] / 2;
    for (int64_t item = begin; item < end; item++) {
        for (int64_t token = 0, head = item - shape[1]; token < shape[2]; token++) {
            const float *cos = head_at(&in[NEW_COS], 0, token), *sin = head_at(&in[NEW_SIN], 0, token);
            if (head < 0) {
                rotate(head_at(&out[NEW_QUERIES], item, token), head_at(&in[NEW_QUERIES], item, token), cos, sin, half);
                continue;
            }
            rotate(head_at(&out[KEY_CACHE], head, places[token]), head_at(&in[NEW_KEYS], head, token), cos, sin, half);
            memcpy(head_at(&out[VALUE_CACHE], head, places[token]), head_at(&in[NEW_VALUES], head, token),
                   (size_t)shape[3] * sizeof(float));
        }
    }
}

static snug_status run_extend_cache(snug_host *host, const snug_launch *launch)
{
    const snug_tensor *in = launch->inputs;
    const int64_t *queries = in[NEW_QUERIES].type.shape, *cache = in[KEY_CACHE].type.shape, *places = in[NEW_PLACES].data;
    for (int64_t token = 0; token < queries[2]; token++)
        if (places[token] < 0 || places[token] >= cache[2])
            return host->fail(host, SNUG_BAD_INPUT, "position %" PRId64 " is out of range: the cache has %" PRId64 " places",
                              places[token], cache[2]);
    for (int32_t i = KEY_CACHE; i <= VALUE_CACHE; i++)
        start_from(host, &launch->outputs[i], &in[i]);
    for_ranges(host, queries[1] + cache[1], queries[2] * queries[3], extend_heads, launch);
    return SNUG_OK;
}

snug_status choose_extend_cache(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    double elements = 0;
    for (int32_t i = NEW_QUERIES; i <= NEW_VALUES; i++) {
        if (offer->given[i].strides[3] == 1)
            take_as_given(offer, i);
        elements += (double)snug_type_elements(&offer->given[i].type);
    }
    for (int32_t i = KEY_CACHE; i <= VALUE_CACHE; i++)
        offer->in_place[i] = 1U << i;
    const vector_offer node = {host, host->self, offer, offer->node->attrs, out_choice, 0};
    return accept_node(&node, "extend_cache", run_extend_cache, 3 * elements, 2 * sizeof(float) * elements);
}
