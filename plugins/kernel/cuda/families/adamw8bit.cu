/* AdamW with 8-bit moments in one pass. A warp takes a block, and common/dynamic_map.h has the terms. */
#include "common/dynamic_map.h"
#include "device/teams.cuh"

#include <float.h>

enum { WEIGHT, GRADIENT, LR, GRADIENT_SCALE, APPLY, FIRST_SLOT };
/* Among the outputs. */
enum { CODES = 1, ABSMAX = 3, STEP = 5 };

static_assert(WARP * PACK == DYNAMIC_BLOCK, "a lane takes a pack of its warp's block");

struct moment {
    float beta, one_minus_beta, log_beta;
    const uint8_t *old_codes;
    const float *old_absmax;
    uint8_t *codes;
    float *absmax;
};

struct adamw8bit_job {
    int64_t count;
    float eps, weight_decay;
    moment moments[2];
    elements gradient;
    const float *lr, *gradient_scale, *old_weight, *old_step;
    const uint8_t *apply;
    float *weight, *step;
};

/* 10^(decade - 6) */
__host__ DEVICE constexpr float end_of(int decade)
{
    return (decade & 4 ? 1e-2F : 1e-6F) * (decade & 2 ? 100 : 1) * (decade & 1 ? 10 : 1);
}

template <int SPARE> DEVICE float magnitude_of_rank(int rank)
{
    const uint32_t bits = __float_as_uint((float)rank + (SPARE + 0.5F));
    const float fraction = __uint_as_float((bits & 0x007FFFFFU) | 0x3F800000U);
    return rank ? fminf(end_of((int)(bits >> 23) - (127 + SPARE)) * fmaf(fraction, 0.9F, -0.8F), 1) : 0;
}

/* Of a magnitude of at most 1. It is at least 1. */
template <int SPARE> DEVICE int nearest_rank(float x)
{
    int first = 1 << SPARE;
    float slope = 1 / (0.9F * end_of(0));
    UNROLLED (int decade = 0; decade < DYNAMIC_DECADES; decade++)
        if (x >= DYNAMIC_LIMIT(decade, end_of(decade), SPARE)) {
            first = 2 << (decade + SPARE);
            slope = 1 / (0.9F * end_of(decade + 1));
        }
    return (int)(fminf(fmaxf(fmaf(x, slope, 0.8F / 0.9F), 1), 2 - FLT_EPSILON) * (float)first) - SPARE;
}

template <bool SECOND> DEVICE float decode(int code)
{
    if (SECOND)
        return magnitude_of_rank<1>(code);
    const int rank = code - DYNAMIC_SIGNED_ZERO;
    return copysignf(magnitude_of_rank<0>(max_of(rank, -rank)), (float)rank);
}

template <bool SECOND> DEVICE int encode(float x)
{
    if (SECOND)
        return nearest_rank<1>(x);
    const int rank = fabsf(x) >= DYNAMIC_SIGNED_LEAST ? nearest_rank<0>(fabsf(x)) : 0;
    return max_of(DYNAMIC_SIGNED_ZERO + (x < 0 ? -rank : rank), 0);
}

/* The first in the lowest byte. */
DEVICE uint64_t load_codes(const uint8_t *from, int count)
{
    if (count == PACK && is_aligned(from, PACK))
        return *reinterpret_cast<const uint64_t *>(from);
    uint64_t codes = 0;
    ROLLED (int i = 0; i < count; i++)
        codes |= (uint64_t)from[i] << 8 * i;
    return codes;
}

DEVICE void store_codes(uint8_t *to, int count, uint64_t codes)
{
    if (count == PACK && is_aligned(to, PACK))
        *reinterpret_cast<uint64_t *>(to) = codes;
    else
        ROLLED (int i = 0; i < count; i++)
            to[i] = (uint8_t)(codes >> 8 * i);
}

