/* The pieces depend on shapes alone, so a result has the same bits whether or not its weight is in memory. */
#include "pieces.h"

enum { PIECE_ELEMENTS = 2 << 20, ROW_STEP = 256 };

typedef struct tall_plan {
    gemm products[2]; /* with a whole piece, and with the rest */
    gemm whole;       /* not planned, as a plan may swap its operands */
    int64_t step;     /* the columns of a whole piece */
    int64_t room;     /* where it starts in the workspace */
} tall_plan;

bool is_tall(const gemm *work)
{
    const matrix weight = matrix_transposed(work->operands[GEMM_B]);
    return work->batch_rank == 0 && snug_dtype_is_float(weight.dtype) &&
           work->size.depth * work->size.columns > 2 * PIECE_ELEMENTS && work->size.depth > 1 &&
           lies_by_rows(weight, work->size.depth) && has_tall_shape(work->size.columns, work->size.depth);
}

static snug_status run_tall(snug_host *host, const snug_launch *launch)
{
    const tall_plan *plan = launch->prepared;
    const snug_tensor *inputs = launch->inputs;
    const int64_t step = plan->step, columns = plan->whole.size.columns;
    void *const whole[] = {inputs[0].data, NULL, launch->outputs[0].data, inputs[2].data,
                           launch->input_count > EPILOGUE_RELU_MASK ? inputs[EPILOGUE_RELU_MASK].data : NULL};
    for (int64_t first = 0; first < columns; first += step) {
        const gemm *product = &plan->products[columns - first < step];
        matrix weight;
        TRY(take_rows(launch, 1, matrix_transposed(plan->whole.operands[GEMM_B]), first,
                      snug_min(step, columns - first), (float *)launch->workspace + plan->room, &weight));
        void *data[GEMM_OPERANDS] = {whole[GEMM_A], weight.data};
        for (int operand = GEMM_C; operand < GEMM_OPERANDS; operand++) {
            matrix part = plan->whole.operands[operand];
            part.data = whole[operand];
            data[operand] = part.dtype ? matrix_at(part, 0, first).data : NULL;
        }
        (product->is_gemv ? gemv_run : gemm_run)(host, product, data, launch->workspace);
    }
    return SNUG_OK;
}

snug_status choose_tall(snug_host *host, snug_offer *offer, const gemm *work, snug_choice *out_choice)
{
    tall_plan *plan = out_choice->prepared = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    plan->whole = *work;
    const int64_t columns = work->size.columns;
    const int64_t wanted = PIECE_ELEMENTS * clamp(host->threads / 4, 1, 4) / work->size.depth;
    const int64_t step = plan->step = snug_min(round_up(snug_max(wanted, 1), ROW_STEP), columns);
    const int64_t counts[] = {columns / step, columns % step > 0};
    for (int i = 0; i < 2 && counts[i] > 0; i++) {
        gemm *product = &plan->products[i];
        int64_t floats = 0;
        *product = *work;
        product->size.columns = i ? columns % step : step;
        if (gemv_suits(product))
            gemv_plan(host, product, &floats);
        else
            gemm_plan(host, product, host->threads, &floats);
        plan->room = snug_max(plan->room, floats);
        out_choice->seconds += (double)counts[i] * product->seconds;
    }
    int64_t floats = plan->room;
    plan->room = reserve_floats(&floats, floats_of_rows(matrix_transposed(work->operands[GEMM_B]), step));
    out_choice->name = plan->products->is_gemv              ? "gemv"
                       : plan->products->kernels->quantizes ? "int16 product"
                                                            : "product";
    out_choice->workspace_bytes = floats * (int64_t)sizeof(float);
    out_choice->piecewise = 1U << 1;
    out_choice->run = run_tall;
    return SNUG_OK;
}
