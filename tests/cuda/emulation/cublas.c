/* cuBLASLt. An algorithm runs only on the problem that it was chosen for, and needs all the alignment that its
 * heuristic was promised. Like the real one on some GPUs, the heuristic declines a bias on a single row or column.
 * It has two faults that were seen on an H100: a split sum drops terms at some depths, and a product is rounded
 * before it is added to a result or, off the tensor cores, to a bias. */
#include "emulation.h"
#include "numbers.h"

#include <cublasLt.h>
#include <stdlib.h>

enum { A, B, C, D, MATRICES };
enum { HANDLE = 0x48414E44, LAYOUT, OPERATION, PREFERENCE, ALGORITHM };
enum {
    HANDLE_BYTES = 1 << 20,
    WORKSPACE_ALIGNMENT = 256,
    BIAS_ALIGNMENT = 16,
    MOST_BATCH = 65535,
    SPLIT_PARTS = 9,
    TILE_DEPTH = 64
};

struct cublasLtContext {
    int32_t mark;
    int gpu;
};

typedef struct layout {
    int32_t mark, dtype, batch, unused;
    int64_t rows, columns, leading, batch_stride;
} layout;

typedef struct operation {
    int32_t mark, compute, transposes[2];
    uint32_t epilogue, unused;
    const void *bias;
} operation;

typedef struct wishes {
    int32_t mark;
    uint32_t reductions, alignments[MATRICES];
    uint64_t workspace_bytes;
} wishes;

typedef struct algorithm {
    int32_t mark;
    uint32_t alignments[MATRICES];
    int32_t parts, on_tensor_cores;
    uint64_t problem, workspace_bytes;
} algorithm;

typedef struct problem {
    operation how;
    layout layouts[MATRICES];
} problem;

typedef struct multiplication {
    problem what;
    const void *data[MATRICES];
    float alpha, beta;
    algorithm chosen;
    void *workspace;
    size_t workspace_bytes;
} multiplication;

#define REQUIRE(condition, ...)                         \
    do {                                                \
        if (!(condition)) {                             \
            emulation_misuse("cuBLASLt: " __VA_ARGS__); \
            return CUBLAS_STATUS_INVALID_VALUE;         \
        }                                               \
    } while (0)
#define PASS_ON(call)                         \
    do {                                      \
        const cublasStatus_t passed = (call); \
        if (passed)                           \
            return passed;                    \
    } while (0)

static cublasStatus_t status_of(cudaError_t error)
{
    return error == cudaSuccess                 ? CUBLAS_STATUS_SUCCESS
           : error == cudaErrorNotSupported     ? CUBLAS_STATUS_NOT_SUPPORTED
           : error == cudaErrorMemoryAllocation ? CUBLAS_STATUS_ALLOC_FAILED
                                                : CUBLAS_STATUS_EXECUTION_FAILED;
}

