/* Kind "loss". The host reads the options `output` and `target` itself, and divides the sum by the count over
 * the whole global batch. Errors go through graph->fail. */
#ifndef SNUG_LOSS_H
#define SNUG_LOSS_H

#include "data.h"

/* The first three are float32 scalars. */
typedef struct snug_loss_terms {
    uint32_t size;
    snug_value sum;
    snug_value count;   /* of valid targets; it may depend on the target, but not on the output's contents */
    snug_value correct; /* optional: how many of them the model got right */
    /* Optional, for `tally`: float32 of any shape, such as each guess beside its target. Only an evaluation computes
     * it. */
    snug_value observed;
    /* The host sets this: the `record` of holdout.h, which has the training samples' class counts. It may be NULL, and
     * outside training it may be that of other weights. */
    const char *record;
    snug_value reference; /* the host sets this for SNUG_LOSS_OF_PREFERENCES: the output without the adapter */
} snug_loss_terms;

enum {
    SNUG_LOSS_INDEPENDENT = 1, /* the sum over a batch is the sum over its samples, so the batch may be split */
    /* At most one of these says what the target is. */
    SNUG_LOSS_OF_CLASSES = 2,       /* a class number, or a probability for each class */
    SNUG_LOSS_OF_PROBABILITIES = 4, /* from 0 to 1, which the host checks */
    SNUG_LOSS_OF_VALUES = 8,        /* what the output estimates, in any unit, so the data may scale it */
    /* It compares the embeddings of a sample's texts. There is no target, and the first input stands in for one. */
    SNUG_LOSS_OF_EMBEDDINGS = 16,
    /* A row holds a chosen and a rejected reply. The target is [samples, 2, tokens]: the labels, and then 1 within the
     * chosen reply and 0 elsewhere. The model is built as for an evaluation, and once more for `reference`. */
    SNUG_LOSS_OF_PREFERENCES = 32
};

enum { SNUG_MAX_SUMS = 1 << 14, SNUG_MAX_METRICS = 16 };

/* Never grows. */
typedef struct snug_evaluated {
    snug_host *host;
    const snug_data *table;
    const snug_data_info *info;
} snug_evaluated;

typedef struct snug_evaluation {
    uint32_t size;
    const snug_model_info *model;
    snug_evaluated data; /* zeros for a program's batch */
    double *sums;        /* SNUG_MAX_SUMS of them, from zero */
    int64_t sum_count;   /* `tally` sets how many it uses */
    /* For `measure`: the fields of the event "eval", which start with "loss", "accuracy", "step" and "samples". What
     * they point to lasts until the next evaluation. */
    int32_t field_count;
    snug_attr fields[SNUG_MAX_METRICS];
} snug_evaluation;

typedef struct snug_loss {
    uint32_t size;
    uint32_t flags;
    /* [plan] The type that the target must have, batch axis included. `offered` is the type that the data has,
     * or NULL if it can make any. */
    void (*target_type)(snug_host *host, snug_graph *graph, snug_value output, const snug_type *offered,
                        snug_type *out_type);
    /* [plan] */
    void (*emit)(snug_host *host, snug_graph *graph, snug_value output, snug_value target, snug_loss_terms *out_terms);
    /* [step] Optional. Adds a piece of one run's `observed`, from the element `first`, to the sums. Each piece but the
     * last has a multiple of 1,024 elements. */
    void (*tally)(snug_host *host, snug_evaluation *evaluation, const double *values, int64_t first, int64_t count);
    /* [load] Optional. Appends metrics to the fields, once the sums are those of all batches and all ranks. It may
     * replace the accuracy. It is also called where the model has a loss of its own. */
    snug_status (*measure)(snug_host *host, snug_evaluation *evaluation);
} snug_loss;

#endif
