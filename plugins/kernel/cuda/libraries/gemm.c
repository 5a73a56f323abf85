/* cuBLASLt rather than cuBLAS, because it takes its stream and workspace with each call and holds neither. Its
 * matrices are column-major, so it is asked for the transposed product: right x left. */
#include "gemm.h"

#include <cublasLt.h>

_Static_assert(sizeof(cublasLtMatmulAlgo_t) == sizeof(((gemm *)0)->algorithm), "the algorithm is kept as its bytes");

/* NVIDIA advises the larger for Hopper. A small product gets less, so that it does not decide a model's budget. */
enum { LEAST_WORKSPACE = 1 << 20, MOST_WORKSPACE = 32 << 20, CANDIDATES = 4 };

/* They live in the caller's memory, and need no destruction. */
typedef struct descriptors {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layouts[OPERANDS];
} descriptors;

#define PASS_ON(call)                         \
    do {                                      \
        const cublasStatus_t passed = (call); \
        if (passed != CUBLAS_STATUS_SUCCESS)  \
            return passed;                    \
    } while (0)
#define SET(setter, descriptor, attribute, type, value) \
    PASS_ON(setter(descriptor, attribute, &(type){value}, sizeof(type)))

static snug_status check(snug_host *host, cublasStatus_t status, const char *doing)
{
    if (status == CUBLAS_STATUS_SUCCESS)
        return SNUG_OK;
    return host->fail(host, status == CUBLAS_STATUS_ALLOC_FAILED ? SNUG_OUT_OF_MEMORY : SNUG_FAILED,
                      "cuBLASLt could not %s: %s", doing, cublasLtGetStatusString(status));
}

static int other_axis(int operand, int axis)
{
    return row_axis(operand) + column_axis(operand) - axis;
}

static int64_t leading_dimension(const gemm_shape *shape, int operand, int inner)
{
    const int outer = other_axis(operand, inner);
    return shape->size[outer] == 1 ? shape->size[inner] : shape->strides[operand][outer];
}

static bool can_be_inner(const gemm_shape *shape, int operand, int axis)
{
    const int64_t leading = leading_dimension(shape, operand, axis);
    return (shape->size[axis] == 1 || shape->strides[operand][axis] == 1) && leading >= shape->size[axis] &&
           leading <= INT32_MAX;
}

int gemm_inner_axis(const gemm_shape *shape, int operand)
{
    if (operand != RESULT)
        return can_be_inner(shape, operand, column_axis(operand)) ? column_axis(operand)
               : can_be_inner(shape, operand, row_axis(operand))  ? row_axis(operand)
                                                                  : -1;
    /* Nothing is promised of results that interleave. */
    const bool apart = shape->size[BATCH] == 1 ||
                       shape->strides[RESULT][BATCH] >= shape->size[ROWS] * leading_dimension(shape, RESULT, COLUMNS);
    return apart && can_be_inner(shape, RESULT, COLUMNS) ? COLUMNS : -1;
}

bool gemm_can_span(const gemm_shape *shape, int operand)
{
    int64_t last = 0;
    for (int axis = 0; axis < GEMM_AXES; axis++)
        last += (shape->size[axis] - 1) * shape->strides[operand][axis];
    return last < INT32_MAX;
}

static cublasStatus_t describe_operand(const gemm_shape *shape, int operand, cublasLtMatrixLayout_t layout)
{
    const snug_dtype dtype = operand_dtype(shape, operand);
    const cudaDataType type = dtype == SNUG_F32 ? CUDA_R_32F : dtype == SNUG_F16 ? CUDA_R_16F : CUDA_R_16BF;
    const int inner = gemm_inner_axis(shape, operand);
    PASS_ON(cublasLtMatrixLayoutInit(layout, type, (uint64_t)shape->size[inner],
                                     (uint64_t)shape->size[other_axis(operand, inner)],
                                     leading_dimension(shape, operand, inner)));
    if (shape->size[BATCH] > 1) {
        SET(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, shape->size[BATCH]);
        SET(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
            shape->strides[operand][BATCH]);
    }
    return CUBLAS_STATUS_SUCCESS;
}

static cublasOperation_t operation_on(const gemm_shape *shape, int operand)
{
    return gemm_inner_axis(shape, operand) == column_axis(operand) ? CUBLAS_OP_N : CUBLAS_OP_T;
}

static cublasStatus_t describe(const cuda_libraries *libraries, const gemm *call, const void *bias, descriptors *out)
{
    const gemm_shape *shape = &call->shape;
    cublasLtMatmulDesc_t operation = &out->operation;
    const bool tf32 = libraries->tf32 && shape->dtype == SNUG_F32;
    PASS_ON(cublasLtMatmulDescInit(operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F));
    SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, int32_t, operation_on(shape, RIGHT));
    SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB, int32_t, operation_on(shape, LEFT));
    if (call->term == ADD_BIAS) {
        SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t, CUBLASLT_EPILOGUE_BIAS);
        SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, const void *, bias);
    }
    for (int operand = 0; operand < OPERANDS; operand++)
        PASS_ON(describe_operand(shape, operand, &out->layouts[operand]));
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t describe_preference(const gemm *call, bool may_split, cublasLtMatmulPreference_t preference)
{
    const int64_t *size = call->shape.size;
    const int64_t elements = size[BATCH] * (size[ROWS] * size[COLUMNS] + (size[ROWS] + size[COLUMNS]) * size[DEPTH]);
    PASS_ON(cublasLtMatmulPreferenceInit(preference));
    SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
        snug_min(snug_max(4 * elements, LEAST_WORKSPACE), MOST_WORKSPACE));
    /* Split-K must keep its partial sums in float32. Algorithms that do not split are always allowed. */
    SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
        may_split ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE : CUBLASLT_REDUCTION_SCHEME_NONE);
    SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, uint32_t,
        call->alignments[RIGHT]);
    SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, uint32_t,
        call->alignments[LEFT]);
    SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, uint32_t,
        call->alignments[RESULT]);
    SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, uint32_t,
        call->alignments[RESULT]);
    return CUBLAS_STATUS_SUCCESS;
}

