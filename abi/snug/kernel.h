/* Kind "kernel": code that runs nodes on one device.
 *
 * The host offers each node to the kernel plugins in turn. One that declines 16-bit tensors is asked again with
 * float32 ones, and the host adds the casts. If all decline, the node is decomposed. A kernel gives the same bits
 * on every run at one thread count, wherever its tensors lie and whether or not it runs in place. */
#ifndef SNUG_KERNEL_H
#define SNUG_KERNEL_H

#include "operator.h"

/* Strides count elements, are never negative, and are 0 along a broadcast axis. An axis of length 1 may have any
 * stride. `data` is aligned to its element only, unless the choice asks for more. An input that is left out has
 * dtype 0. */
typedef struct snug_tensor {
    snug_type type;
    int64_t strides[SNUG_MAX_RANK];
    void *data;
} snug_tensor;

/* How work that runs after its launch has returned reports bad input, such as an index out of range. It lies in the
 * device's memory and is zero when a run starts. The first to fail changes `task` from 0 to snug_launch.task,
 * atomically, and fills `values`. Later launches still run, so the kernel must stay within its tensors. */
typedef struct snug_fault {
    int32_t task, unused;
    int64_t values[4];
} snug_fault;

typedef struct snug_launch snug_launch;
struct snug_launch {
    uint32_t size;
    int32_t input_count, output_count;
    const snug_tensor *inputs;
    const snug_tensor *outputs;
    void *workspace;   /* aligned as the device says; its contents are undefined */
    void *queue;       /* the device's own handle, such as a CUDA stream */
    void *prepared;    /* as the choice gave it */
    int32_t task;      /* for the fault */
    snug_fault *fault; /* only for a choice that has `explain` */
    /* 1 if the next thing to be enqueued is a launch of the same plugin, unless one fails. The work may then be held
     * back, and enqueued together with that. */
    int64_t followed;
    /* For an input in the choice's `piecewise` whose `data` is NULL. Copies bytes from `offset` past its first element
     * to `to`, and waits for them. Call it with this very launch, on the thread of `run`. */
    snug_status (*read_piece)(const snug_launch *launch, int32_t input, int64_t offset, void *to, int64_t bytes);
};

struct snug_choice;
struct snug_device;

/* A node on offer. Nothing that it points to outlasts the call, except memory from `allocate`. */
typedef struct snug_offer snug_offer;
struct snug_offer {
    uint32_t size;
    const snug_node *node;
    /* The inputs as they lie now. `data` is set, to host memory, for constants only. */
    const snug_tensor *given;
    /* What the kernel will get: dense and row-major, unless it changes the strides here. An input whose strides
     * differ from `given` is copied first. All but `given`'s own strides must be dense, in any order of axes. */
    snug_tensor *inputs;
    /* Dense and row-major too, unless the kernel changes the strides here. Those of the operator `copy` are given, and
     * must stay. */
    snug_tensor *outputs;
    /* For each output, set bit k if it may be written over input k. The host does so only where the two have the
     * same shape, strides and element size. */
    uint32_t *in_place;
    /* Zeroed host memory that lasts as long as the plan. On NULL, return SNUG_OUT_OF_MEMORY. */
    void *(*allocate)(snug_offer *offer, int64_t bytes);
    snug_attrs device_options; /* what the manifest says of the device, such as whether to allow TF32 */
    snug_host *device_host;
    const struct snug_device *device;
    /* Only for the plugin "host", which is asked last on a device that is not the CPU: offers the node to the CPU's
     * kernel plugins. The choice gets the name of the one that takes it, and its slots are to be given `*out_host`. */
    snug_status (*choose_on_host)(snug_offer *offer, struct snug_choice *out_choice, snug_host **out_host);
};

typedef struct snug_choice {
    uint32_t size;
    const char *name; /* of the kernel, for reports; or, with `run` left NULL, why the node is declined */
    void *prepared;
    int64_t workspace_bytes;
    double flops;   /* arithmetic operations */
    double seconds; /* an analytic estimate, never a timing; 0 derives it from `flops` and the bytes moved */
    /* [step] Enqueues the work. Never called when every output is empty. A device may record what one call
     * enqueues and replay it in later steps, so the work must depend on the launch alone. */
    snug_status (*run)(snug_host *host, const snug_launch *launch);
    /* [plan] Optional. Costly set-up, such as generating code: called once before the first run, and not at all
     * for a plan that is only shown. */
    snug_status (*prepare)(snug_host *host, void *prepared);
    /* [plan] Optional. Called once when the plan ends, whether or not it was prepared. */
    void (*release)(snug_host *host, void *prepared);
    /* Optional. A power of two, no more than the device's alignment, that must divide every tensor's address. An
     * input that may lie elsewhere is copied, and the node is offered again. */
    int64_t alignment;
    /* [step] Optional. Fails with the message for a fault that `run` left. No state has changed by then. */
    snug_status (*explain)(snug_host *host, void *prepared, const snug_fault *fault);
    /* Optional. Bit k: the kernel can do with pieces of input k, such as rows of a table. If that is a weight that does
     * not fit the budget, it is then never fetched whole; see snug_launch.read_piece. */
    uint64_t piecewise;
} snug_choice;

typedef struct snug_kernels {
    uint32_t size;
    const char *device; /* the device entry's name */
    /* [plan] Fills the zeroed choice to accept. To decline, leave `run` NULL and return SNUG_OK. */
    snug_status (*choose)(snug_host *host, snug_offer *offer, snug_choice *out_choice);
    /* [plan] Optional. A rewrite of the differentiated graph, which may replace runs of nodes with operators of
     * the plugin's own domain. It is repeated while it replaces something. Errors go through graph->fail. */
    void (*fuse)(snug_host *host, snug_graph *graph);
    /* [load] Optional. Whether products are faster in the precision of that name than in float32, going by the
     * hardware's features and never by a timing. */
    bool (*accelerates)(snug_host *host, const char *precision);
} snug_kernels;

#endif
