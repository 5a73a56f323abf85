/* Inverted dropout, with the counter-based random numbers of snug/random.h. */
#include "elements.h"
#include "reference.h"

#include <snug/random.h>

typedef struct dropout {
    float rate, scale;
    uint32_t stream;
    snug_random_share share;
} dropout;

static void plan_dropout(snug_offer *offer, snug_choice *choice)
{
    const snug_attrs attrs = offer->node->attrs;
    const snug_type *type = &offer->given->type;
    const double rate = snug_attr_float(attrs, "rate");
    const int64_t batch_axis = snug_attr_int(attrs, "batch_axis");
    dropout *how = choice->prepared;
    how->rate = (float)rate;
    how->scale = rate < 1 ? (float)(1 / (1 - rate)) : 0;
    how->stream = (uint32_t)snug_attr_int(attrs, "stream");
    how->share = snug_random_share_of(type, batch_axis, snug_attr_ints(attrs, "share"));
    choice->seconds = choice->flops * SECONDS_PER_SLOW_ELEMENT;
    offer->in_place[0] = 1;
}

static snug_status run_dropout(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const dropout *how = launch->prepared;
    const snug_tensor *x = &launch->inputs[0], *y = launch->outputs;
    snug_random_key key;
    const snug_tensor dense_key = dense_tensor(&launch->inputs[1].type, &key);
    copy_tensor(&dense_key, 0, &launch->inputs[1]);

    int64_t index = 0;
    for (walk at = walk_over(&y->type, y->strides, x->strides, NULL); walk_next(&at);)
        for (int64_t i = 0; i < at.count; i++, index++) {
            const uint64_t position =
                snug_random_position(&key, how->share.span, snug_random_whole_index(&how->share, index));
            const uint32_t word = snug_random_word((uint64_t)key.seed, (uint32_t)key.step, how->stream, position);
            const bool kept = snug_random_uniform(word) >= how->rate;
            set_real(y, walk_place(&at, 0, i), kept ? get_real(x, walk_place(&at, 1, i)) * how->scale : 0);
        }
    return SNUG_OK;
}

const reference_kernel dropout_kernels[] = {
    {"dropout", run_dropout, plan_dropout, sizeof(dropout)},
    {0},
};
