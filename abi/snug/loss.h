/* Kind "loss". The host reads the options `output` and `target` itself, and divides the sum by the count over
 * the whole global batch. Errors go through graph->fail. */
#ifndef SNUG_LOSS_H
#define SNUG_LOSS_H

#include "graph.h"

/* Float32 scalars. */
typedef struct snug_loss_terms {
    uint32_t size;
    snug_value sum;
    snug_value count;   /* of valid targets; it may depend on the target, but not on the output's contents */
    snug_value correct; /* optional: how many of them the model got right */
} snug_loss_terms;

enum {
    SNUG_LOSS_INDEPENDENT = 1, /* the sum over a batch is the sum over its samples, so the batch may be split */
    /* At most one of these says what the target is. */
    SNUG_LOSS_OF_CLASSES = 2,       /* a class number, or a probability for each class */
    SNUG_LOSS_OF_PROBABILITIES = 4, /* from 0 to 1, which the host checks */
    SNUG_LOSS_OF_VALUES = 8         /* what the output estimates, in any unit, so the data may scale it */
};

typedef struct snug_loss {
    uint32_t size;
    uint32_t flags;
    /* [plan] The type that the target must have, batch axis included. `offered` is the type that the data has,
     * or NULL if it can make any. */
    void (*target_type)(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type);
    /* [plan] */
    void (*emit)(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out_terms);
} snug_loss;

#endif
