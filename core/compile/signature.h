/* What a plan is compiled for. A field is one array of a batch: an input of the model, or the loss's target. */
#pragma once

#include "state/model.h"

#include <snug/operator.h>

typedef enum plan_mode {
    MODE_STEP,       /* a whole step, on an unsplit batch */
    MODE_COUNT,      /* for a split batch: counts one micro-batch's valid targets, */
    MODE_ACCUMULATE, /* adds its gradients to the sums, */
    MODE_UPDATE,     /* and updates from the sums */
    MODE_GRADIENTS,
    MODE_EVALUATE,
    MODE_PREDICT
} plan_mode;

/* The variant of MODE_ACCUMULATE that ends a step whose gradients travel in 16 bits. */
enum { VARIANT_TO_COMM_BUFFERS = 1 };

/* It is compared as bytes, up to `wanted`, so unused parts are zero. */
typedef struct signature {
    int64_t mode;
    uint64_t variant;             /* tells apart graphs that the rest does not */
    snug_type fields[MAX_FIELDS]; /* as the data offers them; dtype 0 where it does not */
    short_text output;            /* if not empty, the target is the gradient of this output */
    /* Gradients, or the outputs of MODE_PREDICT, where none means all. They are lent, and `variant` stands for them. */
    const snug_array *wanted;
    int32_t wanted_count;
} signature;
#define SAME_SIGNATURE(a, b) (memcmp(a, b, offsetof(struct signature, wanted)) == 0)

/* What a graph needs of a field: the offered shape in the model's dtype (0 if it is not read), and its range. */
typedef struct field_need {
    snug_type type;
    snug_range range;
} field_need;

static inline signature signature_for(const signature *fields, plan_mode mode, int64_t samples)
{
    signature out = *fields;
    out.mode = mode;
    for (int32_t i = 0; i < MAX_FIELDS; i++)
        if (out.fields[i].dtype)
            out.fields[i].shape[0] = samples;
    return out;
}
