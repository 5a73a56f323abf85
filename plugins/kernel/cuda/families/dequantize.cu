/* Widens ggml's blocks. A thread takes one pack of a block, and the result lies as the blocks do. */
#include "common/ggml_blocks.h"
#include "device/indexes.cuh"

constexpr int PACKS_PER_BLOCK = BLOCK_WEIGHTS / PACK, HALF_BLOCK = BLOCK_WEIGHTS / 2;

struct dequantize_job {
    const uint8_t *blocks;
    elements weights;
    int64_t threads;
    int format;
};

KERNEL(THREADS) dequantize(JOB dequantize_job job)
{
    const int64_t thread = global_thread_id();
    if (thread >= job.threads)
        return;
    const uint8_t *block = job.blocks + thread / PACKS_PER_BLOCK * job.format, *levels = block + BLOCK_SCALE_BYTES;
    const int first = static_cast<int>(thread % PACKS_PER_BLOCK) * PACK;
    const float scale = widen(static_cast<uint16_t>(block[0] | block[1] << 8), SNUG_F16);
    pack weights;
    EACH_OF_PACK (i) {
        const int level = job.format == Q8_0 ? static_cast<int8_t>(levels[first + i])
                                             : (levels[first % HALF_BLOCK + i] >> 4 * (first / HALF_BLOCK) & 15) - 8;
        weights.at[i] = scale * static_cast<float>(level);
    }
    store_pack(job.weights, thread * PACK, PACK, weights);
}

static snug_status run_dequantize(snug_host *host, const snug_launch *launch)
{
    const dequantize_job job = {static_cast<const uint8_t *>(launch->inputs->data), elements_of(launch->outputs[0]),
                                snug_type_elements(&launch->outputs->type) / PACK,
                                static_cast<int>(launch->inputs->type.shape[2])};
    return launch_kernel(host, launch, dequantize, threads_for(job.threads), job);
}

static snug_status plan_dequantize(const cuda_offer *node)
{
    if (snug_attr_int(node->attrs, "transpose"))
        lay_out(node->offer->outputs, with_axis_innermost(2, 0));
    return accept_node(node, "dequantize", run_dequantize, 1);
}

const cuda_kernel dequantize_kernels[] = {
    {"standard", "dequantize", plan_dequantize, 0},
    {},
};
