/* Multi-tensor launches: one for the work of several nodes. Each is an item of the job, and has the blocks up to its
 * `end_block`. */
#ifndef CUDA_DEVICE_BATCHES_CUH
#define CUDA_DEVICE_BATCHES_CUH

#include "launch.cuh"

template <class Item> struct batch_job {
    static constexpr int MOST = BATCH_BYTES / sizeof(Item);
    int count;
    Item items[MOST];
};

/* Makes `block` the number within the item. */
template <class Item> DEVICE const Item &item_of(const batch_job<Item> &job, int &block)
{
    int low = 0;
    ROLLED (int high = job.count - 1; low < high;) {
        const int middle = (low + high) / 2;
        if (block < job.items[middle].end_block)
            high = middle;
        else
            low = middle + 1;
    }
    block -= low ? job.items[low - 1].end_block : 0;
    return job.items[low];
}

/* Each item's `end_block` is its own count of blocks so far. */
template <class Item> static batch_job<Item> gather_items(const void *items, int count)
{
    batch_job<Item> job = {count, {}};
    memcpy(job.items, items, count * sizeof(Item));
    for (int k = 1; k < count; k++)
        job.items[k].end_block += job.items[k - 1].end_block;
    return job;
}

template <class Item, void (*kernel)(batch_job<Item>), int BLOCK_THREADS, int SHARED_BYTES = 0>
static snug_status run_items(snug_host *host, const snug_launch *launch, const void *items, int32_t count)
{
    const batch_job<Item> job = gather_items<Item>(items, count);
    return launch_kernel(host, launch, kernel, {job.items[count - 1].end_block, BLOCK_THREADS, SHARED_BYTES}, job);
}

#endif
