/* Plans `thin_products` for compiled/thin.cuh, and adds up the parts that it leaves. */
#include "device/launch.cuh"
#include "fusion/thin.h"

KERNEL(THREADS) add_up_squares(JOB thin_job job)
{
    constexpr int AT_ONCE = 16;
    int k = 0;
    while ((int)blockIdx.x >= job.strips[k].end_block)
        k++;
    const thin_strip &own = job.strips[k];
    const int64_t at = global_thread_id() - (int64_t)(k ? job.strips[k - 1].end_block : 0) * THREADS;
    const int64_t count = (int64_t)own.length * STRIP;
    if (at >= count || at % STRIP >= own.width)
        return;
    float sum = 0;
    ROLLED (int first = 0; first < own.parts; first += AT_ONCE) {
        float terms[AT_ONCE], some = 0;
        UNROLLED (int i = 0; i < AT_ONCE; i++)
            terms[i] = first + i < own.parts ? own.partials[(first + i) * count + at] : 0;
        UNROLLED (int i = 0; i < AT_ONCE; i++)
            some += terms[i];
        sum += some;
    }
    store_float({own.result.data, job.dtype}, at / STRIP * own.result.down + at % STRIP * own.result.across,
                sum * own.factor);
}

struct thin_plan {
    compiled_plan compiled;
    thin_job job;
    struct {
        int product, column;
        int64_t partials; /* in the workspace */
    } places[MOST_STRIPS];
};

static void bind_strip(strip_view &view, const snug_tensor &whole, int column)
{
    view.data = static_cast<char *>(whole.data) + column * view.across * snug_dtype_bytes(whole.type.dtype);
}

static snug_status run_thin_products(snug_host *host, const snug_launch *launch)
{
    const thin_plan &plan = plan_of<thin_plan>(launch);
    thin_job job = plan.job;
    job.x = data_of<uint16_t>(launch->inputs[0]);
    for (int k = 0; k < job.count; k++) {
        bind_strip(job.strips[k].thin, launch->inputs[1 + plan.places[k].product], plan.places[k].column);
        bind_strip(job.strips[k].result, launch->outputs[plan.places[k].product], plan.places[k].column);
        job.strips[k].partials = workspace_at<float>(launch, plan.places[k].partials);
    }
    TRY(compiled_launch(host, launch, 0, ceil_div(job.rows, SQUARE) * ceil_div(job.columns, SQUARE), &job));
    return launch_kernel(host, launch, add_up_squares, {job.strips[job.count - 1].end_block, THREADS, 0}, job);
}

static snug_status plan_thin_products(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_tensor &x = offer->given[0];
    if (!has_thin_products(node->gpu) || !compiles(node->host, snug_type_elements(&x.type)))
        return decline_node(node, "it needs NVRTC and compute capability 8.0");
    thin_plan *plan = new_plan<thin_plan>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    if (x.strides[1] == 1 && x.strides[0] % PACK == 0)
        take_as_given(offer, 0);
    thin_job &job = plan->job;
    job = {nullptr, offer->inputs->strides[0], (int)x.type.shape[0], (int)x.type.shape[1], 0, x.type.dtype, {}};
    const int64_t *forms = snug_attr_ints(node->attrs, "forms");
    const double *factors = static_cast<const double *>(snug_attr_get(node->attrs, "factors")->data);
    thin_recipe recipe = {};
    for (int product = 0, blocks = 0; product < offer->node->output_count; product++) {
        take_as_given(offer, 1 + product);
        const snug_tensor &thin = offer->inputs[1 + product], &result = offer->outputs[product];
        const bool flipped = forms[product] == DOWN_COLUMNS_FLIPPED;
        const int64_t length = result.type.shape[flipped], parts = ceil_div(thin.type.shape[0], SQUARE);
        for (int column = 0; column < thin.type.shape[1]; column += STRIP, job.count++) {
            blocks += (int)ceil_div(length * STRIP, THREADS);
            recipe.strips[job.count] = {forms[product] == ALONG_ROWS, thin.type.dtype == SNUG_F32};
            job.strips[job.count] = {{nullptr, thin.strides[0], thin.strides[1]},
                                     {nullptr, result.strides[flipped], result.strides[!flipped]},
                                     nullptr,
                                     (int)parts,
                                     (int)length,
                                     min_of((int)thin.type.shape[1] - column, (int)STRIP),
                                     blocks,
                                     (float)factors[product]};
            plan->places[job.count] = {product, column,
                                       reserve_workspace(node, parts * length * STRIP * sizeof(float))};
        }
    }
    recipe.block = {THIN_THREADS, 2, THIN_SHARED_BYTES - 2 * (MOST_STRIPS - job.count) * STRIP_ELEMENTS};
    recipe.dtype = job.dtype;
    recipe.count = job.count;
    TRY(accept_node(node, "thin products", run_thin_products, 2));
    node->choice->flops = 2.0 * job.rows * job.columns * job.count * STRIP;
    return compiled_request(node, THIN_SOURCE, &recipe.block, sizeof recipe);
}

const cuda_kernel thin_kernels[] = {
    {FUSED_DOMAIN, "thin_products", plan_thin_products, 0},
    {},
};
