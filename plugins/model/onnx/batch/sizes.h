/* Follows the size of a symbolic batch through the graph, since a part of the batch would see another.
 *
 * It is harmless while it only gives the length of the samples' axis, indexes that axis, or turns a sum over it into a
 * mean. An output that it reaches in any other way is marked, so that the batch is not split. */
#ifndef ONNX_SIZES_H
#define ONNX_SIZES_H

#include "trace.h"

/* The other sizes that shape arithmetic is tried with. They lie on both sides of any threshold. */
static const int64_t PROBED_SIZES[PROBES] = {1, 2, 65537};

/* The bits of `sizing.uses`. */
enum {
    BY_PLACE = 1,  /* the elements number the samples, as arange(N) does */
    BY_SIZE = 2,   /* they depend on how many there are */
    BY_LENGTH = 4, /* so do the value's lengths, and not as `extent` says */
    BY_TOTAL = 8   /* a sum over the samples that is not yet a mean */
};

/* A fixed size is the same for every part, and one sample shows no axis. */
static inline bool follows_sizes(const tracer *t)
{
    return !t->model->batch.group && t->samples > 1;
}

static inline sizing *sizing_of(const tracer *t, snug_value x)
{
    return &t->values[x > 0 && x < t->count ? x : SNUG_NO_VALUE]->size;
}

static inline bool depends_on_size(const sizing *x)
{
    return x->uses || x->probed[0];
}

/* sizes.c: standard nodes. */
void sizes_follow_node(tracer *t, const char *op, snug_values inputs, snug_attrs attrs, snug_value first,
                       int32_t outputs);
/* Gives a constant its contents under each of the probed sizes, as values of the host's graph. */
void sizes_set_probed(tracer *t, snug_value x, const snug_value *probed);
/* An element of a constant at one of those sizes. */
double probed_element(const tracer *t, snug_value x, int32_t probe, int64_t index);
bool element_varies(const tracer *t, snug_value x, int64_t index);
bool element_is_proportional(const tracer *t, snug_value x, int64_t index);

/* lengths.c: ONNX's nodes that turn lengths into numbers, or numbers into lengths. `reads_size` tells that its
 * translator looked at a constant that depends on the size. */
struct step;
void sizes_follow_step(const struct step *s, bool reads_size);

#endif
