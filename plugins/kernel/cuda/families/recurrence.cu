/* `recurrence` and its gradient, in float32 whatever the tensors are. A small layer is one launch, in which a block
 * takes one sample through every substep. A larger one has two launches a substep: a product through cuBLASLt, and the
 * cells. */
#include "device/functions.cuh"
#include "device/launch.cuh"

#define SUBSTEP_INLINE __host__ DEVICE
#define NONLINEARITY_INLINE DEVICE
#define CELL_INLINE DEVICE

extern "C" {
#include "kernel/shared/substeps.h"
#include "libraries/product.h"
}
#include "kernel/shared/nonlinearities.h"

/* A block reads the whole weight in each substep, which up to this many elements is quicker than two launches. */
constexpr int64_t SMALL_WEIGHT = 1 << 16;
/* Nominal: a substep within a launch. */
constexpr double SUBSTEP_SECONDS = 2e-6;

namespace
{

using number = float;

struct activation {
    number value, slope;
};

struct substep_job {
    recurrence_job layer;
    const float *weight; /* each product's right operand lies by rows in it */
    int64_t index;       /* of the substep, if the launch has only one */
};

struct cell_place {
    const recurrence_job *layer;
    const recurrent_cell *cell;
    cell_kind kind;
    bool running;
    substep now;
    int64_t sample, unit;
};

struct recurrence_plan {
    substep_job job;
    bool small;
    int64_t weight, between, results, library; /* in the workspace */
    product products[2];                       /* of a step's substeps, in a larger layer */
};

DEVICE elements elements_in(const cell_place *at, cell_row row)
{
    return {at->layer->arrays[row].data, row < ROW_SAVED ? at->layer->dtype : SNUG_F32};
}

DEVICE int64_t offset_in(const cell_place *at, cell_row row, int gate)
{
    const cell_array &array = at->layer->arrays[row];
    return at->sample * array.sample_stride + (row == ROW_FED ? at->now.parity : at->now.step) * array.step_stride +
           gate * at->layer->width + at->unit;
}

DEVICE bool has(const cell_place *at, cell_row row)
{
    return at->layer->arrays[row].data != nullptr;
}

DEVICE number get(const cell_place *at, cell_row row, int gate)
{
    return load_float(elements_in(at, row), offset_in(at, row, gate));
}

DEVICE void put(const cell_place *at, cell_row row, int gate, number value)
{
    store_float(elements_in(at, row), offset_in(at, row, gate), value);
}

__device__ __attribute__((noinline)) activation rare_nonlinearity(nonlinearity f, number x)
{
    const nonlinearity_point point = unclipped_nonlinearity_at(f.kind, f.alpha, f.beta, x);
    return {(float)point.value, (float)point.slope};
}

DEVICE activation unclipped_nonlinearity(const nonlinearity &f, number x)
{
    if (f.kind == NONLINEARITY_SIGMOID) {
        const float y = sigmoid(x);
        return {y, y * (1 - y)};
    }
    if (f.kind == NONLINEARITY_TANH) {
        const float y = tanhf(x);
        return {y, 1 - y * y};
    }
    return f.kind == NONLINEARITY_RELU ? activation{relu(x), x > 0 ? 1.0F : 0.0F} : rare_nonlinearity(f, x);
}

DEVICE activation activated(const cell_place *at, int role, number x)
{
    const nonlinearity &f = at->cell->nonlinearities[role];
    const bool clipped = f.clip > 0 && fabsf(x) > f.clip;
    const activation result = unclipped_nonlinearity(f, clipped ? copysignf(f.clip, x) : x);
    return {result.value, clipped ? 0 : result.slope};
}

#include "kernel/shared/cells.h"

DEVICE void work_on_unit(const recurrence_job &layer, const substep &now, int64_t sample, int64_t unit)
{
    const auto *mask = static_cast<const uint8_t *>(layer.mask.data);
    const bool running = !mask || mask[sample * layer.mask.sample_stride + now.step * layer.mask.step_stride];
    const cell_place at = {&layer, &layer.cell, layer.cell.kind, running, now, sample, unit};
    work_on_cell(&at, now.kind, layer.backward);
}

/* The weight's copy is transposed for the forward pass. */
__host__ DEVICE int64_t weight_pitch(const recurrence_job &layer)
{
    return layer.backward ? layer.width : layer.cell.gates * layer.width;
}

__host__ DEVICE const float *right_operand(const substep_job &job, const substep_product &shape)
{
    return job.weight + shape.first_row * (job.layer.backward ? job.layer.width : 1);
}

__host__ DEVICE float *left_operand(const recurrence_job &layer, const substep &now)
{
    return static_cast<float *>(layer.arrays[ROW_FED].data) + (1 - now.parity) * layer.arrays[ROW_FED].step_stride;
}

DEVICE void multiply_sample(const substep_job &job, const substep &now, int64_t sample)
{
    const recurrence_job &layer = job.layer;
    const substep_product shape = product_of_substep(&layer, now.kind == SUBSTEP_SECOND);
    const float *left = left_operand(layer, now) + sample * layer.arrays[ROW_FED].sample_stride;
    const float *right = right_operand(job, shape);
    const cell_array &results = layer.arrays[ROW_PRODUCT];
    const int pitch = (int)weight_pitch(layer);
    ROLLED (int column = (int)threadIdx.x; column < shape.gates * layer.width; column += (int)blockDim.x) {
        float sum = 0;
        for (int k = 0; k < shape.depth; k++)
            sum = fmaf(left[k], right[k * pitch + column], sum);
        static_cast<float *>(results.data)[sample * results.sample_stride + column] = sum;
    }
}

KERNEL(THREADS, 1) take_all_substeps(JOB substep_job job)
{
    ROLLED (int64_t index = 0; index < count_substeps(&job.layer); index++) {
        const substep now = substep_at(&job.layer, index);
        if (now.kind != SUBSTEP_OPEN)
            multiply_sample(job, now, blockIdx.x);
        __syncthreads();
        ROLLED (int unit = (int)threadIdx.x; unit < job.layer.width; unit += (int)blockDim.x)
            work_on_unit(job.layer, now, blockIdx.x, unit);
        __syncthreads();
    }
}

KERNEL(THREADS, 1) take_one_substep(JOB substep_job job)
{
    const int64_t place = global_thread_id(), width = job.layer.width;
    if (place < job.layer.samples * width)
        work_on_unit(job.layer, substep_at(&job.layer, job.index), place / width, place % width);
}

int64_t fed_pitch(const recurrence_job &layer)
{
    return round_up(product_of_substep(&layer, false).depth, TENSOR_ALIGNMENT / sizeof(float));
}

int64_t result_pitch(const recurrence_job &layer)
{
    return round_up(product_of_substep(&layer, false).gates * layer.width, TENSOR_ALIGNMENT / sizeof(float));
}

snug_status run_recurrence(snug_host *host, const snug_launch *launch)
{
    const auto &plan = plan_of<recurrence_plan>(launch);
    substep_job job = plan.job;
    recurrence_job &layer = job.layer;
    bind_substeps(&layer, launch, workspace_at<float>(launch, plan.between), fed_pitch(layer));
    layer.arrays[ROW_PRODUCT] = {workspace_at<float>(launch, plan.results), result_pitch(layer), 0};

    const snug_tensor &given = launch->inputs[RECUR_WEIGHT];
    snug_tensor weight = {given.type, {1, 1}, workspace_at<float>(launch, plan.weight)};
    weight.type.dtype = SNUG_F32;
    weight.strides[!layer.backward] = weight_pitch(layer);
    job.weight = static_cast<const float *>(weight.data);
    TRY(cuda_copy(host, launch, &weight, &given));

    if (plan.small) {
        const int threads = (int)min_of<int64_t>(round_up(result_pitch(layer), WARP), THREADS);
        return launch_kernel(host, launch, take_all_substeps, {layer.samples, threads, 0}, job);
    }
    for (job.index = 0; job.index < count_substeps(&layer); job.index++) {
        const substep now = substep_at(&layer, job.index);
        const bool second = now.kind == SUBSTEP_SECOND;
        void *const operands[OPERANDS] = {left_operand(layer, now),
                                          const_cast<float *>(right_operand(job, product_of_substep(&layer, second))),
                                          layer.arrays[ROW_PRODUCT].data};
        if (now.kind != SUBSTEP_OPEN)
            TRY(product_run(host, launch, &plan.products[second], operands, nullptr,
                            workspace_at<char>(launch, plan.library)));
        TRY(launch_kernel(host, launch, take_one_substep, threads_for(layer.samples * layer.width), job));
    }
    return SNUG_OK;
}

snug_status plan_product(snug_host *host, const recurrence_job &layer, bool second, product *work)
{
    const substep_product size = product_of_substep(&layer, second);
    gemm_shape &shape = work->shape;
    shape.dtype = shape.result_dtype = SNUG_F32;
    shape.size[ROWS] = layer.samples;
    shape.size[COLUMNS] = size.gates * layer.width;
    shape.size[DEPTH] = size.depth;
    shape.size[BATCH] = 1;
    shape.strides[LEFT][DEPTH] = shape.strides[RIGHT][COLUMNS] = shape.strides[RESULT][COLUMNS] = 1;
    shape.strides[LEFT][ROWS] = fed_pitch(layer);
    shape.strides[RIGHT][DEPTH] = weight_pitch(layer);
    shape.strides[RESULT][ROWS] = result_pitch(layer);
    product_allow_step(work, RIGHT, size.first_row * (layer.backward ? layer.width : 1));
    return product_plan(host, work);
}

snug_status plan_recurrence(const cuda_offer *node)
{
    auto *plan = new_plan<recurrence_plan>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    snug_choice *choice = node->choice;
    const recurrence_job &layer = plan->job.layer = plan_substeps(node->offer, choice);
    const double flops = choice->flops;
    const int64_t weights = snug_type_elements(&node->offer->given[RECUR_WEIGHT].type), bytes = sizeof(float);
    plan->small = weights <= SMALL_WEIGHT;
    plan->weight = reserve_workspace(node, weights * bytes);
    plan->between = reserve_workspace(node, floats_between_substeps(&layer, fed_pitch(layer)) * bytes);
    plan->results = reserve_workspace(node, layer.samples * result_pitch(layer) * bytes);
    for (int k = 0; !plan->small && k < substeps_in_step(&layer); k++)
        TRY(plan_product(node->host, layer, k, &plan->products[k]));
    plan->library =
        reserve_workspace(node, max_of(plan->products[0].workspace_bytes, plan->products[1].workspace_bytes));

    TRY(accept_node(node, plan->small ? "substeps in a block" : "substeps through cuBLASLt", run_recurrence, 2));
    choice->flops = flops;
    choice->seconds +=
        flops / node->gpu->flops + (double)count_substeps(&layer) * SUBSTEP_SECONDS * (plan->small ? 1 : 3);
    return SNUG_OK;
}

} // namespace

const cuda_kernel recurrence_kernels[] = {
    {"standard", "recurrence", plan_recurrence, 0},
    {"standard", "recurrence_grad", plan_recurrence, 0},
    {},
};
