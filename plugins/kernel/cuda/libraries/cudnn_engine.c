#include "cudnn_engine.h"

#if SNUG_HAS_CUDNN

#include <cudnn.h>

enum {
    MOST_CANDIDATES = 64,
    LEAST_WORKSPACE = 1 << 20,
    /* Asking cuDNN takes milliseconds and every plan asks again, so this many answers outlive their plans. */
    KEPT_ENGINES = 1024
};

/* In the order in which they are built. The first are the tensors, as conv_tensor counts them. */
enum { WINDOW = CONV_TENSORS, OPERATION, GRAPH, HEURISTICS, CONFIGURATION, PLAN, PARTS };

struct cudnn_engine {
    conv_shape shape;
    cudnnBackendDescriptor_t parts[PARTS]; /* without a plan, cuDNN has declined */
    int64_t workspace_bytes, users;
    cudnn_engine *older;
};

typedef struct cudnn_state {
    cudnnHandle_t handle; /* NULL if cuDNN could not start */
    cudaStream_t stream;
    cudnn_engine *newest;
} cudnn_state;

/* ---- Descriptors ---- */

typedef struct setting {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values;
} setting;

#define SETTINGS(...) ((const setting[]){__VA_ARGS__, {.values = NULL}})
#define PART(name, descriptor)                                \
    {                                                         \
        name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &(descriptor) \
    }
#define PASS_ON(call)                        \
    do {                                     \
        const cudnnStatus_t passed = (call); \
        if (passed != CUDNN_STATUS_SUCCESS)  \
            return passed;                   \
    } while (0)

static void discard(cudnnBackendDescriptor_t *descriptor)
{
    if (*descriptor)
        cudnnBackendDestroyDescriptor(*descriptor);
    *descriptor = NULL;
}

/* Leaves no descriptor if it fails. */
static cudnnStatus_t build(cudnnBackendDescriptorType_t type, const setting *settings, cudnnBackendDescriptor_t *out)
{
    cudnnBackendDescriptor_t built = NULL;
    PASS_ON(cudnnBackendCreateDescriptor(type, &built));
    cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
    for (const setting *next = settings; next->values && !status; next++)
        status = cudnnBackendSetAttribute(built, next->name, next->type, next->count, next->values);
    if (status || (status = cudnnBackendFinalize(built)))
        discard(&built);
    *out = built;
    return status;
}

/* cuDNN wants two spatial axes at least. */
static int32_t axes_of(const conv_shape *shape)
{
    return shape->axes < 2 ? 2 : shape->axes;
}

static int64_t id_of(conv_tensor tensor)
{
    return tensor + 1;
}

static cudnnStatus_t build_tensor(const conv_shape *shape, conv_tensor tensor, cudnnBackendDescriptor_t *out)
{
    snug_tensor view = conv_view(shape, tensor, NULL);
    const int32_t rank = 2 + axes_of(shape);
    for (int32_t axis = 2; axis < rank; axis++) {
        view.type.shape[axis] = view.type.shape[axis + view.type.rank - rank];
        view.strides[axis] = view.strides[axis + view.type.rank - rank];
    }
    const cudnnDataType_t type = shape->dtype == SNUG_F32   ? CUDNN_DATA_FLOAT
                                 : shape->dtype == SNUG_F16 ? CUDNN_DATA_HALF
                                                            : CUDNN_DATA_BFLOAT16;
    const int64_t id = id_of(tensor), alignment = TENSOR_ALIGNMENT;
    return build(CUDNN_BACKEND_TENSOR_DESCRIPTOR,
                 SETTINGS({CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &type},
                          {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, rank, view.type.shape},
                          {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, rank, view.strides},
                          {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1, &id},
                          {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, 1, &alignment}),
                 out);
}

