/* cuDNN's backend API, for graphs of one convolution with its channels last.
 *
 * Its heuristics put first the engines that must never run. The one good engine among them needs tensor cores and
 * ungrouped, round counts of channels. The fallback declines three spatial axes with dilation. */
#include "convolution.h"
#include "numbers.h"

#if SNUG_HAS_CUDNN

#include <cudnn.h>
#include <stdio.h>
#include <stdlib.h>

enum { HANDLE_BYTES = 2 << 20, WORKSPACE_ALIGNMENT = 256, MOST_VALUES = 5, MOST_ATTRIBUTES = 8 };

struct cudnnContext {
    int gpu;
    cudaStream_t stream;
};

typedef enum engine {
    UNREPEATABLE,
    LOSSY,
    NARROWING,
    FOURIER,
    THROUGH_CUBLAS,
    REFUSING,
    GREEDY,
    TENSOR_CORES,
    GENERAL
} engine;

typedef struct attribute {
    cudnnBackendAttributeName_t name;
    int64_t count;
    union {
        int64_t integers[MOST_VALUES];
        void *pointers[MOST_VALUES];
        int32_t code;
        float real;
    };
} attribute;

/* Like the real ones, a finalized descriptor holds a copy of what it was built from. */
typedef struct record {
    cudnnBackendDescriptorType_t type;
    bool finalized;
    attribute attributes[MOST_ATTRIBUTES];
    convolution job;
    int64_t ids[CONVOLVED_TENSORS], alignments[CONVOLVED_TENSORS];
    int axes;
    engine engine;
    cudnnHandle_t handle;
} record;

#define REQUIRE(condition, ...)                      \
    do {                                             \
        if (!(condition)) {                          \
            emulation_misuse("cuDNN: " __VA_ARGS__); \
            return CUDNN_STATUS_BAD_PARAM;           \
        }                                            \
    } while (0)
#define PASS_ON(call)                        \
    do {                                     \
        const cudnnStatus_t passed = (call); \
        if (passed)                          \
            return passed;                   \
    } while (0)

/* ---- Attributes: each of these is required, and no other is known ---- */

typedef struct rule {
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t most;
} rule;

#define RULE(owner, name, type, most)                                                  \
    {                                                                                  \
        CUDNN_BACKEND_##owner##_DESCRIPTOR, CUDNN_ATTR_##name, CUDNN_TYPE_##type, most \
    }
