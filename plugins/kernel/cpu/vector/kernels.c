#include "kernels.h"

#include "map.h"

/* Waking another thread costs about as much as this many elements. */
#define TASK_ELEMENTS 16384
/* Several tasks a thread let an early one take over from a late one. */
#define TASKS_PER_THREAD 8
/* The share of peak arithmetic that element-wise work reaches, since it loads and stores for every operation. */
#define ELEMENTWISE_SHARE 0.4
/* About this much of what a kernel moves is in a cache, which is that much faster. */
#define CACHED_BYTES 8e6
#define CACHE_SPEEDUP 1.8
#define LAUNCH_SECONDS 3e-7

snug_status vector_choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    static const vector_kernel *const tables[] = {channel_kernels,     index_kernels,  line_kernels,     move_kernels,
                                                  pool_kernels,        reduce_kernels, sampling_kernels, top_k_kernels,
                                                  transformer_kernels, update_kernels};
    const snug_node *node = offer->node;
    vector_offer offered = {host, host->self, offer, node->attrs, out_choice, 0};
    TRY(plan_integers(&offered));
    if (out_choice->run)
        return SNUG_OK;
    for (size_t table = 0; table < sizeof tables / sizeof *tables; table++)
        for (const vector_kernel *kernel = tables[table]; kernel->name; kernel++)
            if (strcmp(kernel->name, node->op->name) == 0 && strcmp(kernel->domain, node->domain) == 0) {
                offered.variant = kernel->variant;
                return kernel->plan(&offered);
            }
    return plan_map(&offered);
}

void *new_plan(const vector_offer *node, int64_t bytes)
{
    return node->choice->prepared = node->offer->allocate(node->offer, bytes);
}

snug_status decline_node(const vector_offer *node, const char *reason)
{
    node->choice->name = reason;
    return SNUG_OK;
}

snug_status accept_node(const vector_offer *node, const char *name,
                        snug_status (*run)(snug_host *, const snug_launch *), double flops, double bytes)
{
    snug_choice *choice = node->choice;
    choice->name = name;
    choice->run = run;
    choice->flops = flops;
    const double cached = bytes < CACHED_BYTES ? bytes : CACHED_BYTES;
    choice->seconds = LAUNCH_SECONDS + (bytes - cached + cached / CACHE_SPEEDUP) / node->cpu->bytes +
                      flops / (node->cpu->flops * ELEMENTWISE_SHARE);
    return SNUG_OK;
}

typedef struct ranges {
    range_fn *run;
    const void *job;
    int64_t count, each;
} ranges;

static void run_range(void *argument, int64_t task, int32_t thread)
{
    const ranges *all = argument;
    all->run(all->job, task * all->each, snug_min((task + 1) * all->each, all->count), thread);
}

void for_ranges(snug_host *host, int64_t count, int64_t elements, range_fn *run, const void *job)
{
    const int64_t tasks = snug_min(count * elements / TASK_ELEMENTS, (int64_t)host->threads * TASKS_PER_THREAD);
    if (tasks > 1 && host->threads > 1) {
        ranges all = {run, job, count, ceil_div(count, tasks)};
        host->parallel_for(host, ceil_div(count, all.each), run_range, &all);
    } else if (count > 0) {
        run(job, 0, count, 0);
    }
}

static void start_elements(const void *job, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const snug_tensor *output = ((const snug_tensor *const *)job)[0], *input = ((const snug_tensor *const *)job)[1];
    const size_t bytes = (size_t)((end - begin) * snug_dtype_bytes(output->type.dtype));
    if (input)
        memcpy(element_at(output, begin), element_at(input, begin), bytes);
    else
        memset(element_at(output, begin), 0, bytes);
}

void start_from(snug_host *host, const snug_tensor *output, const snug_tensor *input)
{
    if (!input || input->data != output->data)
        for_ranges(host, snug_type_elements(&output->type), 1, start_elements, (const snug_tensor *[]){output, input});
}

int64_t parts_of_sum(const snug_host *host, int64_t sums, int64_t elements)
{
    const int64_t wanted = host->threads > 1 ? ceil_div(4 * (int64_t)host->threads, snug_max(sums, 1)) : 1;
    return snug_max(snug_min(wanted, elements / TASK_ELEMENTS), 1);
}
