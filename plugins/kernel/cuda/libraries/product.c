#include "product.h"

#include "own_kernels.h"

enum {
    /* With a side shorter than this, padding costs more in traffic than tensor cores give back. */
    LEAST_PADDED_SIDE = 128,
    /* Pieces of whole tiles, which also leave addresses as aligned as they were. */
    PIECE_STEP = 128,
    /* Some of the library's kernels count the batch on an axis of the grid that ends at 65535. */
    MOST_BATCH = 32768
};

/* The largest power of two, up to `alignment`, that divides `bytes`. */
static uint32_t aligned_to(uint32_t alignment, int64_t bytes)
{
    while (bytes % alignment)
        alignment /= 2;
    return alignment;
}

static uint32_t alignment_of(const product *work, int operand)
{
    return work->alignments[operand] ? work->alignments[operand] : TENSOR_ALIGNMENT;
}

void product_allow_step(product *work, int operand, int64_t step)
{
    work->alignments[operand] =
        aligned_to(alignment_of(work, operand), step * snug_dtype_bytes(operand_dtype(&work->shape, operand)));
}

/* The operand's matrices, each once. */
static snug_tensor operand_view(const gemm_shape *shape, const int64_t size[GEMM_AXES], int operand, void *data)
{
    const int64_t *strides = shape->strides[operand];
    const int rows = row_axis(operand), columns = column_axis(operand);
    return (snug_tensor){
        {operand_dtype(shape, operand), 3, {strides[BATCH] ? size[BATCH] : 1, size[rows], size[columns]}},
        {strides[BATCH], strides[rows], strides[columns]},
        data};
}

static int64_t operand_bytes(const gemm_shape *shape, int operand)
{
    const snug_tensor view = operand_view(shape, shape->size, operand, NULL);
    return snug_type_bytes(&view.type);
}

/* A stage is laid out as its source is, so that the copy runs along both. */
static int inner_axis_of_stage(const gemm_shape *shape, int operand)
{
    const int64_t *strides = shape->strides[operand];
    const int rows = row_axis(operand), columns = column_axis(operand);
    return operand != RESULT && strides[rows] && strides[rows] < strides[columns] ? rows : columns;
}

/* The library's kernels for odd rows also round a 16-bit product before they add a term to it. */
static bool needs_padding(const snug_host *host, const product *work)
{
    const gemm_shape *shape = &work->shape;
    const int64_t *size = shape->size;
    if (shape->result_dtype != SNUG_F32 && work->term != ADD_NOTHING)
        return true;
    return (shape->dtype != SNUG_F32 || libraries_of(host)->tf32) && size[ROWS] >= LEAST_PADDED_SIDE &&
           size[COLUMNS] >= LEAST_PADDED_SIDE && size[DEPTH] >= LEAST_PADDED_SIDE &&
           (double)size[ROWS] * (double)size[COLUMNS] * (double)size[DEPTH] * (double)size[BATCH] >= PIECE_BYTES;
}

/* What divides the address of every row of every matrix, for an operand that stays where it is. */
static uint32_t row_alignment(const product *work, const gemm_shape *shape, int operand)
{
    const int inner = gemm_inner_axis(shape, operand);
    uint32_t alignment = alignment_of(work, operand);
    for (int axis = 0; axis < GEMM_AXES; axis++)
        if (axis != inner && shape->size[axis] > 1)
            alignment =
                aligned_to(alignment, shape->strides[operand][axis] * snug_dtype_bytes(operand_dtype(shape, operand)));
    return alignment;
}

static void lay_out_stage(product_piece *piece, int operand, int inner)
{
    gemm_shape *shape = &piece->call.shape;
    int64_t *strides = shape->strides[operand];
    const int outer = row_axis(operand) + column_axis(operand) - inner;
    strides[inner] = 1;
    strides[outer] = shape->size[inner];
    strides[BATCH] = strides[BATCH] ? shape->size[inner] * shape->size[outer] : 0;
    piece->stages[operand] = reserve(&piece->workspace_bytes, operand_bytes(shape, operand));
    piece->call.alignments[operand] = aligned_to(TENSOR_ALIGNMENT, strides[outer] * snug_dtype_bytes(shape->dtype));
}

