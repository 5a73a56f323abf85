/* Follows a batch's samples through a forward graph, to tell whether splitting the batch would change the result. */
#ifndef STANDARD_SAMPLES_H
#define STANDARD_SAMPLES_H

#include <snug/operator.h>

#define USES_BATCH_SIZE "the model uses the size of the batch, or a sample's place in it, as a number"

typedef enum dependence {
    SHARED,   /* on no sample */
    EACH,     /* each element on one sample */
    UNTRACED, /* the same, as a stranger's operator promises, but it is not known on which */
    TOTAL,    /* a sum over the samples */
    MEAN,     /* that, over their number */
    MIXED
} dependence;

typedef struct lineage {
    dependence kind;
    /* EACH: element i, in row-major order, is of sample i / stride % places. Places past the last sample pad. */
    int64_t stride, places;
    int64_t terms;     /* TOTAL: how many elements of each sample went into each sum */
    bool numbered;     /* integers to which a table was added, as in x[arange(N), i] */
    bool learnt;       /* it depends on a weight that trains */
    const char *cause; /* from TOTAL on: where the samples met */
} lineage;

typedef struct sample_trace {
    snug_graph *graph;
    int64_t samples;
    lineage *values;
} sample_trace;

/* Whether a value is a constant with one element. */
bool scalar_constant(snug_graph *graph, snug_value x, double *out_number);
/* samples.c */
void follow_samples(snug_graph *graph, snug_sample_survey *survey);
/* own_loss.c */
void weigh_own_loss(const sample_trace *trace, snug_sample_survey *survey);

#endif
