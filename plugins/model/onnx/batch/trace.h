/* A graph in front of the host's that follows where the batch lies in every value.
 *
 * With a symbolic batch size it only watches, so that random numbers can follow their samples. A model that was
 * exported at a fixed size has that size baked into its constants. It is then shown the shapes of one group of that
 * many samples, while each node is added for all the groups at once (groups.c). */
#ifndef ONNX_TRACE_H
#define ONNX_TRACE_H

#include "../model.h"
#include "../pieces.h"

/* Along `axis` of the host's value, an index is (outer * groups + group) * inner + rest. With a symbolic batch size
 * each sample is a group. A scalar of each group is a vector in the host's graph. */
typedef struct place {
    int32_t axis;
    int64_t inner; /* 0 for a value that all groups share */
    bool ordered;  /* `rest` starts with the sample within the group */
} place;

enum { PROBES = 3 };

/* What a value has to do with the size of a symbolic batch; see sizes.h. */
typedef struct sizing {
    place extent;              /* the axis whose length is a multiple of it, though the value may hold no sample */
    snug_value probed[PROBES]; /* of a constant that depends on it: the host's values for other sizes */
    uint8_t uses;              /* BY_*, where it is not known so well */
} sizing;

typedef struct traced {
    snug_value_info info; /* as the model sees it */
    snug_value real;      /* in the host's graph; for a state, the newest version */
    snug_value state;
    place batch;
    sizing size;
} traced;

typedef struct tracer {
    snug_graph graph; /* first, so that its slots can find the rest */
    snug_graph *real;
    const onnx_model *model;
    const onnx_node *node; /* which errors name */
    arena memory;
    traced **values;
    int32_t count;
    int64_t samples, group, groups;
    bool grouped;
    bool reads_size; /* the current node has looked at a constant that depends on the batch's size */
} tracer;

/* The graph has no slots for rewrites, and `allocate` lasts until trace_close. */
void trace_open(tracer *t, const onnx_model *model, snug_graph *real, int64_t samples);
void trace_close(tracer *t);
snug_value trace_input(tracer *t, snug_value real);
void trace_output(tracer *t, const char *name, snug_value x);
/* graph.add, for an operator that gives at least `outputs` outputs. */
snug_value trace_add(tracer *t, const char *op, snug_values inputs, snug_attrs attrs, int32_t outputs);

/* For work that spans the batch: x with all of the batch's samples and no padding, which are not on `busy_axis`. */
typedef struct whole_batch {
    snug_value value;
    snug_value group; /* the value that it came from */
} whole_batch;
whole_batch trace_whole_batch(tracer *t, snug_value x, int32_t busy_axis);
/* The way back, for a result of the same shape. */
snug_value trace_regroup(tracer *t, snug_value result, whole_batch from);
/* Dropout whose random numbers depend on the sample's place in the global batch, whatever the graph's mode. */
snug_value trace_dropout(tracer *t, snug_value x, double rate, int64_t stream);

/* ---- Within this folder ---- */

static inline const traced *traced_value(const tracer *t, snug_value x)
{
    static const traced nothing;
    return x > 0 && x < t->count ? t->values[x] : &nothing;
}

/* The number of elements, in row-major order, from one group to the next. */
static inline int64_t group_stride(const traced *x)
{
    return x->batch.inner * span_of(&x->info.type, x->batch.axis + 1, x->info.type.rank);
}

snug_value trace_record(tracer *t, snug_value real, place batch);
snug_value trace_record_scalar(tracer *t, snug_value real);
/* Adds the node to the host's graph as it is. The batch of its outputs follows that of input `leader`, if not -1. */
snug_value trace_apply(tracer *t, const char *op, snug_values inputs, snug_attrs attrs, int32_t outputs,
                       int32_t leader);
/* Where x's batch lies after a reshape; `inner` is 0 if it straddles axes. */
place place_after_reshape(const tracer *t, const traced *x, const snug_type *shape);
/* The same for an output of any operator, of which x is input number `input`. */
place place_after(const tracer *t, const char *op, const traced *x, int32_t input, snug_attrs attrs,
                  const snug_type *out);

void refuse_groups(tracer *t, const char *what);
snug_value groups_add(tracer *t, const char *op, snug_values inputs, snug_attrs attrs, int32_t outputs);
/* The same value to the model, with its groups moved, or repeated if they shared it. */
snug_value groups_move(tracer *t, snug_value x, int32_t axis, int64_t inner);
snug_value groups_to_front(tracer *t, snug_value x);

#endif