/* Gives the next moments, as they are before they are stored. A lane past the end has a `count` of 0. */
template <bool SECOND> DEVICE pack update_moment(const moment &state, const pack &g, int64_t at, int count, bool apply)
{
    uint64_t codes = load_codes(state.old_codes + at, count);
    const float old_absmax = count ? state.old_absmax[at / DYNAMIC_BLOCK] : 0;
    pack next;
    float absmax = 0;
    EACH_OF_PACK (i) {
        const float old = decode<SECOND>((int)(codes >> 8 * i & 255)) * old_absmax;
        next.at[i] = fmaf(state.beta, old, state.one_minus_beta * g.at[i] * (SECOND ? g.at[i] : 1));
        absmax = fmaxf(absmax, i < count ? fabsf(next.at[i]) : 0);
    }
    absmax = team_combine(absmax, WARP, [](float a, float b) { return fmaxf(a, b); });
    absmax = absmax < FLT_MIN ? 0 : absmax;
    if (apply) {
        const float scale = absmax > 0 ? 1 / absmax : 0;
        codes = 0;
        EACH_OF_PACK (i)
            codes |= (uint64_t)encode<SECOND>(next.at[i] * scale) << 8 * i;
    }
    store_codes(state.codes + at, count, codes);
    if (count && at % DYNAMIC_BLOCK == 0)
        state.absmax[at / DYNAMIC_BLOCK] = apply ? absmax : old_absmax;
    return next;
}

KERNEL(THREADS) update_8bit(JOB adamw8bit_job job)
{
    const int64_t at = min_of(global_thread_id() * PACK, job.count);
    const int count = pack_count(job.count - at);
    const bool apply = *job.apply;
    const float lr = *job.lr, gradient_scale = *job.gradient_scale, step = *job.old_step + 1;
    pack w = load_pack(job.old_weight, at, count), g = load_pack(job.gradient, at, count);
    EACH_OF_PACK (i)
        g.at[i] *= gradient_scale;
    const pack m = update_moment<false>(job.moments[0], g, at, count, apply);
    const pack v = update_moment<true>(job.moments[1], g, at, count, apply);
    const float step_size = lr / -expm1f(step * job.moments[0].log_beta);
    const float rsqrt_bias_correction2 = 1 / sqrtf(-expm1f(step * job.moments[1].log_beta));
    EACH_OF_PACK (i)
        if (apply)
            w.at[i] = fmaf(-step_size, m.at[i] / fmaf(sqrtf(v.at[i]), rsqrt_bias_correction2, job.eps),
                           w.at[i] * (1 - lr * job.weight_decay));
    store_pack(job.weight, at, count, w);
}

/* Apart, since every block of the update reads the old count. */
KERNEL(WARP) count_step(JOB adamw8bit_job job)
{
    if (threadIdx.x == 0)
        *job.step = *job.old_step + (*job.apply != 0);
}

static int state_input(int output)
{
    return output == 0 ? WEIGHT : FIRST_SLOT + output - 1;
}

static snug_status run_adamw8bit(snug_host *host, const snug_launch *launch)
{
    adamw8bit_job job = plan_of<adamw8bit_job>(launch);
    const snug_tensor *inputs = launch->inputs, *outputs = launch->outputs;
    job.gradient = elements_of(inputs[GRADIENT]);
    job.lr = data_of<float>(inputs[LR]);
    job.gradient_scale = data_of<float>(inputs[GRADIENT_SCALE]);
    job.apply = data_of<uint8_t>(inputs[APPLY]);
    job.old_weight = data_of<float>(inputs[WEIGHT]);
    job.weight = data_of<float>(outputs[0]);
    job.old_step = data_of<float>(inputs[state_input(STEP)]);
    job.step = data_of<float>(outputs[STEP]);
    for (int k = 0; k < 2; k++) {
        job.moments[k].old_codes = data_of<uint8_t>(inputs[state_input(CODES + k)]);
        job.moments[k].old_absmax = data_of<float>(inputs[state_input(ABSMAX + k)]);
        job.moments[k].codes = data_of<uint8_t>(outputs[CODES + k]);
        job.moments[k].absmax = data_of<float>(outputs[ABSMAX + k]);
    }
    TRY(launch_kernel(host, launch, update_8bit, threads_for(ceil_div(job.count, PACK)), job));
    return launch_kernel(host, launch, count_step, {1, WARP, 0}, job);
}

snug_status plan_adamw8bit(const cuda_offer *node)
{
    adamw8bit_job *job = new_plan<adamw8bit_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    job->count = snug_type_elements(&node->offer->outputs->type);
    job->eps = (float)snug_attr_float(node->attrs, "eps");
    job->weight_decay = (float)snug_attr_float(node->attrs, "weight_decay");
    for (int k = 0; k < 2; k++) {
        const double beta = snug_attr_float(node->attrs, k ? "beta2" : "beta1");
        job->moments[k].beta = (float)beta;
        job->moments[k].one_minus_beta = (float)(1 - beta);
        job->moments[k].log_beta = (float)log(beta);
    }
    for (int k = 0; k <= STEP; k++)
        node->offer->in_place[k] = 1U << state_input(k);
    return accept_node(node, "adamw8bit", run_adamw8bit, 2);
}
