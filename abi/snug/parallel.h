/* Kind "parallel": how the work is divided along one key of the manifest's `parallel`. The host reads the options
 * `use` and `size` itself. An instance outlives swaps. Every slot is [plan] phase, and optional, except that a
 * pipeline needs `assign_stages`. Errors go through graph->fail.
 *
 * Each rank builds the whole forward graph, with its precision and its loss, and then makes its own part of it. The
 * first graph settles which state a rank holds. Later ones, for other shapes or modes, must make do with that. */
#ifndef SNUG_PARALLEL_H
#define SNUG_PARALLEL_H

#include "comm.h"
#include "graph.h"

/* The attribute `group` of the collective operators. */
enum { SNUG_GROUP_ALL = 0, SNUG_GROUP_DATA = 1, SNUG_GROUP_PIPELINE = 2, SNUG_GROUP_TENSOR = 3 };

/* Never grows. An axis as `blocks` equal blocks, such as the three of a fused query, key and value. Each block is
 * dealt out in runs of `unit`, such as a head, by snug_share_start. */
typedef struct snug_cut {
    int32_t axis;
    int64_t blocks, unit;
} snug_cut;

typedef struct snug_division snug_division;
struct snug_division {
    uint32_t size;
    int32_t group;
    int32_t rank, ranks; /* within the group */
    int32_t settled;     /* 0 until a graph has been divided; a call that failed may come again */

    /* For `split` in the tensor group. Gives the value of this rank's share of a state, which no node may then read
     * whole. Once settled, the cut must be the one that `cut_of` gives, which is NULL for a state that stays whole. */
    snug_value (*share)(const snug_division *division, snug_value state, const snug_cut *cut);
    const snug_cut *(*cut_of)(const snug_division *division, snug_value state);
    /* The state's next version, or SNUG_NO_VALUE. For a state that is cut, assign this rank's part to its share. */
    snug_value (*next_version)(const snug_division *division, snug_value state);
};

#define SNUG_ANY_STAGE (-1)

/* ZeRO's stages: what a data rank keeps only its share of, beside what the stage before names. The first two apply
 * where the optimizer is element-wise. */
enum { SNUG_SHARD_OPTIMIZER = 1, SNUG_SHARD_GRADIENTS = 2, SNUG_SHARD_WEIGHTS = 3 };

/* Never grows. The host gives the first two fields and zeros. */
typedef struct snug_gradient_route {
    const char *name; /* the weight's */
    int64_t elements;
    int32_t bucket;  /* those of a bucket travel together; it never falls along the list */
    snug_dtype wire; /* the type in which it travels: SNUG_BF16, SNUG_F16, or 0 for float32 */
    int32_t sharded; /* 0 or a SNUG_SHARD_* */
} snug_gradient_route;

typedef struct snug_parallel {
    uint32_t size;
    /* A rewrite of the forward graph, with collective operators. Outputs keep their types. */
    void (*split)(snug_host *host, snug_graph *graph, const snug_division *division);
    /* For the pipeline group. Gives each node, by its index, a stage no earlier than those of its inputs; or
     * SNUG_ANY_STAGE if it reads only such nodes, and then every stage that needs it runs it. The host carries what
     * crosses stages. A first call, which is not settled, sees the graph before any `split`: it is for choosing the
     * cuts, and its `out_stages` is ignored. */
    void (*assign_stages)(snug_host *host, snug_graph *graph, const snug_division *division, int32_t *out_stages);
    /* For the data group. The gradients are listed in the order in which the backward pass makes them. A call that is
     * part of dividing the first graph lists every weight instead, and settles only which are SNUG_SHARD_WEIGHTS. */
    void (*route_gradients)(snug_host *host, const snug_division *division, snug_gradient_route *routes, int32_t count);
} snug_parallel;

#endif
