/* Gathers. An index that is out of range is reported, and gives zeros. */
#include "device/elements.cuh"
#include "device/faults.cuh"
#include "device/indexes.cuh"

static __device__ const uint4 zero_run = {0, 0, 0, 0};

DEVICE const char *source_or_zeros(const char *source, int64_t index)
{
    return index < 0 ? reinterpret_cast<const char *>(&zero_run) : source;
}

/* x is [outer, length, row], and the result [outer, indexes, row]. */
struct gather_job {
    divisor pieces, index_count;
    int64_t count, length, row_bytes;
    int size;
    bool wrap;
    char *y;
    const char *x;
    elements indexes;
    fault_report report;
};

KERNEL(THREADS) gather_slices(JOB gather_job job)
{
    int64_t row = global_thread_id();
    if (row >= job.count)
        return;
    const int64_t start = take_remainder(row, job.pieces) * RUN_BYTES;
    int64_t outer = row;
    const int64_t place = take_remainder(outer, job.index_count);
    const int64_t index = checked_index(job.report, load_integer(job.indexes, place), place, job.length, job.wrap);
    const char *from = job.x + (outer * job.length + max_of<int64_t>(index, 0)) * job.row_bytes + start;
    move_run(job.y + row * job.row_bytes + start, source_or_zeros(from, index), job.row_bytes - start, job.size);
}

static snug_status run_gather(snug_host *host, const snug_launch *launch)
{
    gather_job job = plan_of<gather_job>(launch);
    job.y = data_of<char>(launch->outputs[0]);
    job.x = data_of<char>(launch->inputs[0]);
    job.indexes = elements_of(launch->inputs[1]);
    job.report = report_of(launch);
    return launch_kernel(host, launch, gather_slices, threads_for(job.count), job);
}

static snug_status plan_gather(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    gather_job *job = new_plan<gather_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const axis_order order = offer->given[1].type.rank == 1 ? stride_order(offer->given) : row_major();
    lay_out(offer->inputs, order);
    lay_out(offer->outputs, order);
    const axis_split x = split_at_axis(&offer->given->type, order, (int)snug_attr_int(node->attrs, "axis"));
    const int64_t indexes = snug_type_elements(&offer->given[1].type);
    job->size = (int)snug_dtype_bytes(offer->given->type.dtype);
    job->row_bytes = x.inner * job->size;
    job->pieces = make_divisor(ceil_div(job->row_bytes, RUN_BYTES));
    job->index_count = make_divisor(indexes);
    job->count = x.outer * indexes * job->pieces.value;
    job->length = x.length;
    job->wrap = snug_attr_int(node->attrs, "wrap");
    node->choice->explain = explain_index;
    return accept_node(node, "gather", run_gather, 1);
}

enum { TABLE, INDEXES };

struct lookup_job {
    index_space space;
    grid_strides strides[2]; /* the table's is 0 along the indexed axis */
    int64_t length, stride;
    int size;
    char *y;
    const char *x;
    elements indexes;
    fault_report report;
};

KERNEL(THREADS) gather_each(JOB lookup_job job)
{
    const int64_t place = global_thread_id();
    if (place >= job.space.count)
        return;
    const int64_t given = load_integer(job.indexes, offset_of(job.space, job.strides[INDEXES], place));
    const int64_t index = checked_index(job.report, given, place, job.length, true);
    const int64_t offset = offset_of(job.space, job.strides[TABLE], place) + max_of<int64_t>(index, 0) * job.stride;
    move_element(job.y + place * job.size, source_or_zeros(job.x + offset * job.size, index), job.size);
}

static snug_status run_gather_elements(snug_host *host, const snug_launch *launch)
{
    lookup_job job = plan_of<lookup_job>(launch);
    job.y = data_of<char>(launch->outputs[0]);
    job.x = data_of<char>(launch->inputs[0]);
    job.indexes = elements_of(launch->inputs[1]);
    job.report = report_of(launch);
    return launch_kernel(host, launch, gather_each, threads_for(job.space.count), job);
}

static snug_status plan_gather_elements(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    lookup_job *job = new_plan<lookup_job>(node);
    if (!job)
        return SNUG_OUT_OF_MEMORY;
    const snug_tensor &x = offer->given[TABLE];
    const int axis = (int)snug_attr_int(node->attrs, "axis");
    for (int k = TABLE; k <= INDEXES; k++) {
        take_as_given(offer, k);
        job->strides[k] = broadcast_strides(&offer->given[k], x.type.rank);
    }
    job->strides[TABLE].along[axis] = 0;
    job->space = merged_space(offer->outputs->type, row_major(), job->strides, 2);
    job->length = x.type.shape[axis];
    job->stride = x.strides[axis];
    job->size = (int)snug_dtype_bytes(x.type.dtype);
    node->choice->explain = explain_index;
    return accept_node(node, "gather elements", run_gather_elements, 1);
}

const cuda_kernel gather_kernels[] = {
    {"standard", "gather", plan_gather, 0},
    {"standard", "gather_elements", plan_gather_elements, 0},
    {},
};
