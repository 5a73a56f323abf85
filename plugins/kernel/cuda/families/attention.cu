/* Plans attention. Heads that are too wide for the tiles decompose, into products that do store the scores. */
#include "attention.cuh"

struct attention_code {
    bool half;
    int width, held_bytes, stage_bytes;
    void (*forward)(attention_job), (*queries_gradient)(attention_job), (*keys_gradient)(attention_job);
};

/* The keys' kernel holds two results, so it may need shorter tiles to stay within the registers. */
template <class T, int WIDTH, int KEYS, int QUERIES> static attention_code code_of()
{
    using by_keys = tiling<T, WIDTH, KEYS, WIDTH <= 64 ? 3 : 2>;
    using by_queries = tiling<T, WIDTH, QUERIES, 2>;
    static_assert(QUERIES <= KEYS, "the stages of the keys must be the largest");
    return {sizeof(T) == 2,
            WIDTH,
            by_keys::HELD_BYTES,
            sizeof(typename by_keys::stage),
            attention_forward<by_keys>,
            attention_queries_gradient<by_keys>,
            attention_keys_gradient<by_queries>};
}

struct attention_plan {
    attention_job job;
    attention_code code;
    int shared_bytes;
};

static head_tensor heads_of(const snug_tensor &tensor)
{
    const grid_strides strides = broadcast_strides(&tensor, 4);
    return {data_of<void>(tensor),
            {strides.along[0], strides.along[1], strides.along[2], strides.along[3]},
            (int)tensor.type.shape[3]};
}

static attention_job job_of(const snug_launch *launch, const snug_tensor *inputs)
{
    attention_job job = plan_of<attention_plan>(launch).job;
    job.q = heads_of(inputs[QUERY]);
    job.k = heads_of(inputs[KEY]);
    job.v = heads_of(inputs[VALUE]);
    job.mask = heads_of(inputs[MASK]);
    job.key = data_of<snug_random_key>(inputs[RANDOM_KEY]);
    return job;
}

static snug_status launch_over(snug_host *host, const snug_launch *launch, void (*kernel)(attention_job),
                               const attention_job &job, int rows)
{
    const int64_t blocks = job.all_heads.value * ceil_div(rows, HELD_ROWS);
    return launch_kernel(host, launch, kernel,
                         {blocks, ATTENTION_THREADS, plan_of<attention_plan>(launch).shared_bytes}, job);
}

static snug_status run_attention(snug_host *host, const snug_launch *launch)
{
    attention_job job = job_of(launch, launch->inputs);
    job.y = heads_of(launch->outputs[0]);
    job.stats = data_of<float>(launch->outputs[1]);
    return launch_over(host, launch, plan_of<attention_plan>(launch).code.forward, job, job.queries);
}

static snug_status run_attention_gradient(snug_host *host, const snug_launch *launch)
{
    const attention_code &code = plan_of<attention_plan>(launch).code;
    const snug_tensor *inputs = launch->inputs + 1;
    attention_job job = job_of(launch, inputs);
    job.dy = heads_of(launch->inputs[0]);
    job.y = heads_of(inputs[RESULT]);
    job.stats = data_of<float>(inputs[STATS]);
    job.terms = workspace_at<query_terms>(launch, 0);
    job.dq = heads_of(launch->outputs[QUERY]);
    job.dk = heads_of(launch->outputs[KEY]);
    job.dv = heads_of(launch->outputs[VALUE]);
    TRY(launch_over(host, launch, code.queries_gradient, job, job.queries));
    return launch_over(host, launch, code.keys_gradient, job, job.keys);
}

/* Returns why there is none, or NULL. */
static const char *choose_code(const cuda_offer *node, const snug_type &q, const snug_type &v, attention_plan *plan)
{
    const attention_code codes[] = {code_of<uint16_t, 64, 64, 64>(), code_of<uint16_t, 128, 32, 16>(),
                                    code_of<float, 64, 32, 32>(), code_of<float, 128, 32, 16>()};
    if (q.dtype != SNUG_F32 && node->gpu->capability < (q.dtype == SNUG_BF16 ? 80 : 75))
        return "this GPU's tensor cores do not take that dtype";
    for (const attention_code &code : codes) {
        if (code.half != (q.dtype != SNUG_F32) || code.width < max_of(q.shape[3], v.shape[3]))
            continue;
        /* Without tensor cores a tile takes so long that more blocks hide its loads better than a second stage. */
        const int held_bytes = (1 + node->variant) * code.held_bytes;
        plan->job.stages = code.half && held_bytes + 2 * code.stage_bytes <= node->gpu->shared_bytes ? 2 : 1;
        plan->shared_bytes = held_bytes + plan->job.stages * code.stage_bytes;
        plan->code = code;
        if (plan->shared_bytes <= node->gpu->shared_bytes)
            return nullptr;
    }
    return "its heads are too wide for this GPU's shared memory";
}

