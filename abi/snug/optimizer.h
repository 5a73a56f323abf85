/* Kind "optimizer". Its options must include `lr`. The host reads `schedule`, `groups` and
 * `lr_reference_batch` itself, and makes one instance for each parameter group. */
#ifndef SNUG_OPTIMIZER_H
#define SNUG_OPTIMIZER_H

#include "graph.h"

enum {
    SNUG_OPTIMIZER_ELEMENTWISE = 1, /* it gives the same result on any slice of a weight */
    SNUG_OPTIMIZER_GUARDED = 2,     /* it applies `gradient_scale` and `apply` itself, saving two passes */
    /* Short of overflow, finite gradients give finite results, a gradient of zero too. Without this flag the host first
     * computes each update to check that, and if one fails, so does the step, and nothing changes. */
    SNUG_OPTIMIZER_FINITE = 4
};

enum { SNUG_SLOT_LIKE_WEIGHT = 1, SNUG_SLOT_SCALAR = 2 };

/* One weight's update, or that of this rank's part of it, which may be flat. The values given are float32. */
typedef struct snug_update snug_update;
struct snug_update {
    uint32_t size;
    snug_value weight;
    snug_value gradient;
    snug_value lr; /* a scalar, after the schedule */
    /* For a guarded optimizer only: a scalar to multiply the gradient by, and a bool scalar without which nothing
     * may change. For any other, the host has scaled the gradient and guards the assignments. */
    snug_value gradient_scale;
    snug_value apply;
    /* State that belongs to this weight and starts at zero. A swap carries it over by name and shape, so take
     * PyTorch's names. `shape` is a SNUG_SLOT_*. */
    snug_value (*slot)(const snug_update *update, const char *name, int32_t shape);

    /* As `slot`, with a type of its own. With a `block` of 0 it has `type`, and every rank with a part of the weight
     * holds all of it and must give it the same value. Else it has only the dtype of `type`, and an element for each
     * run of `block` of the weight's, the last of which may be short. It is then divided among ranks as the weight
     * is, and has the shape of `weight` if `block` is 1, or else is flat. */
    snug_value (*typed_slot)(const snug_update *update, const char *name, const snug_type *type, int64_t block);
    const snug_type *whole; /* the weight's type over all ranks */
    /* From a value of the shape of `weight`, in any dtype, to that of `whole`, and back. All ranks must gather alike.
     * Where a rank has the whole weight, both return x. */
    snug_value (*gather)(const snug_update *update, snug_value x);
    snug_value (*own_part)(const snug_update *update, snug_value x);
};

typedef struct snug_optimizer {
    uint32_t size;
    uint32_t flags;
    /* [plan] Adds nodes, and assigns the weight and its slots with graph->assign. Errors go through graph->fail. */
    void (*update)(snug_host *host, snug_graph *graph, const snug_update *update);

    /* [plan] Optional. Shows the model's whole forward graph, before any rewrite, to learn what each weight is for. It
     * must stay as it is. The first call comes before any of `update` or `block`, and more may follow. */
    void (*inspect)(snug_host *host, snug_graph *graph);
    /* [plan] Optional, and then overrides SNUG_OPTIMIZER_ELEMENTWISE. Ranks may divide this weight between runs of so
     * many of its row-major elements: 1 for anywhere, 0 for nowhere. Where they cannot, `update` gets all of it. */
    int64_t (*block)(snug_host *host, const char *name, const snug_type *whole);
} snug_optimizer;

#endif
