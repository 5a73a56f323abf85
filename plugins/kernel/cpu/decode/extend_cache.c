/* cpu::extend_cache, a token at a time. */
#include "decode.h"

#include "vector/kernels.h"

#include <inttypes.h>

static float *head_at(const snug_tensor *tensor, int64_t head, int64_t token)
{
    return (float *)tensor->data + head * tensor->strides[1] + token * tensor->strides[2];
}

typedef struct extend_job {
    const snug_launch *launch;
    const vector_rows *rows;
} extend_job;

static void rotate_token(const extend_job *job, const snug_tensor *to, int64_t place, const snug_tensor *from,
                         int64_t token)
{
    const snug_tensor *in = job->launch->inputs;
    job->rows->rotate(&(rotary_row){head_at(from, 0, token), head_at(to, 0, place), SNUG_F32, from->type.shape[1],
                                    from->type.shape[3] / 2, from->strides[1], to->strides[1],
                                    head_at(&in[NEW_COS], 0, token), head_at(&in[NEW_SIN], 0, token), 1});
}

/* The items are the outputs, so that tokens with one place keep their order. */
static void extend(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const extend_job *job = argument;
    const snug_tensor *in = job->launch->inputs, *out = job->launch->outputs;
    const int64_t *shape = in[NEW_VALUES].type.shape, *places = in[NEW_PLACES].data;
    for (int64_t item = begin; item < end; item++) {
        for (int64_t token = 0; token < shape[2]; token++) {
            if (item == NEW_QUERIES)
                rotate_token(job, &out[NEW_QUERIES], token, &in[NEW_QUERIES], token);
            if (item == KEY_CACHE)
                rotate_token(job, &out[KEY_CACHE], places[token], &in[NEW_KEYS], token);
            for (int64_t head = 0; item == VALUE_CACHE && head < shape[1]; head++)
                memcpy(head_at(&out[VALUE_CACHE], head, places[token]), head_at(&in[NEW_VALUES], head, token),
                       (size_t)shape[3] * sizeof(float));
        }
    }
}

static snug_status run_extend_cache(snug_host *host, const snug_launch *launch)
{
    const snug_tensor *in = launch->inputs;
    const int64_t *queries = in[NEW_QUERIES].type.shape, *cache = in[KEY_CACHE].type.shape,
                  *places = in[NEW_PLACES].data;
    for (int64_t token = 0; token < queries[2]; token++)
        if (places[token] < 0 || places[token] >= cache[2])
            return host->fail(host, SNUG_BAD_INPUT,
                              "position %" PRId64 " is out of range: the cache has %" PRId64 " places", places[token],
                              cache[2]);
    for (int32_t i = KEY_CACHE; i <= VALUE_CACHE; i++)
        start_from(host, &launch->outputs[i], &in[i]);
    for_ranges(host, launch->output_count, snug_type_elements(&in[NEW_KEYS].type), extend,
               &(extend_job){launch, rows_in(host)});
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
