/* matmul, on operands with any strides. */
#include "gemm.h"
#include "pieces.h"
#include "thin/thin.h"

#define FEW_ROWS 128 /* too few to pay for packing the right operand */

static snug_status run_matmul(snug_host *host, const snug_launch *launch)
{
    const snug_tensor *inputs = launch->inputs;
    void *const data[] = {inputs[0].data, inputs[1].data, launch->outputs[0].data, inputs[2].data,
                          launch->input_count > EPILOGUE_RELU_MASK ? inputs[EPILOGUE_RELU_MASK].data : NULL};
    (((const gemm *)launch->prepared)->is_gemv ? gemv_run : gemm_run)(host, launch->prepared, data, launch->workspace);
    return SNUG_OK;
}

static snug_status run_turned_gemv(snug_host *host, const snug_launch *launch)
{
    const snug_tensor *inputs = launch->inputs;
    void *const data[GEMM_OPERANDS] = {inputs[1].data, inputs[0].data, launch->outputs[0].data, inputs[2].data};
    gemv_run(host, launch->prepared, data, launch->workspace);
    return SNUG_OK;
}

matrix last_axes(const snug_tensor *tensor, bool transposed)
{
    const int32_t rank = tensor->type.rank;
    const matrix whole = tensor->type.dtype == SNUG_U8
                             ? quantized_matrix(&tensor->type)
                             : (matrix){NULL, tensor->type.dtype, tensor->strides[rank - 2], tensor->strides[rank - 1]};
    return transposed ? matrix_transposed(whole) : whole;
}

/* Where one right operand serves a whole batch, the batch is more rows of a single product. */
static void fold_batch_into_rows(gemm *work)
{
    matrix *a = &work->operands[GEMM_A], *c = &work->operands[GEMM_C];
    for (; work->batch_rank > 0; work->batch_rank--) {
        const batch_axis *axis = &work->batch[work->batch_rank - 1];
        if (axis->strides[GEMM_B] != 0)
            return;
        if (work->size.rows == 1) {
            a->row_stride = axis->strides[GEMM_A];
            c->row_stride = axis->strides[GEMM_C];
        }
        if (axis->strides[GEMM_A] != work->size.rows * a->row_stride ||
            axis->strides[GEMM_C] != work->size.rows * c->row_stride)
            return;
        work->size.rows *= axis->length;
    }
}

static gemm read_gemm(const snug_offer *offer)
{
    const snug_tensor *a = &offer->inputs[0], *b = &offer->inputs[1], *c = &offer->outputs[0];
    const bool transpose_a = snug_attr_int(offer->node->attrs, "transpose_a");
    const int32_t rank = c->type.rank;
    gemm work = {
        .size = {c->type.shape[rank - 2], c->type.shape[rank - 1], a->type.shape[a->type.rank - 1 - transpose_a]},
        .operands = {last_axes(a, transpose_a),
                     last_axes(b, snug_attr_int(offer->node->attrs, "transpose_b")),
                     last_axes(c, false),
                     {NULL, offer->inputs[2].type.dtype, 0, 1}},
        .allows_int16 = allows_int16(offer),
    };
    const grid_strides a_strides = broadcast_strides(a, rank),
                       b_strides = b->type.dtype == SNUG_U8 ? (grid_strides){{0}} : broadcast_strides(b, rank);
    for (int32_t axis = 0; axis < rank - 2; axis++)
        if (c->type.shape[axis] != 1)
            work.batch[work.batch_rank++] =
                (batch_axis){c->type.shape[axis], {a_strides.along[axis], b_strides.along[axis], c->strides[axis], 0}};
    fold_batch_into_rows(&work);
    for (int i = 0; has_epilogue(offer->node) && i < 2; i++) {
        work.operands[GEMM_ADDEND + i] = work.operands[GEMM_C];
        work.operands[GEMM_ADDEND + i].dtype = offer->inputs[EPILOGUE_ADDEND + i].type.dtype;
        for (int32_t axis = 0; axis < work.batch_rank; axis++)
            work.batch[axis].strides[GEMM_ADDEND + i] = work.batch[axis].strides[GEMM_C];
    }
    return work;
}

/* A batch that lies between the rows, as in PyTorch's batch_first attention, would read the right operand once for
 * every few rows. A copy of the left operand costs less. */
static gemm read_with_whole_rows(snug_offer *offer)
{
    const gemm given = read_gemm(offer);
    if (given.batch_rank == 0 || given.size.rows >= FEW_ROWS)
        return given;
    lay_out(offer->inputs, row_major());
    const gemm dense = read_gemm(offer);
    if (dense.size.rows > given.size.rows)
        return dense;
    take_as_given(offer, 0);
    return given;
}

/* A product with one column is the transpose of one with one row. Returns whether `work` is now that. */
static bool turn_into_gemv(gemm *work)
{
    gemm turned = *work;
    turned.size.rows = work->size.columns;
    turned.size.columns = work->size.rows;
    for (int operand = 0; operand < GEMM_OPERANDS; operand++)
        turned.operands[operand] = matrix_transposed(work->operands[operand == GEMM_A   ? GEMM_B
                                                                    : operand == GEMM_B ? GEMM_A
                                                                                        : operand]);
    if (work->operands[GEMM_A].dtype != work->operands[GEMM_B].dtype || !gemv_suits(&turned))
        return false;
    *work = turned;
    return true;
}

snug_status choose_matmul(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    for (int i = 0; i < 2; i++)
        if (offer->given[i].type.dtype != SNUG_U8)
            take_as_given(offer, i);
    const gemm work = read_with_whole_rows(offer);
    out_choice->flops = 2.0 * (double)snug_type_elements(&offer->outputs[0].type) * (double)work.size.depth;
    if (has_epilogue(offer->node))
        accept_epilogue(offer);
    if (is_tall(&work))
        return choose_tall(host, offer, &work, out_choice);
    if (thin_suits(&work))
        return choose_thin(host, offer, &work, out_choice);
    gemm *plan = out_choice->prepared = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    int64_t floats = 0;
    *plan = work;
    const bool turned = turn_into_gemv(plan);
    if (gemv_suits(plan))
        gemv_plan(host, plan, &floats);
    else
        gemm_plan(host, plan, host->threads, &floats);
    out_choice->name = plan->is_gemv ? "gemv" : plan->kernels->quantizes ? "int16 product" : "product";
    out_choice->workspace_bytes = floats * (int64_t)sizeof(float);
    out_choice->seconds = plan->seconds;
    out_choice->run = turned ? run_turned_gemv : run_matmul;
    return SNUG_OK;
}