/* The count of groups follows from the tensors' channels. */
static cudnnStatus_t build_window(const conv_shape *shape, cudnnBackendDescriptor_t *out)
{
    const int64_t axes = axes_of(shape), first = SPATIAL_AXES - axes;
    const cudnnDataType_t sums = CUDNN_DATA_FLOAT;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    return build(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
                 SETTINGS({CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, 1, &sums},
                          {CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode},
                          {CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, 1, &axes},
                          {CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, axes, shape->start_pads + first},
                          {CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, axes, shape->start_pads + first},
                          {CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, axes, shape->dilations + first},
                          {CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, axes, shape->strides + first}),
                 out);
}

#define OPERATION_NAMES(type, kind, x_, w_, y_)                                                                   \
    {                                                                                                             \
        CUDNN_BACKEND_OPERATION_CONVOLUTION_##type##_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##x_,  \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##w_, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_##y_,       \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_ALPHA, \
            CUDNN_ATTR_OPERATION_CONVOLUTION_##kind##_BETA                                                        \
    }

static const struct operation_names {
    cudnnBackendDescriptorType_t type;
    cudnnBackendAttributeName_t input, weight, output, window, alpha, beta;
} operations[CONV_TENSORS] = {[CONV_INPUT] = OPERATION_NAMES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
                              [CONV_WEIGHT] = OPERATION_NAMES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
                              [CONV_OUTPUT] = OPERATION_NAMES(FORWARD, FORWARD, X, W, Y)};

static cudnnStatus_t build_graph(cudnnHandle_t handle, cudnn_engine *engine)
{
    const conv_shape *shape = &engine->shape;
    const struct operation_names *names = &operations[shape->computed];
    const float alpha = 1, beta = shape->accumulates ? 1 : 0;
    cudnnBackendDescriptor_t *parts = engine->parts;
    for (conv_tensor tensor = 0; tensor < CONV_TENSORS; tensor++)
        PASS_ON(build_tensor(shape, tensor, &parts[tensor]));
    PASS_ON(build_window(shape, &parts[WINDOW]));
    PASS_ON(build(names->type,
                  SETTINGS(PART(names->input, parts[CONV_INPUT]), PART(names->weight, parts[CONV_WEIGHT]),
                           PART(names->output, parts[CONV_OUTPUT]), PART(names->window, parts[WINDOW]),
                           {names->alpha, CUDNN_TYPE_FLOAT, 1, &alpha}, {names->beta, CUDNN_TYPE_FLOAT, 1, &beta}),
                  &parts[OPERATION]));
    return build(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                 SETTINGS(PART(CUDNN_ATTR_OPERATIONGRAPH_OPS, parts[OPERATION]),
                          {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle}),
                 &parts[GRAPH]);
}

/* ---- Choosing an engine ---- */

/* Fourier transforms and Winograd's larger tiles lose bits, and spread one NaN over other results. */
static bool is_forbidden(cudnnBackendNumericalNote_t note, bool tensor_cores)
{
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE: return !tensor_cores;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13: return true;
    default: return false;
    }
}

/* Its split-K may drop terms, as gemm.c says. Older headers have no name for the note. */
static bool calls_cublas(cudnnBackendDescriptor_t engine)
{
    enum { CUBLASLT_DEPENDENCY = 4, MOST_NOTES = 16 };
    cudnnBackendBehaviorNote_t notes[MOST_NOTES];
    int64_t count = 0;
    bool calls = cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, MOST_NOTES,
                                          &count, notes);
    for (int64_t i = 0; !calls && i < count && i < MOST_NOTES; i++)
        calls = (int)notes[i] == CUBLASLT_DEPENDENCY;
    return calls;
}

static bool has_good_numbers(cudnnBackendDescriptor_t configuration, bool tensor_cores)
{
    cudnnBackendDescriptor_t engine = NULL;
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = 0;
    bool good = !cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine) &&
                !cudnnBackendGetAttribute(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                          &count, &engine) &&
                !cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                                          CUDNN_NUMERICAL_NOTE_TYPE_COUNT, &count, notes);
    for (int64_t i = 0; good && i < count && i < CUDNN_NUMERICAL_NOTE_TYPE_COUNT; i++)
        good = !is_forbidden(notes[i], tensor_cores);
    good = good && !calls_cublas(engine);
    discard(&engine);
    return good;
}