static int64_t bias_bytes(const product *work)
{
    const int64_t elements = work->term == ADD_BIAS ? round_up(work->shape.size[COLUMNS], TENSOR_ALIGNMENT) : 0;
    return elements * snug_dtype_bytes(work->shape.result_dtype);
}

static product_piece lay_out_piece(const snug_host *host, const product *work, int64_t length)
{
    gemm_shape source = work->shape;
    source.size[work->cut] = length;
    product_piece piece = {length, {.shape = source, .term = work->term}, .workspace_bytes = bias_bytes(work)};
    int64_t *size = piece.call.shape.size;
    const bool pads = needs_padding(host, work);
    int inner[OPERANDS];
    for (int operand = 0; operand < OPERANDS; operand++) {
        inner[operand] = gemm_inner_axis(&source, operand);
        if (inner[operand] < 0)
            inner[operand] = inner_axis_of_stage(&source, operand);
        if (pads)
            size[inner[operand]] =
                round_up(size[inner[operand]], TENSOR_ALIGNMENT / (source.dtype == SNUG_F32 ? 4 : 2));
    }
    for (int operand = 0; operand < OPERANDS; operand++) {
        const int rows = row_axis(operand), columns = column_axis(operand);
        const bool fits = gemm_inner_axis(&source, operand) >= 0 && gemm_can_span(&source, operand) &&
                          size[rows] == source.size[rows] && size[columns] == source.size[columns];
        piece.stages[operand] = NOT_STAGED;
        piece.call.alignments[operand] = fits ? row_alignment(work, &source, operand) : 0;
        if (!fits || (pads && piece.call.alignments[operand] < TENSOR_ALIGNMENT))
            lay_out_stage(&piece, operand, inner[operand]);
    }
    return piece;
}

/* Cuts the axis that leaves the least workspace. The depth stays whole, so that each result is rounded once. */
static void cut_into_pieces(const snug_host *host, product *work)
{
    const int64_t *size = work->shape.size;
    work->cut = BATCH;
    work->whole = lay_out_piece(host, work, snug_min(size[BATCH], MOST_BATCH));
    const int64_t pieces = ceil_div(work->whole.workspace_bytes, PIECE_BYTES);
    product trial = *work;
    for (trial.cut = 0; pieces > 1 && size[BATCH] <= MOST_BATCH && trial.cut < GEMM_AXES; trial.cut++) {
        const int64_t length = round_up(ceil_div(size[trial.cut], pieces), PIECE_STEP);
        if (trial.cut == DEPTH || length >= size[trial.cut])
            continue;
        const product_piece piece = lay_out_piece(host, &trial, length);
        if (piece.workspace_bytes < work->whole.workspace_bytes) {
            work->cut = trial.cut;
            work->whole = piece;
        }
    }
    const int64_t rest = size[work->cut] % work->whole.length;
    work->last = rest ? lay_out_piece(host, work, rest) : (product_piece){0};
}

static snug_status plan_piece(snug_host *host, product *work, product_piece *piece)
{
    TRY(gemm_plan(host, &piece->call));
    if (!piece->call.supported && work->term == ADD_BIAS) {
        piece->call.term = ADD_RESULT;
        TRY(gemm_plan(host, &piece->call));
    }
    piece->library_workspace = reserve(&piece->workspace_bytes, piece->call.workspace_bytes);
    work->plain |= !piece->call.supported;
    work->workspace_bytes = snug_max(work->workspace_bytes, piece->workspace_bytes);
    return SNUG_OK;
}

