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

/* One weight's update. All floating-point values are float32. */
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
};

typedef struct snug_optimizer {
    uint32_t size;
    uint32_t flags;
    /* [plan] Adds nodes, and assigns the weight and its slots with graph->assign. Errors go through graph->fail. */
    void (*update)(snug_host *host, snug_graph *graph, const snug_update *update);
} snug_optimizer;

#endif