static void choose_layouts(snug_offer *offer, int first)
{
    for (int k = 0; k < offer->node->inputs.count; k++) {
        const snug_tensor &given = offer->given[k];
        const bool has_rows = given.type.rank == 4 && (given.strides[3] == 1 || given.type.shape[3] == 1);
        if (k == first + MASK || (k != first + STATS && has_rows))
            take_as_given(offer, k);
    }
}

static snug_type score_type(const cuda_offer *node)
{
    const snug_tensor *given = node->offer->given + node->variant;
    const int64_t *q = given[QUERY].type.shape;
    return {SNUG_F32, 4, {q[0], q[1], q[2], given[VALUE].type.shape[2]}};
}

attention_job describe_attention(const cuda_offer *node)
{
    const snug_type scores = score_type(node);
    const double rate = snug_attr_float(node->attrs, "dropout");
    attention_job job = {};
    job.heads = make_divisor(scores.shape[1]);
    job.all_heads = make_divisor(scores.shape[0] * scores.shape[1]);
    job.queries = (int)scores.shape[2];
    job.keys = (int)scores.shape[3];
    job.dtype = node->offer->given->type.dtype;
    job.scale = (float)snug_attr_float(node->attrs, "scale");
    job.causal = snug_attr_int(node->attrs, "causal");
    job.drops = rate > 0;
    job.dropout = make_dropout_rule(rate, snug_attr_int(node->attrs, "stream"),
                                    snug_random_share_of(&scores, 0, snug_attr_ints(node->attrs, "share")));
    return job;
}

snug_status accept_attention(const cuda_offer *node, const char *name,
                             snug_status (*run)(snug_host *, const snug_launch *), double speedup)
{
    const bool gradient = node->variant;
    /* A token's heads lie together, as the projections around want them. */
    for (int k = 0; k < (gradient ? 3 : 1); k++)
        lay_out(&node->offer->outputs[k], {{0, 2, 1, 3}});
    TRY(accept_node(node, name, run, 1 + gradient));
    const snug_tensor *given = node->offer->given + gradient;
    const snug_type scores = score_type(node);
    const double depth = (double)given[QUERY].type.shape[3], width = (double)given[VALUE].type.shape[3];
    node->choice->flops = (snug_attr_int(node->attrs, "causal") ? 1 : 2) * (double)snug_type_elements(&scores) *
                          (gradient ? 4 * depth + 3 * width : depth + width);
    node->choice->seconds += node->choice->flops / (node->gpu->flops * speedup);
    return SNUG_OK;
}

static snug_status plan_attention(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    const bool gradient = node->variant;
    const snug_type &q = offer->given[gradient + QUERY].type, &v = offer->given[gradient + VALUE].type;
    if (snug_type_elements(&q) == 0 || snug_type_elements(&v) == 0 || max_of(q.shape[2], v.shape[2]) > LONGEST_SEQUENCE)
        return decline_node(node, "it is empty, or longer than 2^30");
    TRY(plan_flash_attention(node));
    if (node->choice->run)
        return SNUG_OK;
    attention_plan *plan = new_plan<attention_plan>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    plan->job = describe_attention(node);
    if (const char *obstacle = choose_code(node, q, v, plan))
        return decline_node(node, obstacle);
    choose_layouts(offer, gradient);
    if (gradient)
        reserve_workspace(node, plan->job.all_heads.value * plan->job.queries * sizeof(query_terms));
    return accept_attention(node, gradient ? "tiled attention gradient" : "tiled attention",
                            gradient ? run_attention_gradient : run_attention, plan->code.half ? 3 : 0.4);
}

const cuda_kernel attention_kernels[] = {
    {"standard", "attention", plan_attention, false},
    {"standard", "attention_grad", plan_attention, true},
    {FUSED_DOMAIN, "rotated_attention_grad", plan_flash_attention, true},
    {},
};
