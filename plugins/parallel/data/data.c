/* Data parallelism: how gradients travel between the ranks, and batch norm across them. */
#include "batch_norm.h"

/* A shard of a smaller weight saves too little to pay for its two exchanges. */
enum { SMALLEST_SHARDED = 1024 };

static void split(snug_host *host, snug_graph *graph, const snug_division *division)
{
    for (int32_t i = 0, count = graph->node_count(graph); i < count; i++) {
        const snug_node *node = graph->node(graph, i);
        if (snug_node_is(node, "batch_norm") && snug_attr_int(host->options, "sync_batch_norm"))
            synchronize_batch_norm(host, graph, node, division->group);
    }
}

static int32_t zero_stage(const snug_host *host)
{
    const char *shard = snug_attr_string(host->options, "shard");
    if (strcmp(shard, "weights") == 0)
        return SNUG_SHARD_WEIGHTS;
    if (strcmp(shard, "gradients") == 0)
        return SNUG_SHARD_GRADIENTS;
    return strcmp(shard, "optimizer") == 0 || snug_attr_int(host->options, "shard_optimizer") ? SNUG_SHARD_OPTIMIZER
                                                                                              : 0;
}

/* Nothing hides the last bucket, so buckets shrink towards the end of the backward pass. */
static void route_gradients(snug_host *host, const snug_division *division, snug_gradient_route *routes, int32_t count)
{
    const char *wire = snug_attr_string(host->options, "wire");
    const int64_t most = snug_attr_int(host->options, "bucket_bytes") / (int64_t)sizeof(float);
    const bool overlap = snug_attr_int(host->options, "overlap");
    int64_t left = 0, filled = 0;
    for (int32_t i = 0; i < count; i++)
        left += routes[i].elements;
    for (int32_t i = 0, bucket = 0; i < count; i++) {
        routes[i].bucket = bucket;
        routes[i].wire = strcmp(wire, "bf16") == 0 ? SNUG_BF16 : strcmp(wire, "fp16") == 0 ? SNUG_F16 : SNUG_F32;
        routes[i].sharded =
            routes[i].elements >= SMALLEST_SHARDED * (int64_t)division->ranks / 2 ? zero_stage(host) : 0;
        filled += routes[i].elements;
        left -= routes[i].elements;
        if (overlap && (filled >= most || (filled >= left && filled >= most / 16))) {
            bucket++;
            filled = 0;
        }
    }
}

static const snug_parallel table = {.size = sizeof table, .split = split, .route_gradients = route_gradients};

static const snug_option options[] = {
    SNUG_OPTION("shard", STRING, "\"none\"", .choices = "none|optimizer|gradients|weights",
                .help = "ZeRO 1, 2 or 3: a rank keeps only its share of this, and of what is listed before it"),
    SNUG_OPTION("shard_optimizer", BOOL, "false", .help = "short for a `shard` of at least \"optimizer\""),
    SNUG_OPTION("sync_batch_norm", BOOL, "false", .help = "batch norm takes its statistics across the ranks"),
    SNUG_OPTION("wire", STRING, "\"fp32\"", .help = "the type in which gradients travel", .choices = "fp32|bf16|fp16"),
    SNUG_OPTION("overlap", BOOL, "true", .help = "reduce gradients while the backward pass goes on"),
    SNUG_OPTION("bucket_bytes", INT, "4194304", .help = "how much gradient is gathered before it is sent", .min = 1,
                .max = 1e15),
    {0},
};

static const snug_entry entry = {
    .size = sizeof entry,
    .kind = "parallel",
    .name = "data",
    .summary = "each rank takes a share of the batch",
    .options = options,
    .table = &table,
};

SNUG_PLUGIN(&entry)