/* It depends on the shape alone, so that no budget changes the engine. Engines that split a weight's gradient keep
 * many float32 copies of it. */
static int64_t workspace_limit(const conv_shape *shape)
{
    int64_t bytes = LEAST_WORKSPACE;
    for (conv_tensor tensor = 0; tensor < CONV_TENSORS; tensor++) {
        const snug_tensor view = conv_view(shape, tensor, NULL);
        bytes += 4 * snug_type_bytes(&view.type);
    }
    return bytes;
}

/* An engine may still refuse when its plan is built. */
static bool try_plan(cudnnHandle_t handle, cudnn_engine *engine, cudnnBackendDescriptor_t configuration)
{
    int64_t count = 0;
    if (build(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
              SETTINGS({CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, 1, &handle},
                       PART(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)),
              &engine->parts[PLAN]) ||
        cudnnBackendGetAttribute(engine->parts[PLAN], CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                                 &count, &engine->workspace_bytes) ||
        engine->workspace_bytes > workspace_limit(&engine->shape))
        discard(&engine->parts[PLAN]);
    return engine->parts[PLAN];
}

/* Whatever it returns, the candidates that are not NULL are the caller's to discard. */
static cudnnStatus_t list_candidates(cudnn_engine *engine, cudnnBackendHeurMode_t mode,
                                     cudnnBackendDescriptor_t candidates[MOST_CANDIDATES], int64_t *out_count)
{
    cudnnBackendDescriptor_t *heuristics = &engine->parts[HEURISTICS];
    discard(heuristics);
    PASS_ON(build(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                  SETTINGS(PART(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, engine->parts[GRAPH]),
                           {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, 1, &mode}),
                  heuristics));
    int64_t count = 0;
    PASS_ON(cudnnBackendGetAttribute(*heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0,
                                     &count, NULL));
    const int64_t wanted = snug_min(count, MOST_CANDIDATES);
    for (int64_t i = 0; i < wanted; i++)
        PASS_ON(cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &candidates[i]));
    if (wanted)
        PASS_ON(cudnnBackendGetAttribute(*heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                         wanted, &count, candidates));
    *out_count = snug_min(count, wanted);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t search(const cuda_libraries *libraries, cudnn_engine *engine, cudnnBackendHeurMode_t mode)
{
    const bool tensor_cores = engine->shape.dtype != SNUG_F32 || libraries->tf32;
    cudnnBackendDescriptor_t candidates[MOST_CANDIDATES] = {0};
    int64_t count = 0;
    const cudnnStatus_t status = list_candidates(engine, mode, candidates, &count);
    for (int64_t i = 0; i < MOST_CANDIDATES; i++) {
        if (i < count && !engine->parts[PLAN] && has_good_numbers(candidates[i], tensor_cores) &&
            try_plan(libraries->cudnn->handle, engine, candidates[i]))
            engine->parts[CONFIGURATION] = candidates[i];
        else
            discard(&candidates[i]);
    }
    return status;
}

static void find_engine(snug_host *host, cudnn_engine *engine)
{
    const cuda_libraries *libraries = libraries_of(host);
    cudnnStatus_t status = build_graph(libraries->cudnn->handle, engine);
    if (!status)
        status = search(libraries, engine, CUDNN_HEUR_MODE_A);
    if (engine->parts[GRAPH] && !engine->parts[PLAN])
        status = search(libraries, engine, CUDNN_HEUR_MODE_FALLBACK);
    if (!engine->parts[PLAN])
        host->log(host, SNUG_LOG_NOTE, "cuDNN declines a convolution, which runs as matrix products instead: %s",
                  status ? cudnnGetErrorString(status) : "no engine is repeatable, exact and small enough");
}

/* ---- The engines of one instance ---- */

static void destroy_engine(snug_host *host, cudnn_engine **link)
{
    cudnn_engine *gone = *link;
    *link = gone->older;
    for (int part = PARTS - 1; part >= 0; part--)
        discard(&gone->parts[part]);
    host->release(host, gone);
}

