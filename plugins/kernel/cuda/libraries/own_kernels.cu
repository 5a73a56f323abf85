#include "own_kernels.h"

#include "device/elements.cuh"
#include "device/indexes.cuh"

namespace
{

struct plain_job {
    gemm_shape shape;
    elements operands[OPERANDS];
    const float *bias;
    bool accumulates;
    divisor rows, columns;
    int64_t count;
};

KERNEL(THREADS) plain_product(JOB plain_job job)
{
    int64_t number = global_thread_id();
    if (number >= job.count)
        return;
    const int64_t column = take_remainder(number, job.columns), row = take_remainder(number, job.rows);
    int64_t at[OPERANDS];
    UNROLLED (int operand = 0; operand < OPERANDS; operand++) {
        const int64_t *strides = job.shape.strides[operand];
        at[operand] = number * strides[BATCH] + row * strides[ROWS] + column * strides[COLUMNS];
    }
    const elements left = job.operands[LEFT], right = job.operands[RIGHT], result = job.operands[RESULT];
    const int64_t left_step = job.shape.strides[LEFT][DEPTH], right_step = job.shape.strides[RIGHT][DEPTH];
    if (is_float(result.dtype)) {
        float sum = 0;
        ROLLED (int64_t k = 0; k < job.shape.size[DEPTH]; k++)
            sum += load_float(left, at[LEFT] + k * left_step) * load_float(right, at[RIGHT] + k * right_step);
        sum += job.bias ? job.bias[column] : job.accumulates ? load_float(result, at[RESULT]) : 0;
        store_float(result, at[RESULT], sum);
    } else {
        uint64_t sum = 0;
        ROLLED (int64_t k = 0; k < job.shape.size[DEPTH]; k++)
            sum += (uint64_t)load_integer(left, at[LEFT] + k * left_step) *
                   (uint64_t)load_integer(right, at[RIGHT] + k * right_step);
        store_integer(result, at[RESULT], (int64_t)sum);
    }
}

struct patch_job {
    const char *source;
    char *patches;
    int element_bytes;
    bool backwards;
    int64_t first, count;
    divisor channels, taps, groups;
    struct {
        divisor places, taps, stride;
        int64_t dilation, pad, source_length;
    } axes[SPATIAL_AXES];
};

KERNEL(THREADS) gather(JOB patch_job job)
{
    const int64_t number = global_thread_id();
    if (number >= job.count)
        return;
    int64_t place = number;
    const int64_t inner = take_remainder(place, job.backwards ? job.taps : job.channels);
    const int64_t outer = take_remainder(place, job.backwards ? job.channels : job.taps);
    int64_t tap = job.backwards ? inner : outer;
    int64_t offset = take_remainder(place, job.groups) * job.channels.value + (job.backwards ? outer : inner);
    int64_t step = job.groups.value * job.channels.value;
    place += job.first;
    bool inside = true;
    UNROLLED (int axis = SPATIAL_AXES - 1; axis >= 0; axis--) {
        const auto &along = job.axes[axis];
        const int64_t here = take_remainder(place, along.places);
        const int64_t shift = take_remainder(tap, along.taps) * along.dilation - along.pad;
        int64_t there = job.backwards ? here - shift : here * along.stride.value + shift;
        if (job.backwards && there >= 0 && take_remainder(there, along.stride) != 0)
            inside = false;
        inside = inside && there >= 0 && there < along.source_length;
        offset += there * step;
        step *= along.source_length;
    }
    offset += place * step;
    if (job.element_bytes == 4)
        reinterpret_cast<uint32_t *>(job.patches)[number] =
            inside ? reinterpret_cast<const uint32_t *>(job.source)[offset] : 0;
    else
        reinterpret_cast<uint16_t *>(job.patches)[number] =
            inside ? reinterpret_cast<const uint16_t *>(job.source)[offset] : 0;
}

} // namespace

snug_status naive_gemm(snug_host *host, const snug_launch *launch, const gemm_shape *shape, gemm_term term,
                       void *const data[OPERANDS], void *bias)
{
    const plain_job job = {
        *shape,
        {{data[LEFT], shape->dtype}, {data[RIGHT], shape->dtype}, {data[RESULT], shape->result_dtype}},
        term == ADD_BIAS ? static_cast<const float *>(bias) : nullptr,
        term == ADD_RESULT,
        make_divisor(shape->size[ROWS]),
        make_divisor(shape->size[COLUMNS]),
        shape->size[BATCH] * shape->size[ROWS] * shape->size[COLUMNS]};
    return launch_kernel(host, launch, plain_product, threads_for(job.count), job);
}

snug_status im2col(snug_host *host, const snug_launch *launch, const conv_shape *shape, void *source, int64_t first,
                   int64_t count, void *patches)
{
    const bool backwards = shape->computed == CONV_INPUT;
    const int64_t channels = backwards ? shape->outputs : shape->inputs, taps = conv_places(shape, CONV_WEIGHT);
    patch_job job = {static_cast<const char *>(source),
                     static_cast<char *>(patches),
                     (int)snug_dtype_bytes(shape->dtype),
                     backwards,
                     first,
                     count * shape->groups * channels * taps,
                     make_divisor(channels),
                     make_divisor(taps),
                     make_divisor(shape->groups),
                     {}};
    for (int axis = 0; axis < SPATIAL_AXES; axis++)
        job.axes[axis] = {make_divisor(shape->lengths[backwards ? CONV_INPUT : CONV_OUTPUT][axis]),
                          make_divisor(shape->lengths[CONV_WEIGHT][axis]),
                          make_divisor(shape->strides[axis]),
                          shape->dilations[axis],
                          shape->start_pads[axis],
                          shape->lengths[backwards ? CONV_OUTPUT : CONV_INPUT][axis]};
    return launch_kernel(host, launch, gather, threads_for(job.count), job);
}
