/* The kernels of the `cuda` device. */
#include "kernels.h"

#include "compiled/plans.h"
#include "fusion/fusion.h"
#include "kernel/shared/operators.h"
#include "libraries/libraries.h"
#include "overlap.h"

static snug_status create(snug_host *host)
{
    cuda_state *cuda = host->self = host->allocate(host, sizeof *cuda);
    if (!cuda)
        return SNUG_OUT_OF_MEMORY;
    TRY(cuda_current_gpu(host, &cuda->gpu));
    TRY(compiler_create(host));
    TRY(overlap_create(host));
    return libraries_create(host);
}

static void destroy(snug_host *host)
{
    if (!host->self)
        return;
    libraries_destroy(host);
    compiler_destroy(host);
}

static const cuda_kernel region_kernels[] = {
    {FUSED_DOMAIN, "region", plan_sweep_region, 0}, {FUSED_DOMAIN, "product_region", plan_product_region, 0}, {0}};

static snug_status choose_own(snug_host *host, snug_offer *offer, snug_choice *out_choice, const batcher **out_batch)
{
    static const cuda_kernel *const tables[] = {
        attention_kernels, channel_kernels, dequantize_kernels, gather_kernels,    layer_norm_kernels, move_kernels,
        pool_kernels,      reduce_kernels,  scatter_kernels,    softmax_kernels,   update_kernels,     region_kernels,
        rotary_kernels,    stem_kernels,    thin_kernels,       recurrence_kernels};
    const snug_node *node = offer->node;
    cuda_offer offered = {host, &((const cuda_state *)host->self)->gpu, offer, node->attrs, out_choice, 0, out_batch};
    for (size_t table = 0; table < sizeof tables / sizeof *tables; table++)
        for (const cuda_kernel *kernel = tables[table]; kernel->name; kernel++)
            if (strcmp(kernel->name, node->op->name) == 0 && strcmp(kernel->domain, node->domain) == 0) {
                offered.variant = kernel->variant;
                return kernel->plan(&offered);
            }
    snug_status (*const elementwise[])(const cuda_offer *) = {plan_sweep, plan_small_map, plan_normalize, plan_map,
                                                              plan_integers};
    for (size_t k = 0; k < sizeof elementwise / sizeof *elementwise && !out_choice->run; k++)
        TRY(elementwise[k](&offered));
    return SNUG_OK;
}

static snug_status choose(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    const batcher *batch = NULL;
    TRY(libraries_choose(host, offer, out_choice));
    if (!out_choice->run)
        TRY(choose_own(host, offer, out_choice, &batch));
    return out_choice->run ? overlap_choice(offer, out_choice, batch) : SNUG_OK;
}

static void fuse(snug_host *host, snug_graph *graph)
{
    if (!apply_fusion_rules(graph, NULL) && !prepare_for_fusion(host, graph) && !fuse_thin_products(host, graph) &&
        !fuse_regions(host, graph) && !fuse_epilogues(graph, libraries_emit_epilogue))
        fuse_maps(host, graph);
}

static bool accelerates(snug_host *host, const char *precision)
{
    const int capability = ((const cuda_state *)host->self)->gpu.capability;
    return strcmp(precision, "bf16") == 0 ? capability >= 80 : strcmp(precision, "fp16") == 0;
}

static const snug_kernels kernels = {
    .size = sizeof kernels, .device = "cuda", .choose = choose, .fuse = fuse, .accelerates = accelerates};

static const snug_entry kernel_entry = {
    .size = sizeof kernel_entry,
    .kind = "kernel",
    .name = "cuda",
    .summary = "kernels for NVIDIA GPUs: cuBLAS, cuDNN and our own",
    .table = &kernels,
    .create = create,
    .destroy = destroy,
};

static const snug_operator *const operator_tables[] = {
    shared_operators, library_operators, region_operators, vocabulary_operators,
    stem_operators,   rotary_operators,  thin_operators,   NULL};
static const snug_operators operators = {sizeof operators, .tables = operator_tables};

static const snug_entry operator_entry = {
    .size = sizeof operator_entry,
    .kind = "operator",
    .name = FUSED_DOMAIN,
    .summary = "what the cuda kernels fuse standard operators into",
    .table = &operators,
};

SNUG_PLUGIN(&kernel_entry, &operator_entry)