snug_status product_plan(snug_host *host, product *work)
{
    work->plain = !snug_dtype_is_float(work->shape.dtype);
    for (int axis = 0; axis < GEMM_AXES; axis++)
        work->plain |= work->shape.size[axis] == 0 || work->shape.size[axis] > INT32_MAX - TENSOR_ALIGNMENT;
    if (work->plain)
        return SNUG_OK;
    cut_into_pieces(host, work);
    TRY(plan_piece(host, work, &work->whole));
    if (work->last.length)
        TRY(plan_piece(host, work, &work->last));
    if (work->plain) {
        work->workspace_bytes = 0;
        host->log(host, SNUG_LOG_WARNING, "cuBLASLt declines a %s product, which runs on a slow kernel instead",
                  snug_dtype_name(work->shape.dtype));
    }
    return SNUG_OK;
}

/* One piece on its way through the workspace. */
typedef struct passage {
    const product_piece *piece;
    int64_t start;
    bool is_first; /* of the pieces of its length, which leave each other the padding and what is not cut */
} passage;

static bool spans(const gemm_shape *shape, int operand, int axis)
{
    return axis == BATCH ? shape->strides[operand][BATCH] != 0
                         : axis == row_axis(operand) || axis == column_axis(operand);
}

static snug_status run_piece(snug_host *host, const snug_launch *launch, const product *work, passage at,
                             void *const data[OPERANDS], char *workspace)
{
    const gemm *call = &at.piece->call;
    int64_t size[GEMM_AXES];
    memcpy(size, work->shape.size, sizeof size);
    size[work->cut] = at.piece->length;
    snug_tensor given[OPERANDS], used[OPERANDS];
    for (int operand = 0; operand < OPERANDS; operand++) {
        void *start = element_at(data[operand], operand_dtype(&work->shape, operand),
                                 at.start * work->shape.strides[operand][work->cut]);
        const bool staged = at.piece->stages[operand] != NOT_STAGED;
        given[operand] = operand_view(&work->shape, size, operand, start);
        used[operand] =
            operand_view(&call->shape, size, operand, staged ? workspace + at.piece->stages[operand] : start);
        if (!staged || (operand == RESULT && work->term != ADD_RESULT))
            continue;
        /* Other padding reaches only results that are thrown away. */
        if (at.is_first && operand != RESULT && call->shape.size[DEPTH] > size[DEPTH])
            TRY(enqueue_zeros(host, launch, used[operand].data, operand_bytes(&call->shape, operand)));
        if (at.is_first || spans(&work->shape, operand, work->cut))
            TRY(cuda_copy(host, launch, &used[operand], &given[operand]));
    }
    void *bias = element_at(workspace, work->shape.result_dtype, work->cut == COLUMNS ? at.start : 0);
    if (call->term != work->term)
        TRY(cuda_copy(host, launch, &used[RESULT], &(snug_tensor){used[RESULT].type, {0, 0, 1}, bias}));
    TRY(gemm_run(host, launch, call, (void *const[]){used[LEFT].data, used[RIGHT].data, used[RESULT].data}, bias,
                 workspace + at.piece->library_workspace));
    return at.piece->stages[RESULT] == NOT_STAGED ? SNUG_OK : cuda_copy(host, launch, &given[RESULT], &used[RESULT]);
}

snug_status product_run(snug_host *host, const snug_launch *launch, const product *work, void *const data[OPERANDS],
                        void *bias, char *workspace)
{
    const gemm_shape *shape = &work->shape;
    if (work->plain)
        return naive_gemm(host, launch, shape, work->term, data, bias);
    if (work->term == ADD_BIAS)
        TRY(cuda_copy(host, launch, &(snug_tensor){{shape->result_dtype, 1, {shape->size[COLUMNS]}}, {1}, workspace},
                      &(snug_tensor){{SNUG_F32, 1, {shape->size[COLUMNS]}}, {1}, bias}));
    int64_t start = 0;
    for (; start + work->whole.length <= shape->size[work->cut]; start += work->whole.length)
        TRY(run_piece(host, launch, work, (passage){&work->whole, start, start == 0}, data, workspace));
    return work->last.length ? run_piece(host, launch, work, (passage){&work->last, start, true}, data, workspace)
                             : SNUG_OK;
}
