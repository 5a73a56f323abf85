/* dequantize, for a reader that does not widen the blocks itself. */
#include "dnn.h"
#include "quantized.h"
#include "vector/kernels.h"

typedef struct dequantize_job {
    const block_kernels *kernels;
    matrix to, from;
} dequantize_job;

static void dequantize_rows(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const dequantize_job *job = argument;
    job->kernels->dequantize(matrix_at(job->to, begin, 0), weights_at(job->from, begin, 0), end - begin,
                             job->to.row_stride);
}

static snug_status run_dequantize(snug_host *host, const snug_launch *launch)
{
    matrix from = quantized_matrix(&launch->inputs->type);
    from.data = launch->inputs->data;
    const dequantize_job job = {
        blocks_of(host), {launch->outputs->data, launch->outputs->type.dtype, from.row_stride, 1}, from};
    for_ranges(host, launch->inputs->type.shape[0], from.row_stride, dequantize_rows, &job);
    return SNUG_OK;
}

snug_status choose_dequantize(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    if (snug_attr_int(offer->node->attrs, "transpose"))
        lay_out(offer->outputs, with_axis_innermost(2, 0));
    const vector_offer node = {host, host->self, offer, offer->node->attrs, out_choice, 0};
    return accept_node(&node, "dequantize", run_dequantize, 2 * (double)snug_type_elements(&offer->outputs->type),
                       bytes_touched(offer));
}