const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_NOT_SUPPORTED   ? "the requested functionality is not supported"
           : status == CUBLAS_STATUS_ALLOC_FAILED  ? "the resource allocation failed"
           : status == CUBLAS_STATUS_INVALID_VALUE ? "an unsupported value or parameter was passed to the function"
                                                   : "the function failed to launch on the GPU";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle)
{
    PASS_ON(status_of(emulation_blocking_call(__func__)));
    *lightHandle = calloc(1, sizeof **lightHandle);
    (*lightHandle)->mark = HANDLE;
    cudaGetDevice(&(*lightHandle)->gpu);
    emulation_hold_bytes(HANDLE_BYTES);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t check_handle(cublasLtHandle_t handle)
{
    int gpu = -1;
    cudaGetDevice(&gpu);
    REQUIRE(handle && handle->mark == HANDLE, "that is no handle");
    REQUIRE(gpu < 0 || handle->gpu == gpu, "a handle of GPU %d is used on GPU %d", handle->gpu, gpu);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle)
{
    emulation_blocking_call(__func__);
    PASS_ON(check_handle(lightHandle));
    emulation_hold_bytes(-HANDLE_BYTES);
    free(lightHandle);
    return CUBLAS_STATUS_SUCCESS;
}

/* ---- Descriptors, whose bytes are the caller's ---- */

static cublasStatus_t store(void *opaque, size_t room, const void *value, size_t bytes)
{
    REQUIRE(opaque && room >= bytes, "a descriptor has no room");
    memcpy(opaque, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t load(void *value, size_t bytes, const void *opaque, int32_t mark)
{
    memset(value, 0, bytes);
    REQUIRE(opaque && memcmp(opaque, &mark, sizeof mark) == 0, "a descriptor is missing or of the wrong kind");
    memcpy(value, opaque, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set_field(void *opaque, int32_t mark, size_t offset, size_t field_bytes, const void *value,
                                size_t bytes)
{
    int32_t found = 0;
    PASS_ON(load(&found, sizeof found, opaque, mark));
    REQUIRE(value && bytes == field_bytes, "an attribute of %zu bytes is given %zu", field_bytes, bytes);
    memcpy((char *)opaque + offset, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
}

#define SET(opaque, mark, type, field) \
    set_field(opaque, mark, offsetof(type, field), sizeof(((type *)0)->field), buf, sizeInBytes)

static cublasStatus_t unknown_attribute(int attribute)
{
    emulation_misuse("cuBLASLt: the attribute %d is not emulated", attribute);
    return CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t matLayout, size_t size, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t ld)
{
    REQUIRE(type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF, "the type %d is not emulated", type);
    REQUIRE(rows >= 1 && rows <= INT32_MAX && cols >= 1 && cols <= INT32_MAX, "a matrix is empty or too large");
    REQUIRE(ld >= (int64_t)rows && ld <= INT32_MAX, "the leading dimension is %lld, for %lld rows", (long long)ld,
            (long long)rows);
    const snug_dtype dtype = type == CUDA_R_32F ? SNUG_F32 : type == CUDA_R_16F ? SNUG_F16 : SNUG_BF16;
    return store(matLayout, size, &(layout){LAYOUT, dtype, 1, 0, (int64_t)rows, (int64_t)cols, ld, 0}, sizeof(layout));
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout, cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes)
{
    switch (attr) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return SET(matLayout, LAYOUT, layout, batch);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return SET(matLayout, LAYOUT, layout, batch_stride);
    default: return unknown_attribute(attr);
    }
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t matmulDesc, size_t size,
                                               cublasComputeType_t computeType, cudaDataType_t scaleType)
{
    REQUIRE((computeType == CUBLAS_COMPUTE_32F || computeType == CUBLAS_COMPUTE_32F_FAST_TF32) &&
                scaleType == CUDA_R_32F,
            "sums and factors must be float32");
    const operation made = {OPERATION, computeType, {CUBLAS_OP_N, CUBLAS_OP_N}, CUBLASLT_EPILOGUE_DEFAULT, 0, NULL};
    return store(matmulDesc, size, &made, sizeof made);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void *buf, size_t sizeInBytes)
{
    switch (attr) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return SET(matmulDesc, OPERATION, operation, transposes[A]);
    case CUBLASLT_MATMUL_DESC_TRANSB: return SET(matmulDesc, OPERATION, operation, transposes[B]);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return SET(matmulDesc, OPERATION, operation, epilogue);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return SET(matmulDesc, OPERATION, operation, bias);
    default: return unknown_attribute(attr);
    }
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t pref, size_t size)
{
    const wishes made = {PREFERENCE, CUBLASLT_REDUCTION_SCHEME_MASK, {256, 256, 256, 256}, 0};
    return store(pref, size, &made, sizeof made);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes)
{
    switch (attr) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return SET(pref, PREFERENCE, wishes, workspace_bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return SET(pref, PREFERENCE, wishes, reductions);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return SET(pref, PREFERENCE, wishes, alignments[A]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return SET(pref, PREFERENCE, wishes, alignments[B]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return SET(pref, PREFERENCE, wishes, alignments[C]);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return SET(pref, PREFERENCE, wishes, alignments[D]);
    default: return unknown_attribute(attr);
    }
}

/* ---- Problems ---- */

/* Of A or B, after any transposition. */
static int64_t rows_of(const problem *what, int matrix)
{
    return what->how.transposes[matrix] == CUBLAS_OP_T ? what->layouts[matrix].columns : what->layouts[matrix].rows;
}

static int64_t columns_of(const problem *what, int matrix)
{
    return what->layouts[matrix].rows + what->layouts[matrix].columns - rows_of(what, matrix);
}

static int64_t matrix_span(const layout *matrix)
{
    return (matrix->columns - 1) * matrix->leading + matrix->rows;
}

static size_t span_bytes(const layout *matrix)
{
    return (size_t)(((matrix->batch - 1) * matrix->batch_stride + matrix_span(matrix)) *
                    snug_dtype_bytes(matrix->dtype));
}

static cublasStatus_t read_problem(cublasLtMatmulDesc_t how, const cublasLtMatrixLayout_t given[MATRICES], problem *out)
{
    const layout *matrices = out->layouts;
    PASS_ON(load(&out->how, sizeof out->how, how, OPERATION));
    for (int i = 0; i < MATRICES; i++) {
        PASS_ON(load(&out->layouts[i], sizeof(layout), given[i], LAYOUT));
        REQUIRE(matrices[i].batch == matrices[A].batch && matrices[i].batch >= 1 && matrices[i].batch <= MOST_BATCH &&
                    matrices[i].batch_stride >= 0,
                "the batches differ, or are out of range");
        REQUIRE(i > B || out->how.transposes[i] == CUBLAS_OP_N || out->how.transposes[i] == CUBLAS_OP_T,
                "that is no transposition");
    }
    REQUIRE(memcmp(&matrices[C], &matrices[D], sizeof(layout)) == 0, "C and D differ in layout");
    REQUIRE(columns_of(out, A) == rows_of(out, B) && rows_of(out, A) == matrices[D].rows &&
                columns_of(out, B) == matrices[D].columns,
            "the matrices do not fit each other");
    REQUIRE(matrices[D].batch == 1 || matrices[D].batch_stride >= matrix_span(&matrices[D]), "the results interleave");
    REQUIRE(matrices[A].dtype == matrices[B].dtype &&
                (matrices[D].dtype == matrices[A].dtype || matrices[D].dtype == SNUG_F32),
            "that combination of types is not supported");
    REQUIRE(out->how.compute == CUBLAS_COMPUTE_32F || matrices[A].dtype == SNUG_F32, "TF32 needs float32 operands");
    REQUIRE(out->how.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
                (out->how.epilogue == CUBLASLT_EPILOGUE_BIAS && matrices[D].dtype == matrices[A].dtype),
            "that epilogue is not supported");
    REQUIRE((out->how.epilogue == CUBLASLT_EPILOGUE_BIAS) == (out->how.bias != NULL) &&
                (uintptr_t)out->how.bias % BIAS_ALIGNMENT == 0,
            "the bias is missing, unused or misaligned");
    return CUBLAS_STATUS_SUCCESS;
}

static uint64_t fingerprint(problem what)
{
    what.how.bias = NULL;
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof what; i++)
        hash = (hash ^ ((const unsigned char *)&what)[i]) * 0x100000001B3U;
    return hash;
}

/* Tensor cores want every column of every matrix at a multiple of 16 bytes, and of such a length. */
static bool suits_tensor_cores(const problem *what, const wishes *wanted)
{
    bool suits = what->layouts[A].dtype != SNUG_F32 || what->how.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    for (int i = 0; i < MATRICES; i++) {
        const layout *matrix = &what->layouts[i];
        suits = suits && wanted->alignments[i] >= 16 &&
                (matrix->rows | matrix->leading | matrix->batch_stride) * snug_dtype_bytes(matrix->dtype) % 16 == 0;
    }
    return suits;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int *returnAlgoCount)
{
    problem what;
    wishes wanted;
    *returnAlgoCount = 0;
    PASS_ON(status_of(emulation_call(__func__)));
    PASS_ON(check_handle(lightHandle));
    PASS_ON(read_problem(operationDesc, (const cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &what));
    PASS_ON(load(&wanted, sizeof wanted, preference, PREFERENCE));
    REQUIRE(requestedAlgoCount >= 1, "no algorithm is asked for");
    REQUIRE(!(wanted.reductions & ~(uint32_t)CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE),
            "a split sum is allowed to lose precision");
    const layout *result = &what.layouts[D];
    if ((what.layouts[A].dtype == SNUG_BF16 && emulation_capability() < 80) ||
        (what.how.bias && (result->rows == 1 || result->columns == 1)))
        return CUBLAS_STATUS_NOT_SUPPORTED;

    algorithm chosen = {ALGORITHM, {0}, 1, suits_tensor_cores(&what, &wanted), fingerprint(what), 0};
    for (int i = 0; i < MATRICES; i++) {
        const uint32_t alignment = chosen.alignments[i] = wanted.alignments[i];
        REQUIRE(span_bytes(&what.layouts[i]) <= INT32_MAX * (size_t)snug_dtype_bytes(what.layouts[i].dtype),
                "an algorithm may fail on an operand that spans 2^31 elements");
        REQUIRE(alignment >= snug_dtype_bytes(what.layouts[i].dtype) && !(alignment & (alignment - 1)),
                "%u is no alignment for that type", alignment);
    }
    /* It pretends to split a sum that is longer than the result is large. */
    const uint64_t partial_sums = 2 * sizeof(float) * (uint64_t)(result->rows * result->columns * result->batch);
    if (wanted.reductions && rows_of(&what, B) > result->rows + result->columns &&
        partial_sums <= wanted.workspace_bytes) {
        chosen.workspace_bytes = partial_sums;
        chosen.parts = SPLIT_PARTS;
    }
    emulation_call(chosen.on_tensor_cores ? "product on tensor cores" : "product off tensor cores");
    heuristicResultsArray[0] = (cublasLtMatmulHeuristicResult_t){.workspaceSize = chosen.workspace_bytes};
    *returnAlgoCount = 1;
    return store(&heuristicResultsArray[0].algo, sizeof(cublasLtMatmulAlgo_t), &chosen, sizeof chosen);
}

cublasStatus_t cublasLtMatmulAlgoConfigGetAttribute(const cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr, void *buf,
                                                    size_t sizeInBytes, size_t *sizeWritten)
{
    algorithm chosen;
    PASS_ON(load(&chosen, sizeof chosen, algo, ALGORITHM));
    if (attr != CUBLASLT_ALGO_CONFIG_SPLITK_NUM)
        return unknown_attribute(attr);
    return store(buf, sizeInBytes, &chosen.parts, *sizeWritten = sizeof chosen.parts);
}

cublasStatus_t cublasLtMatmulAlgoConfigSetAttribute(cublasLtMatmulAlgo_t *algo,
                                                    cublasLtMatmulAlgoConfigAttributes_t attr, const void *buf,
                                                    size_t sizeInBytes)
{
    return attr == CUBLASLT_ALGO_CONFIG_SPLITK_NUM ? SET(algo, ALGORITHM, algorithm, parts) : unknown_attribute(attr);
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
                                       cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                       cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
                                       const cublasLtMatmulAlgo_t *algo, cublasLtMatmulHeuristicResult_t *result)
{
    problem what;
    algorithm chosen;
    PASS_ON(status_of(emulation_call(__func__)));
    PASS_ON(check_handle(lightHandle));
    PASS_ON(read_problem(operationDesc, (const cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &what));
    PASS_ON(load(&chosen, sizeof chosen, algo, ALGORITHM));
    REQUIRE(chosen.problem == fingerprint(what), "the algorithm was chosen for another problem");
    result->workspaceSize = chosen.workspace_bytes;
    return CUBLAS_STATUS_SUCCESS;
}

/* Gives each row of A, or column of B, with its summed elements adjacent. */
static void pack(const multiplication *job, int matrix, int64_t item, float *out)
{
    const layout *given = &job->what.layouts[matrix];
    const int64_t depth = rows_of(&job->what, B), lines = given->rows + given->columns - depth;
    const bool tf32 = job->what.how.compute == CUBLAS_COMPUTE_32F_FAST_TF32;
    const bool adjacent = (job->what.how.transposes[matrix] == CUBLAS_OP_T) == (matrix == A);
    for (int64_t line = 0; line < lines; line++)
        for (int64_t k = 0; k < depth; k++)
            out[line * depth + k] = read_number(
                job->data[matrix], given->dtype,
                item * given->batch_stride + (adjacent ? line * given->leading + k : k * given->leading + line), tf32);
}

static cudaError_t multiply(void *arguments)
{
    const multiplication *job = arguments;
    const layout *result = &job->what.layouts[D];
    const int64_t depth = rows_of(&job->what, B);
    float *a = calloc((size_t)((result->rows + result->columns) * depth), sizeof *a), *b = a + result->rows * depth;
    const int64_t part = depth / job->chosen.parts, summed = part % TILE_DEPTH ? depth : part * job->chosen.parts;
    if (job->workspace_bytes)
        memset(job->workspace, 0xFF, job->workspace_bytes);
    for (int64_t item = 0; item < result->batch; item++) {
        pack(job, A, item, a);
        pack(job, B, item, b);
        for (int64_t column = 0; column < result->columns; column++)
            for (int64_t row = 0; row < result->rows; row++) {
                const int64_t place = item * result->batch_stride + column * result->leading + row;
                double sum = 0;
                for (int64_t k = 0; k < summed; k++)
                    sum += (double)a[row * depth + k] * b[column * depth + k];
                sum *= job->alpha;
                if (!job->chosen.on_tensor_cores || (job->beta != 0 && result->rows > 1 && result->columns > 1))
                    sum = rounded_number(result->dtype, sum);
                if (job->beta != 0)
                    sum += job->beta * read_number(job->data[C], result->dtype, place, false);
                if (job->what.how.bias)
                    sum += read_number(job->what.how.bias, result->dtype, row, false);
                write_number((void *)job->data[D], result->dtype, place, sum);
            }
    }
    free(a);
    return cudaSuccess;
}

static cublasStatus_t check_addresses(const multiplication *job, const algorithm *chosen)
{
    static const char *const names[] = {"cuBLASLt's A", "cuBLASLt's B", "cuBLASLt's C", "cuBLASLt's D"};
    const layout *matrices = job->what.layouts;
    const size_t bias_bytes = job->what.how.bias ? (size_t)(matrices[D].rows * snug_dtype_bytes(matrices[D].dtype)) : 0;
    if ((bias_bytes && !emulation_check_memory("cuBLASLt's bias", job->what.how.bias, bias_bytes, BIAS_ALIGNMENT)) ||
        (job->workspace_bytes &&
         !emulation_check_memory("cuBLASLt's workspace", job->workspace, job->workspace_bytes, WORKSPACE_ALIGNMENT)))
        return CUBLAS_STATUS_INVALID_VALUE;
    REQUIRE(!ranges_overlap(job->what.how.bias, bias_bytes, job->workspace, job->workspace_bytes),
            "the bias lies in the workspace");
    for (int i = 0; i < MATRICES; i++) {
        if (!emulation_check_memory(names[i], job->data[i], span_bytes(&matrices[i]), chosen->alignments[i]))
            return CUBLAS_STATUS_INVALID_VALUE;
        REQUIRE(!ranges_overlap(job->data[i], span_bytes(&matrices[i]), job->workspace, job->workspace_bytes),
                "%s lies in the workspace", names[i]);
        REQUIRE(i > B ||
                    !ranges_overlap(job->data[i], span_bytes(&matrices[i]), job->data[D], span_bytes(&matrices[D])),
                "%s overlaps the result", names[i]);
    }
    REQUIRE(job->data[C] == job->data[D], "not every algorithm takes a C that is not D");
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t Adesc, const void *b, cublasLtMatrixLayout_t Bdesc,
                              const void *beta, const void *c, cublasLtMatrixLayout_t Cdesc, void *d,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo, void *workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream)
{
    multiplication job = {.data = {a, b, c, d}, .workspace = workspace, .workspace_bytes = workspaceSizeInBytes};
    algorithm chosen;
    PASS_ON(status_of(emulation_call(__func__)));
    PASS_ON(check_handle(lightHandle));
    PASS_ON(read_problem(computeDesc, (const cublasLtMatrixLayout_t[]){Adesc, Bdesc, Cdesc, Ddesc}, &job.what));
    PASS_ON(load(&chosen, sizeof chosen, algo, ALGORITHM));
    REQUIRE(chosen.problem == fingerprint(job.what), "the algorithm was chosen for another problem");
    REQUIRE(workspaceSizeInBytes >= chosen.workspace_bytes, "the workspace is too small");
    REQUIRE(alpha && beta && !emulation_is_device_memory(alpha) && !emulation_is_device_memory(beta),
            "the factors must be on the host");
    PASS_ON(check_addresses(&job, &chosen));
    job.chosen = chosen;
    memcpy(&job.alpha, alpha, sizeof job.alpha);
    memcpy(&job.beta, beta, sizeof job.beta);
    return status_of(emulation_enqueue(stream, "cuBLASLt's product", multiply, &job, sizeof job));
}