/* cuBLASLt 12.8 to 13.1 give each part of split-K `depth / parts` terms, rounded up to whole tiles. Where there is
 * nothing to round, the remainder of that division is lost. No tile is shorter than 8. */
static bool drops_terms(int64_t depth, int32_t parts)
{
    return parts > 1 && depth % parts != 0 && depth / parts % 8 == 0;
}

/* Gives such an algorithm fewer parts. Returns whether it is then sound. */
static bool repair_split_k(const cuda_libraries *libraries, const gemm *call, descriptors *described,
                           cublasLtMatmulHeuristicResult_t *offered)
{
    cublasLtMatmulAlgo_t *algorithm = &offered->algo;
    cublasLtMatrixLayout_t layouts = described->layouts;
    int32_t parts = 0;
    size_t written = 0;
    if (cublasLtMatmulAlgoConfigGetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &parts, sizeof parts,
                                             &written))
        return false;
    if (!drops_terms(call->shape.size[DEPTH], parts))
        return true;
    while (drops_terms(call->shape.size[DEPTH], parts))
        parts--;
    cublasLtMatmulHeuristicResult_t checked;
    return !cublasLtMatmulAlgoConfigSetAttribute(algorithm, CUBLASLT_ALGO_CONFIG_SPLITK_NUM, &parts, sizeof parts) &&
           !cublasLtMatmulAlgoCheck(libraries->cublas, &described->operation, &layouts[RIGHT], &layouts[LEFT],
                                    &layouts[RESULT], &layouts[RESULT], algorithm, &checked) &&
           checked.workspaceSize <= offered->workspaceSize;
}

/* Takes the first sound algorithm in the heuristic's order. */
static cublasStatus_t choose_algorithm(const cuda_libraries *libraries, gemm *call, bool may_split)
{
    /* The heuristic reads nothing of the bias but its address's alignment. */
    static const _Alignas(CUDA_ALIGNMENT) char stand_in[CUDA_ALIGNMENT];
    descriptors described;
    cublasLtMatmulPreferenceOpaque_t preference;
    PASS_ON(describe(libraries, call, stand_in, &described));
    PASS_ON(describe_preference(call, may_split, &preference));

    cublasLtMatmulHeuristicResult_t candidates[CANDIDATES];
    cublasLtMatrixLayout_t layouts = described.layouts;
    int count = 0;
    PASS_ON(cublasLtMatmulAlgoGetHeuristic(libraries->cublas, &described.operation, &layouts[RIGHT], &layouts[LEFT],
                                           &layouts[RESULT], &layouts[RESULT], &preference, CANDIDATES, candidates,
                                           &count));
    for (int i = 0; i < count && !call->supported; i++) {
        call->supported =
            candidates[i].state == CUBLAS_STATUS_SUCCESS && repair_split_k(libraries, call, &described, &candidates[i]);
        call->workspace_bytes = call->supported ? (int64_t)candidates[i].workspaceSize : 0;
        memcpy(call->algorithm, &candidates[i].algo, sizeof call->algorithm);
    }
    return CUBLAS_STATUS_SUCCESS;
}

snug_status gemm_plan(snug_host *host, gemm *call)
{
    cuda_libraries *libraries = libraries_of(host);
    if (!libraries->cublas) {
        cublasLtHandle_t handle = NULL;
        TRY(check(host, cublasLtCreate(&handle), "start"));
        libraries->cublas = handle;
    }
    call->supported = false;
    call->workspace_bytes = 0;
    for (int operand = 0; operand < OPERANDS; operand++)
        if (!gemm_can_span(&call->shape, operand))
            return SNUG_OK;
    cublasStatus_t status = choose_algorithm(libraries, call, true);
    if (!status && !call->supported)
        status = choose_algorithm(libraries, call, false);
    const bool declined = status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_INVALID_VALUE;
    return declined ? SNUG_OK : check(host, status, "choose an algorithm");
}

snug_status gemm_run(snug_host *host, const snug_launch *launch, const gemm *call, void *const data[OPERANDS],
                     const void *bias, void *workspace)
{
    const cuda_libraries *libraries = libraries_of(host);
    const float alpha = 1, beta = call->term == ADD_RESULT ? 1 : 0;
    descriptors described;
    cublasLtMatrixLayout_t layouts = described.layouts;
    cublasLtMatmulAlgo_t algorithm;
    memcpy(&algorithm, call->algorithm, sizeof algorithm);
    TRY(check(host, describe(libraries, call, bias, &described), "describe a product"));
    return check(host,
                 cublasLtMatmul(libraries->cublas, &described.operation, &alpha, data[RIGHT], &layouts[RIGHT],
                                data[LEFT], &layouts[LEFT], &beta, data[RESULT], &layouts[RESULT], data[RESULT],
                                &layouts[RESULT], &algorithm, call->workspace_bytes ? workspace : NULL,
                                (size_t)call->workspace_bytes, cuda_stream(launch)),
                 "multiply");
}

void gemm_close(snug_host *host)
{
    if (libraries_of(host)->cublas)
        cublasLtDestroy(libraries_of(host)->cublas);
}