static snug_status start(snug_host *host)
{
    cudnn_state *state = libraries_of(host)->cudnn = host->allocate(host, sizeof *state);
    if (!state)
        return SNUG_OUT_OF_MEMORY;
    const cudnnStatus_t status = cudnnCreate(&state->handle);
    if (status) {
        state->handle = NULL;
        host->log(host, SNUG_LOG_WARNING, "cuDNN could not start, so convolutions run as matrix products: %s",
                  cudnnGetErrorString(status));
    }
    return SNUG_OK;
}

/* Forgets the oldest engines that no plan uses on its way. */
static cudnn_engine *look_up(snug_host *host, const conv_shape *shape)
{
    int64_t passed = 0;
    for (cudnn_engine **link = &libraries_of(host)->cudnn->newest; *link;) {
        if (memcmp(&(*link)->shape, shape, sizeof *shape) == 0)
            return *link;
        if (++passed > KEPT_ENGINES && (*link)->users == 0)
            destroy_engine(host, link);
        else
            link = &(*link)->older;
    }
    return NULL;
}

snug_status cudnn_engine_acquire(snug_host *host, const conv_shape *shape, cudnn_engine **out_engine)
{
    *out_engine = NULL;
    if (!libraries_of(host)->cudnn)
        TRY(start(host));
    cudnn_state *state = libraries_of(host)->cudnn;
    if (!state->handle)
        return SNUG_OK;
    cudnn_engine *engine = look_up(host, shape);
    if (!engine) {
        if (!(engine = host->allocate(host, sizeof *engine)))
            return SNUG_OUT_OF_MEMORY;
        *engine = (cudnn_engine){.shape = *shape, .older = state->newest};
        state->newest = engine;
        find_engine(host, engine);
    }
    if (engine->parts[PLAN]) {
        engine->users++;
        *out_engine = engine;
    }
    return SNUG_OK;
}

void cudnn_engine_release(cudnn_engine *engine)
{
    engine->users--;
}

int64_t cudnn_engine_workspace_bytes(const cudnn_engine *engine)
{
    return engine->workspace_bytes;
}

static cudnnStatus_t execute(cudnn_state *state, cudaStream_t stream, const cudnn_engine *engine,
                             void *const data[CONV_TENSORS], void *workspace)
{
    /* Setting a stream may create others, so it is done once: on the first run, which is never captured. */
    if (stream != state->stream)
        PASS_ON(cudnnSetStream(state->handle, stream));
    state->stream = stream;
    const int64_t ids[] = {id_of(CONV_INPUT), id_of(CONV_WEIGHT), id_of(CONV_OUTPUT)};
    cudnnBackendDescriptor_t addresses = NULL;
    PASS_ON(build(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
                  SETTINGS({CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, CONV_TENSORS, data},
                           {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, CONV_TENSORS, ids},
                           {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, 1, &workspace}),
                  &addresses));
    const cudnnStatus_t status = cudnnBackendExecute(state->handle, engine->parts[PLAN], addresses);
    discard(&addresses);
    return status;
}

snug_status cudnn_engine_run(snug_host *host, const snug_launch *launch, const cudnn_engine *engine,
                             void *const data[CONV_TENSORS], void *workspace)
{
    const cudnnStatus_t status = execute(libraries_of(host)->cudnn, cuda_stream(launch), engine, data,
                                         engine->workspace_bytes ? workspace : NULL);
    if (status == CUDNN_STATUS_SUCCESS)
        return SNUG_OK;
    char detail[400] = "";
    cudnnGetLastErrorString(detail, sizeof detail);
    return host->fail(host, SNUG_FAILED, "cuDNN failed with %s (%s); set device.cudnn to false to do without it",
                      cudnnGetErrorString(status), detail);
}

void cudnn_close(snug_host *host)
{
    cudnn_state *state = libraries_of(host)->cudnn;
    while (state && state->newest)
        destroy_engine(host, &state->newest);
    if (state && state->handle)
        cudnnDestroy(state->handle);
}

#endif
