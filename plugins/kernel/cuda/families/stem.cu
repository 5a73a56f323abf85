/* Space to depth and back. A thread takes a pack of the deep tensor's channels at one place. */
#include "device/indexes.cuh"

struct folding_job {
    elements wide, deep;
    int64_t wide_strides[4], threads;
    divisor packs, deep_width, deep_height, channels, stride_x;
    int stride_y, pad_y, pad_x, height, width;
    bool unfolds;
};

KERNEL(THREADS) fold_space(JOB folding_job job)
{
    int64_t sample = global_thread_id();
    if (sample >= job.threads)
        return;
    const int first = (int)take_remainder(sample, job.packs) * PACK;
    const int left = (int)(take_remainder(sample, job.deep_width) * job.stride_x.value) - job.pad_x;
    const int top = (int)take_remainder(sample, job.deep_height) * job.stride_y - job.pad_y;
    pack values = job.unfolds ? load_pack(job.deep, global_thread_id() * PACK, PACK) : pack{};
    EACH_OF_PACK (i) {
        const int place = quotient(first + i, job.channels), down = quotient(place, job.stride_x);
        const int channel = first + i - place * (int)job.channels.value;
        const int y = top + down, x = left + place - down * (int)job.stride_x.value;
        if (down >= job.stride_y || y < 0 || y >= job.height || x < 0 || x >= job.width)
            continue;
        const int64_t offset = sample * job.wide_strides[0] + channel * job.wide_strides[1] + y * job.wide_strides[2] +
                               x * job.wide_strides[3];
        if (job.unfolds)
            store_float(job.wide, offset, values.at[i]);
        else
            values.at[i] = load_float(job.wide, offset);
    }
    if (!job.unfolds)
        store_pack(job.deep, global_thread_id() * PACK, PACK, values);
}

static snug_status run_folding(snug_host *host, const snug_launch *launch)
{
    folding_job job = plan_of<folding_job>(launch);
    job.wide = elements_of(job.unfolds ? launch->outputs[0] : launch->inputs[0]);
    job.deep = elements_of(job.unfolds ? launch->inputs[0] : launch->outputs[0]);
    return launch_kernel(host, launch, fold_space, threads_for(job.threads), job);
}

static snug_status plan_folding(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    folding_job *job = new_plan<folding_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const bool unfolds = node->variant;
    snug_tensor &wide = unfolds ? offer->outputs[0] : offer->inputs[0],
                &deep = unfolds ? offer->inputs[0] : offer->outputs[0];
    if (!unfolds)
        take_as_given(offer, 0);
    lay_out(&deep, with_axis_innermost(4, 1));
    const int64_t *strides = snug_attr_ints(node->attrs, "strides"), *pads = snug_attr_ints(node->attrs, "pads");
    *job = {{},
            {},
            {wide.strides[0], wide.strides[1], wide.strides[2], wide.strides[3]},
            snug_type_elements(&deep.type) / PACK,
            make_divisor(deep.type.shape[1] / PACK),
            make_divisor(deep.type.shape[3]),
            make_divisor(deep.type.shape[2]),
            make_divisor(wide.type.shape[1]),
            make_divisor(strides[1]),
            (int)strides[0],
            (int)pads[0],
            (int)pads[1],
            (int)wide.type.shape[2],
            (int)wide.type.shape[3],
            unfolds};
    return accept_node(node, unfolds ? "depth to space" : "space to depth", run_folding, 1);
}

const cuda_kernel stem_kernels[] = {
    {FUSED_DOMAIN, "space_to_depth", plan_folding, false},
    {FUSED_DOMAIN, "depth_to_space", plan_folding, true},
    {},
};
