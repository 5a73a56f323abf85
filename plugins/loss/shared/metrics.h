/* An evaluation's metrics. The graph only lays each guess beside its target, and the sums are made in float64. */
#ifndef LOSS_SHARED_METRICS_H
#define LOSS_SHARED_METRICS_H

#include <snug/loss.h>

typedef enum meter_kind {
    METER_NONE,    /* the model has its own loss */
    METER_TOKENS,  /* perplexity */
    METER_CLASSES, /* one of `width` classes for each sample */
    METER_PIXELS,  /* and for each of its places */
    METER_LABELS,  /* yes or no for each of `width` labels */
    METER_VALUES   /* `width` quantities */
} meter_kind;

/* A loss's instance. */
typedef struct meter {
    meter_kind kind;
    int64_t width;      /* 0 if there are too many to tell apart */
    bool is_pooled;     /* the columns are too many, and count as one */
    bool lacks_weights; /* they are to be balanced, and the class counts are not known */
    double *lists;      /* of the last evaluation's fields */
} meter;

snug_status meter_create(snug_host *host);
/* The two have one shape. A negative class is that of an ignored target. */
void meter_observe(snug_host *host, snug_graph *graph, meter_kind kind, int64_t width, snug_value guess,
                   snug_value truth, snug_loss_terms *out_terms);
void meter_tally(snug_host *host, snug_evaluation *evaluation, const double *values, int64_t first, int64_t count);
snug_status meter_measure(snug_host *host, snug_evaluation *evaluation);

#endif