#define OPERATION_RULE(owner, kind, name, type) \
    RULE(OPERATION_CONVOLUTION_##owner, OPERATION_CONVOLUTION_##kind##_##name, type, 1)
#define OPERATION_RULES(owner, kind, x, w, y)                                                                  \
    OPERATION_RULE(owner, kind, x, BACKEND_DESCRIPTOR), OPERATION_RULE(owner, kind, w, BACKEND_DESCRIPTOR),    \
        OPERATION_RULE(owner, kind, y, BACKEND_DESCRIPTOR),                                                    \
        OPERATION_RULE(owner, kind, CONV_DESC, BACKEND_DESCRIPTOR), OPERATION_RULE(owner, kind, ALPHA, FLOAT), \
        OPERATION_RULE(owner, kind, BETA, FLOAT)

/* A descriptor keeps its attributes in this order. */
static const rule rules[] = {
    RULE(TENSOR, TENSOR_DATA_TYPE, DATA_TYPE, 1),
    RULE(TENSOR, TENSOR_DIMENSIONS, INT64, 5),
    RULE(TENSOR, TENSOR_STRIDES, INT64, 5),
    RULE(TENSOR, TENSOR_UNIQUE_ID, INT64, 1),
    RULE(TENSOR, TENSOR_BYTE_ALIGNMENT, INT64, 1),
    RULE(CONVOLUTION, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1),
    RULE(CONVOLUTION, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1),
    RULE(CONVOLUTION, CONVOLUTION_SPATIAL_DIMS, INT64, 1),
    RULE(CONVOLUTION, CONVOLUTION_PRE_PADDINGS, INT64, 3),
    RULE(CONVOLUTION, CONVOLUTION_POST_PADDINGS, INT64, 3),
    RULE(CONVOLUTION, CONVOLUTION_DILATIONS, INT64, 3),
    RULE(CONVOLUTION, CONVOLUTION_FILTER_STRIDES, INT64, 3),
    OPERATION_RULES(FORWARD, FORWARD, X, W, Y),
    OPERATION_RULES(BACKWARD_DATA, BWD_DATA, DX, W, DY),
    OPERATION_RULES(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
    RULE(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1),
    RULE(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, HANDLE, 1),
    RULE(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1),
    RULE(ENGINEHEUR, ENGINEHEUR_MODE, HEUR_MODE, 1),
    RULE(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1),
    RULE(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, HANDLE, 1),
    RULE(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64, 3),
    RULE(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR, 3),
    RULE(VARIANT_PACK, VARIANT_PACK_WORKSPACE, VOID_PTR, 1),
};

enum { RULES = sizeof rules / sizeof *rules };

static const attribute *get(const record *owner, cudnnBackendAttributeName_t name)
{
    const attribute *found = owner->attributes;
    while (found < owner->attributes + MOST_ATTRIBUTES - 1 && found->name != name)
        found++;
    return found;
}

static cudnnStatus_t status_of(cudaError_t error)
{
    return error == cudaSuccess             ? CUDNN_STATUS_SUCCESS
           : error == cudaErrorNotSupported ? CUDNN_STATUS_NOT_SUPPORTED
                                            : CUDNN_STATUS_EXECUTION_FAILED;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return status == CUDNN_STATUS_NOT_SUPPORTED ? "CUDNN_STATUS_NOT_SUPPORTED"
           : status == CUDNN_STATUS_BAD_PARAM   ? "CUDNN_STATUS_BAD_PARAM"
                                                : "CUDNN_STATUS_EXECUTION_FAILED";
}

void cudnnGetLastErrorString(char *message, size_t max_size)
{
    snprintf(message, max_size, "in the emulation");
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    PASS_ON(status_of(emulation_blocking_call(__func__)));
    *handle = calloc(1, sizeof **handle);
    cudaGetDevice(&(*handle)->gpu);
    emulation_hold_bytes(HANDLE_BYTES);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t check_handle(cudnnHandle_t handle)
{
    int gpu = -1;
    cudaGetDevice(&gpu);
    REQUIRE(handle && (gpu < 0 || handle->gpu == gpu), "there is no handle, or it is another GPU's");
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    emulation_blocking_call(__func__);
    PASS_ON(check_handle(handle));
    emulation_hold_bytes(-HANDLE_BYTES);
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    PASS_ON(status_of(emulation_blocking_call(__func__)));
    PASS_ON(check_handle(handle));
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor)
{
    record *made = *descriptor = calloc(1, sizeof *made);
    made->type = descriptorType;
    attribute *next = made->attributes;
    for (const rule *known = rules; known < rules + RULES; known++)
        if (known->owner == descriptorType)
            next++->name = known->name;
    emulation_call(__func__);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    emulation_call(__func__);
    REQUIRE(descriptor, "there is no descriptor to destroy");
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements)
{
    record *owner = descriptor;
    REQUIRE(owner && !owner->finalized && arrayOfElements, "attribute %d is set too late, or to nothing",
            attributeName);
    const rule *known = rules;
    while (known < rules + RULES && (known->owner != owner->type || known->name != attributeName))
        known++;
    REQUIRE(known < rules + RULES, "descriptor %d has no attribute %d", owner->type, attributeName);
    REQUIRE(known->type == attributeType && elementCount >= 1 && elementCount <= known->most,
            "attribute %d has the wrong type or count", attributeName);
    const bool wide = attributeType == CUDNN_TYPE_INT64 || attributeType == CUDNN_TYPE_VOID_PTR ||
                      attributeType == CUDNN_TYPE_HANDLE || attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    attribute *set = (attribute *)get(owner, attributeName);
    set->count = elementCount;
    memcpy(set->integers, arrayOfElements, (size_t)elementCount * (wide ? sizeof(int64_t) : sizeof(int32_t)));
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Finalizing ---- */

static bool is_ready(const record *part, cudnnBackendDescriptorType_t type)
{
    return part && part->type == type && part->finalized;
}

static cudnnStatus_t read_tensor(record *operation, int tensor, const record *given)
{
    REQUIRE(is_ready(given, CUDNN_BACKEND_TENSOR_DESCRIPTOR), "an operation is given no finalized tensor");
    const attribute *shape = get(given, CUDNN_ATTR_TENSOR_DIMENSIONS), *strides = get(given, CUDNN_ATTR_TENSOR_STRIDES);
    const int32_t type = get(given, CUDNN_ATTR_TENSOR_DATA_TYPE)->code;
    const snug_dtype dtype = type == CUDNN_DATA_FLOAT      ? SNUG_F32
                             : type == CUDNN_DATA_HALF     ? SNUG_F16
                             : type == CUDNN_DATA_BFLOAT16 ? SNUG_BF16
                                                           : 0;
    convolution *job = &operation->job;
    REQUIRE(dtype && (tensor == 0 || dtype == job->dtype), "the tensors' types differ, or are not emulated");
    REQUIRE(shape->count == 2 + operation->axes && strides->count == shape->count, "a tensor has the wrong rank");
    job->dtype = dtype;
    static const int channels_last[] = {1, 4, 3, 2, 0};
    for (int64_t i = 0, dense = 1; i < 5; i++) {
        const int axis = channels_last[i], own = axis < 2 ? axis : axis - (3 - operation->axes);
        const bool present = axis < 2 || own >= 2;
        job->shapes[tensor][axis] = present ? shape->integers[own] : 1;
        job->strides[tensor][axis] = dense;
        REQUIRE(!present || (shape->integers[own] >= 1 && strides->integers[own] == dense),
                "a tensor is empty, or not dense with its channels last");
        dense *= job->shapes[tensor][axis];
    }
    operation->ids[tensor] = get(given, CUDNN_ATTR_TENSOR_UNIQUE_ID)->integers[0];
    operation->alignments[tensor] = get(given, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)->integers[0];
    REQUIRE(operation->alignments[tensor] >= snug_dtype_bytes(dtype), "a tensor has no alignment");
    for (int other = 0; other < tensor; other++)
        REQUIRE(operation->ids[other] != operation->ids[tensor], "two tensors have one id");
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t read_window(record *operation, const record *given)
{
    REQUIRE(is_ready(given, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR), "an operation is given no finalized convolution");
    REQUIRE(get(given, CUDNN_ATTR_CONVOLUTION_COMP_TYPE)->code == CUDNN_DATA_FLOAT &&
                get(given, CUDNN_ATTR_CONVOLUTION_CONV_MODE)->code == CUDNN_CROSS_CORRELATION,
            "only a cross-correlation with float32 sums is emulated");
    const int64_t axes = get(given, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS)->integers[0];
    const attribute *pads = get(given, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    const attribute *end_pads = get(given, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
    const attribute *dilations = get(given, CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const attribute *steps = get(given, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    REQUIRE((axes == 2 || axes == 3) && pads->count == axes && end_pads->count == axes && dilations->count == axes &&
                steps->count == axes,
            "a convolution has two or three spatial axes, and a value for each");
    REQUIRE(memcmp(pads->integers, end_pads->integers, sizeof pads->integers) == 0, "the padding is uneven");
    operation->axes = (int)axes;
    for (int64_t axis = 0, own = axes - 3; axis < 3; axis++, own++) {
        operation->job.pads[axis] = own < 0 ? 0 : pads->integers[own];
        operation->job.dilations[axis] = own < 0 ? 1 : dilations->integers[own];
        operation->job.steps[axis] = own < 0 ? 1 : steps->integers[own];
    }
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t finalize_operation(record *operation, int computed)
{
    enum { WINDOW = CONVOLVED_TENSORS, ALPHA, BETA };
    convolution *job = &operation->job;
    PASS_ON(read_window(operation, operation->attributes[WINDOW].pointers[0]));
    for (int tensor = 0; tensor < CONVOLVED_TENSORS; tensor++)
        PASS_ON(read_tensor(operation, tensor, operation->attributes[tensor].pointers[0]));
    job->computed = computed;
    job->alpha = operation->attributes[ALPHA].real;
    job->beta = operation->attributes[BETA].real;
    const int64_t *x = job->shapes[CONVOLVED_X], *w = job->shapes[CONVOLVED_W], *y = job->shapes[CONVOLVED_Y];
    REQUIRE(x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 && y[1] % (x[1] / w[1]) == 0, "the channels do not fit");
    for (int axis = 0; axis < 3; axis++) {
        const int64_t room = x[2 + axis] + 2 * job->pads[axis] - (w[2 + axis] - 1) * job->dilations[axis] - 1;
        REQUIRE(job->pads[axis] >= 0 && job->dilations[axis] >= 1 && job->steps[axis] >= 1 && room >= 0 &&
                    y[2 + axis] == room / job->steps[axis] + 1,
                "the output's length does not follow from the input's");
    }
    return CUDNN_STATUS_SUCCESS;
}

/* Takes on what `from` describes. */
static void inherit(record *to, const record *from)
{
    record heir = *from;
    heir.type = to->type;
    heir.finalized = to->finalized;
    memcpy(heir.attributes, to->attributes, sizeof heir.attributes);
    *to = heir;
}

static cudnnStatus_t finalize_plan(record *plan)
{
    const record *configuration = get(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)->pointers[0];
    REQUIRE(is_ready(configuration, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR), "a plan is given no finalized configuration");
    inherit(plan, configuration);
    REQUIRE(get(plan, CUDNN_ATTR_EXECUTION_PLAN_HANDLE)->pointers[0] == plan->handle, "a plan has another handle");
    PASS_ON(check_handle(plan->handle));
    PASS_ON(status_of(emulation_blocking_call("cuDNN's plan")));
    convolution *job = &plan->job;
    const int64_t *w = job->shapes[CONVOLVED_W], lanes = job->dtype == SNUG_F32 ? 4 : 8;
    const bool dilated = job->dilations[0] * job->dilations[1] * job->dilations[2] > 1;
    if (plan->engine == REFUSING || (plan->axes == 3 && dilated) ||
        (job->dtype == SNUG_BF16 && emulation_capability() < 80) ||
        (plan->engine == TENSOR_CORES && (w[0] % lanes || w[1] % lanes || w[1] != job->shapes[CONVOLVED_X][1])))
        return CUDNN_STATUS_NOT_SUPPORTED;
    job->tf32 = plan->engine == TENSOR_CORES;
    REQUIRE(plan->engine != THROUGH_CUBLAS, "this engine may drop terms");
    job->workspace_bytes = plan->engine == GREEDY ? (size_t)1 << 40
                           : job->computed == CONVOLVED_Y
                               ? 0
                               : sizeof(float) * (size_t)convolved_elements(job, CONVOLVED_W);
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t finalize(record *made)
{
    const record *first = made->attributes[0].pointers[0];
    switch (made->type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR: return finalize_operation(made, CONVOLVED_Y);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR: return finalize_operation(made, CONVOLVED_X);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR: return finalize_operation(made, CONVOLVED_W);
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
        REQUIRE(first && first->finalized && first->axes && !first->handle, "a graph is given no finalized operation");
        inherit(made, first);
        made->handle = get(made, CUDNN_ATTR_OPERATIONGRAPH_HANDLE)->pointers[0];
        return check_handle(made->handle);
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
        REQUIRE(is_ready(first, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR), "heuristics are given no finalized graph");
        inherit(made, first);
        return CUDNN_STATUS_SUCCESS;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR: return finalize_plan(made);
    default:
        REQUIRE(made->attributes[0].count, "descriptor %d is not emulated", made->type);
        return CUDNN_STATUS_SUCCESS;
    }
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
    record *made = descriptor;
    REQUIRE(made && !made->finalized, "there is nothing to finalize");
    for (const rule *known = rules; known < rules + RULES; known++)
        REQUIRE(known->owner != made->type || get(made, known->name)->count, "attribute %d is not set", known->name);
    PASS_ON(finalize(made));
    made->finalized = true;
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Asking ---- */

/* Fills a descriptor that the caller has only created. */
static cudnnStatus_t hand_over(record *to, cudnnBackendDescriptorType_t type, const record *from, engine which)
{
    REQUIRE(to && to->type == type && !to->finalized, "the result needs a new descriptor of type %d", type);
    inherit(to, from);
    to->engine = which;
    to->finalized = true;
    return CUDNN_STATUS_SUCCESS;
}

static cudnnStatus_t list_engines(const record *heuristics, int64_t room, int64_t *out_count, void **out_results)
{
    const bool fallback = get(heuristics, CUDNN_ATTR_ENGINEHEUR_MODE)->code == CUDNN_HEUR_MODE_FALLBACK;
    const int64_t first = fallback ? GENERAL : 0, count = fallback ? 1 : GENERAL;
    /* The real heuristics also count more than they then give. */
    *out_count = !out_results ? count + 1 : room < count ? room : count;
    for (int64_t i = 0; out_results && i < *out_count; i++)
        PASS_ON(hand_over(out_results[i], CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, heuristics, (engine)(first + i)));
    return CUDNN_STATUS_SUCCESS;
}

static int64_t list_notes(engine which, cudnnBackendNumericalNote_t *out_notes)
{
    static const cudnnBackendNumericalNote_t notes[] = {[UNREPEATABLE] = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
                                                        [LOSSY] = CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
                                                        [NARROWING] = CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                                                        [FOURIER] = CUDNN_NUMERICAL_NOTE_FFT};
    out_notes[0] = CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
    out_notes[1] = which <= FOURIER ? notes[which] : CUDNN_NUMERICAL_NOTE_TENSOR_CORE;
    return which <= FOURIER || which == TENSOR_CORES ? 2 : 1;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t requestedElementCount,
                                       int64_t *elementCount, void *arrayOfElements)
{
#define IS(owner, name, type)                                                                          \
    (is_ready(descriptor, CUDNN_BACKEND_##owner##_DESCRIPTOR) && attributeName == CUDNN_ATTR_##name && \
     attributeType == CUDNN_TYPE_##type)
    const record *owner = descriptor;
    REQUIRE(elementCount && (arrayOfElements != NULL) == (requestedElementCount > 0), "there is no room for a result");
    if (IS(ENGINEHEUR, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR))
        return list_engines(owner, requestedElementCount, elementCount, arrayOfElements);
    REQUIRE(arrayOfElements, "only the heuristics' results can be counted");
    *elementCount = 1;
    if (IS(ENGINECFG, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR))
        return hand_over(*(void **)arrayOfElements, CUDNN_BACKEND_ENGINE_DESCRIPTOR, owner, owner->engine);
    if (IS(ENGINE, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE) && requestedElementCount >= 2) {
        *elementCount = list_notes(owner->engine, arrayOfElements);
        return CUDNN_STATUS_SUCCESS;
    }
    if (IS(ENGINE, ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE)) {
        *(int *)arrayOfElements = owner->engine == THROUGH_CUBLAS ? 4 : CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
        return CUDNN_STATUS_SUCCESS;
    }
    REQUIRE(IS(EXECUTION_PLAN, EXECUTION_PLAN_WORKSPACE_SIZE, INT64), "attribute %d cannot be read so", attributeName);
    *(int64_t *)arrayOfElements = (int64_t)owner->job.workspace_bytes;
    return CUDNN_STATUS_SUCCESS;
}

/* ---- Running ---- */

static size_t bytes_of(const convolution *job, int tensor)
{
    return (size_t)(convolved_elements(job, tensor) * snug_dtype_bytes(job->dtype));
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    const record *plan = executionPlan, *pack = variantPack;
    PASS_ON(status_of(emulation_call(__func__)));
    PASS_ON(check_handle(handle));
    REQUIRE(is_ready(plan, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) &&
                is_ready(pack, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR) && plan->handle == handle,
            "a run needs a finalized plan of this handle, and finalized addresses");
    REQUIRE(plan->engine >= TENSOR_CORES, "engine %d is not repeatable, exact or small enough", plan->engine);
    const attribute *ids = get(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const attribute *addresses = get(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    convolution job = plan->job;
    job.workspace = get(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE)->pointers[0];
    for (int tensor = 0; tensor < CONVOLVED_TENSORS; tensor++)
        for (int64_t i = 0; i < ids->count && i < addresses->count; i++)
            job.data[tensor] = ids->integers[i] == plan->ids[tensor] ? addresses->pointers[i] : job.data[tensor];
    if (job.workspace_bytes &&
        !emulation_check_memory("cuDNN's workspace", job.workspace, job.workspace_bytes, WORKSPACE_ALIGNMENT))
        return CUDNN_STATUS_BAD_PARAM;
    for (int tensor = 0; tensor < CONVOLVED_TENSORS; tensor++) {
        const size_t bytes = bytes_of(&job, tensor);
        if (!emulation_check_memory("a tensor of cuDNN", job.data[tensor], bytes, (size_t)plan->alignments[tensor]))
            return CUDNN_STATUS_BAD_PARAM;
        REQUIRE(!ranges_overlap(job.data[tensor], bytes, job.workspace, job.workspace_bytes) &&
                    (tensor == job.computed ||
                     !ranges_overlap(job.data[tensor], bytes, job.data[job.computed], bytes_of(&job, job.computed))),
                "a tensor overlaps the result or the workspace");
    }
    const char *name = plan->engine == TENSOR_CORES ? "convolution on tensor cores" : "convolution off tensor cores";
    /* The real one gives each group a stream of its own. */
    const int64_t groups = job.shapes[CONVOLVED_X][1] / job.shapes[CONVOLVED_W][1];
    return status_of(groups > 1 ? emulation_enqueue_aside(handle->stream, groups > 2 ? 4 : 2, name, emulate_convolution,
                                                          &job, sizeof job)
                                : emulation_enqueue(handle->stream, name, emulate_convolution, &job, sizeof job));
}

#endif
