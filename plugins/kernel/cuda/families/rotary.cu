/* Rotary position embedding (RoPE). A thread takes a pack from each half of one head of one token, and tokens' heads
 * lie together. */
#include "device/indexes.cuh"

enum { X, COSINES, SINES, Y, ROTARY_TENSORS };

struct rotary_job {
    elements tensors[ROTARY_TENSORS];
    grid_strides strides[ROTARY_TENSORS];
    divisor packs, heads, tokens;
    int64_t half, threads;
    float direction;
};

KERNEL(THREADS) rotate(JOB rotary_job job)
{
    int64_t sample = global_thread_id();
    if (sample >= job.threads)
        return;
    const int64_t column = take_remainder(sample, job.packs) * PACK, head = take_remainder(sample, job.heads);
    const int64_t token = take_remainder(sample, job.tokens);
    const int count = pack_count(job.half - column);
    const auto offset_in = [&](int tensor) {
        const int64_t *along = job.strides[tensor].along;
        return sample * along[0] + head * along[1] + token * along[2] + column;
    };
    const raw_pack raw[2] = {fetch_pack(job.tensors[X], offset_in(X), count),
                             fetch_pack(job.tensors[X], offset_in(X) + job.half, count)};
    const pack cosines = load_pack(static_cast<const float *>(job.tensors[COSINES].data), offset_in(COSINES), count);
    const pack sines = load_pack(static_cast<const float *>(job.tensors[SINES].data), offset_in(SINES), count);
    pack first = unpack(raw[0], job.tensors[X].dtype), second = unpack(raw[1], job.tensors[X].dtype);
    EACH_OF_PACK (i) {
        const float a = first.at[i], b = second.at[i], sine = sines.at[i] * job.direction;
        first.at[i] = fmaf(a, cosines.at[i], -b * sine);
        second.at[i] = fmaf(b, cosines.at[i], a * sine);
    }
    store_pack(job.tensors[Y], offset_in(Y), count, first);
    store_pack(job.tensors[Y], offset_in(Y) + job.half, count, second);
}

static snug_status run_rotary(snug_host *host, const snug_launch *launch)
{
    rotary_job job = plan_of<rotary_job>(launch);
    for (int k = 0; k < ROTARY_TENSORS; k++)
        job.tensors[k] = elements_of(k == Y ? launch->outputs[0] : launch->inputs[k]);
    return launch_kernel(host, launch, rotate, threads_for(job.threads), job);
}

static snug_status plan_rotary(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    rotary_job *job = new_plan<rotary_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const int64_t *shape = offer->outputs->type.shape;
    lay_out(offer->outputs, {{0, 2, 1, 3}});
    for (int k = 0; k < ROTARY_TENSORS; k++) {
        if (k != Y && offer->given[k].strides[3] == 1)
            take_as_given(offer, k);
        job->strides[k] = broadcast_strides(k == Y ? offer->outputs : &offer->inputs[k], 4);
    }
    job->half = shape[3] / 2;
    job->packs = make_divisor(ceil_div(job->half, PACK));
    job->heads = make_divisor(shape[1]);
    job->tokens = make_divisor(shape[2]);
    job->threads = shape[0] * shape[1] * shape[2] * job->packs.value;
    job->direction = snug_attr_int(node->attrs, "inverse") ? -1 : 1;
    offer->in_place[0] = 1;
    return accept_node(node, "rotary", run_rotary, 1);
}

const cuda_kernel rotary_kernels[] = {
    {"standard", "rotary", plan_rotary, 0},
    {},
};
