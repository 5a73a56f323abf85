/* Kind "checkpoint": chooses what is kept, recomputed or offloaded, by ordering a step's tasks.
 *
 * A schedule runs every task at least once, each after its inputs were made. A run or a load makes a new copy of
 * a buffer, readers take the newest copy, and a copy is held from then until its last reader (a store is one), or
 * to the end if it is the last copy of a SNUG_BUFFER_RESULT. The memory at a step is all copies held, plus the
 * task's workspace. An output takes no memory of its own at its step if that step is the last reader of the copy
 * it `reuses`. The host verifies every schedule. */
#ifndef SNUG_CHECKPOINT_H
#define SNUG_CHECKPOINT_H

#include "graph.h"

enum {
    SNUG_TASK_HEAVY = 1, /* a convolution, a matrix product or the like */
    SNUG_TASK_ONCE = 2   /* must run exactly once */
};

enum { SNUG_BUFFER_RESULT = 1 };

/* Tasks and buffers never grow, as they come in arrays. Weights and inputs are always there and are not listed. */
typedef struct snug_task {
    const char *name; /* the node's, which is also how patterns name its outputs */
    double seconds;
    int64_t workspace_bytes;
    const int32_t *inputs; /* buffers, each once */
    int32_t input_count;
    int32_t first_output, output_count; /* consecutive buffers */
    int32_t phase;                      /* SNUG_PHASE_*; a bare graph has only forward tasks */
    uint32_t flags;
} snug_task;

typedef struct snug_buffer {
    int64_t bytes;
    int32_t producer;
    int32_t reuses; /* an input of the producer, of the same size, that it may be written over; or -1 */
    uint32_t flags;
} snug_buffer;

enum {
    SNUG_ACTION_RUN = 0,   /* `index` is a task */
    SNUG_ACTION_STORE = 1, /* starts to write a buffer out; to store it again only holds its copy, while that ends */
    SNUG_ACTION_LOAD = 2   /* starts to read a stored buffer back; the first reader waits for that */
};

typedef struct snug_action {
    int32_t kind;
    int32_t index;
} snug_action;

#define SNUG_NO_BUDGET INT64_MAX

typedef struct snug_problem {
    uint32_t size;
    int32_t task_count, buffer_count;
    const snug_task *tasks; /* in an order that can be run */
    const snug_buffer *buffers;
    int64_t budget;      /* bytes for buffers and workspaces, or SNUG_NO_BUDGET; 0 asks for the least within reach */
    double offload_rate; /* bytes a second, each way; 0 forbids stores and loads */
    double effort;       /* multiplies the length of any search; 0 means 1 */
} snug_problem;

/* Memory that is live from one action to another, both included. It never grows. */
typedef struct snug_interval {
    int32_t first, last;
    int64_t bytes;
    int64_t offset; /* in the arena */
} snug_interval;

typedef struct snug_checkpoint {
    uint32_t size;
    /* [plan] Gives the same schedule for the same problem: bound effort by work done, never by the clock. If the
     * budget is out of reach, give the schedule that comes closest. `*out_actions` comes from host->allocate, and
     * the host releases it. */
    snug_status (*schedule)(snug_host *host, const snug_problem *problem, snug_action **out_actions,
                            int32_t *out_count);
    /* [plan] Optional; without it, that of the strategy "auto" is used. Sets each offset to a sum of other intervals'
     * bytes, which keeps it aligned, so that no two that are live at once overlap. It must repeat, too. */
    snug_status (*place)(snug_host *host, snug_interval *intervals, int32_t count);
} snug_checkpoint;

#endif
