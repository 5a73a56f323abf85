/* The optimizers' updates: one pass over a weight, its gradient and its moments, all in place. */
#include "device/batches.cuh"

enum { WEIGHT, GRADIENT, LR, GRADIENT_SCALE, APPLY, FIRST_MOMENT };

constexpr int64_t MOST_BLOCKS = 1 << 20;

struct update_item {
    int64_t count;
    int end_block, blocks;
    uint8_t moments; /* they come before the step count, among both the inputs and the outputs */
    bool adam, nesterov, decoupled;
    float momentum, one_minus_dampening, weight_decay;
    float one_minus_beta1, beta2, one_minus_beta2, log_beta1, log_beta2, eps;
    elements gradient;
    const float *lr, *gradient_scale, *old[3], *old_step;
    const uint8_t *apply;
    float *fresh[3], *fresh_step;
};

/* What all elements share in one step. */
struct step_factors {
    float lr, gradient_scale;
    bool first;
    float decay_factor, step_size, rsqrt_bias_correction2;
};

DEVICE step_factors factors_of(const update_item &job, float steps_done)
{
    const float lr = *job.lr, step = steps_done + 1;
    if (!job.adam)
        return {lr, *job.gradient_scale, steps_done == 0, 1, 0, 0};
    return {lr,
            *job.gradient_scale,
            false,
            job.decoupled ? 1 - lr * job.weight_decay : 1,
            lr / -expm1f(step * job.log_beta1),
            1 / sqrtf(-expm1f(step * job.log_beta2))};
}

DEVICE void sgd(const update_item &job, const step_factors &step, float g, float &w, float &buffer)
{
    if (job.moments) {
        buffer = step.first ? g : fmaf(job.momentum, buffer, job.one_minus_dampening * g);
        g = job.nesterov ? fmaf(job.momentum, buffer, g) : buffer;
    }
    w = fmaf(-step.lr, g, w);
}

DEVICE void adam(const update_item &job, const step_factors &step, float g, float &w, float &m, float &v)
{
    m = fmaf(job.one_minus_beta1, g - m, m);
    v = fmaf(job.beta2, v, job.one_minus_beta2 * g * g);
    w = fmaf(-step.step_size, m / fmaf(sqrtf(v), step.rsqrt_bias_correction2, job.eps), w * step.decay_factor);
}

KERNEL(THREADS) update(JOB batch_job<update_item> batch)
{
    int block = blockIdx.x;
    const update_item &job = item_of(batch, block);
    const bool apply = *job.apply;
    const float steps_done = job.moments ? *job.old_step : 0, decay = job.decoupled ? 0 : job.weight_decay;
    const step_factors step = factors_of(job, steps_done);
    ROLLED (int64_t at = ((int64_t)block * THREADS + threadIdx.x) * PACK; at < job.count;
            at += (int64_t)job.blocks * THREADS * PACK) {
        const int count = pack_count(job.count - at);
        const raw_pack raw = fetch_pack(job.gradient, at, count);
        pack state[3] = {};
        UNROLLED (int k = 0; k < 3; k++)
            if (k <= job.moments)
                state[k] = load_pack(job.old[k], at, count);
        if (apply) {
            const pack gradient = unpack(raw, job.gradient.dtype);
            EACH_OF_PACK (i) {
                float g = gradient.at[i] * step.gradient_scale;
                g = decay != 0 ? fmaf(decay, state[0].at[i], g) : g;
                if (job.adam)
                    adam(job, step, g, state[0].at[i], state[1].at[i], state[2].at[i]);
                else
                    sgd(job, step, g, state[0].at[i], state[1].at[i]);
            }
        }
        UNROLLED (int k = 0; k < 3; k++)
            if (k <= job.moments)
                store_pack(job.fresh[k], at, count, state[k]);
    }
}

/* Apart, since every block of the update reads the old count. */
KERNEL(WARP) count_steps(JOB batch_job<update_item> batch)
{
    static_assert(batch_job<update_item>::MOST <= WARP, "a thread takes an item");
    const update_item &job = batch.items[min_of<int>(threadIdx.x, batch.count - 1)];
    if ((int)threadIdx.x < batch.count && job.moments)
        *job.fresh_step = *job.old_step + (*job.apply != 0);
}

static int state_input(int output)
{
    return output == 0 ? WEIGHT : FIRST_MOMENT + output - 1;
}

static void describe_update(const snug_launch *launch, void *out_item)
{
    update_item job = plan_of<update_item>(launch);
    job.gradient = elements_of(launch->inputs[GRADIENT]);
    job.lr = data_of<float>(launch->inputs[LR]);
    job.gradient_scale = data_of<float>(launch->inputs[GRADIENT_SCALE]);
    job.apply = data_of<uint8_t>(launch->inputs[APPLY]);
    for (int k = 0; k <= job.moments; k++) {
        job.old[k] = data_of<float>(launch->inputs[state_input(k)]);
        job.fresh[k] = data_of<float>(launch->outputs[k]);
    }
    if (job.moments) {
        job.old_step = data_of<float>(launch->inputs[FIRST_MOMENT + job.moments]);
        job.fresh_step = data_of<float>(launch->outputs[job.moments + 1]);
    }
    memcpy(out_item, &job, sizeof job);
}

static snug_status run_updates(snug_host *host, const snug_launch *launch, const void *items, int32_t count)
{
    const batch_job<update_item> batch = gather_items<update_item>(items, count);
    TRY(launch_kernel(host, launch, update, {batch.items[count - 1].end_block, THREADS, 0}, batch));
    return launch_kernel(host, launch, count_steps, {1, WARP, 0}, batch);
}

static snug_status plan_update(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    update_item *job = new_plan<update_item>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const auto number = [&](const char *name) { return snug_attr_float(node->attrs, name); };
    const int outputs = offer->node->output_count;
    job->count = snug_type_elements(&offer->outputs->type);
    job->end_block = job->blocks = (int)min_of(ceil_div(job->count, 2 * THREADS * PACK), MOST_BLOCKS);
    job->moments = outputs > 1 ? outputs - 2 : 0;
    job->adam = node->variant;
    job->nesterov = snug_attr_int(node->attrs, "nesterov");
    job->decoupled = snug_attr_int(node->attrs, "decoupled");
    job->momentum = (float)number("momentum");
    job->one_minus_dampening = (float)(1 - number("dampening"));
    job->weight_decay = (float)number("weight_decay");
    job->one_minus_beta1 = (float)(1 - number("beta1"));
    job->beta2 = (float)number("beta2");
    job->one_minus_beta2 = (float)(1 - number("beta2"));
    job->log_beta1 = (float)log(number("beta1"));
    job->log_beta2 = (float)log(number("beta2"));
    job->eps = (float)number("eps");
    for (int k = 0; k < outputs; k++)
        offer->in_place[k] = 1U << state_input(k);
    static const batcher updates = {UPDATE_BATCH, sizeof(update_item), describe_update, run_updates};
    return accept_batched(node, job->adam ? "adam" : "sgd", &updates);
}

const cuda_kernel update_kernels[] = {
    {"standard", "sgd_update", plan_update, false},      {"standard", "adam_update", plan_update, true},
    {"standard", "adamw8bit_update", plan_adamw8bit, 0}, {FUSED_DOMAIN, "sgd_update", plan_update, false},
    {FUSED_DOMAIN, "adam_update", plan_update, true},    {},
};
