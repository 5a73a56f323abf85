/* The emulated launch model must catch what a GPU would punish, and the kernels' indexes must hold beyond 32 bits. */
#include "device/elements.cuh"
#include "device/indexes.cuh"

#include <setjmp.h>
#include <stdarg.h>
extern "C" {
#include <cmocka.h>
}

constexpr int BLOCK = 2 * WARP, SHARED_BYTES = BLOCK * RUN_BYTES;

struct probe {
    float *values; /* one for each thread */
    bool careful;
};

/* Runs one block on the values 0, 1, 2 and so on, and gives them back. */
static cudaError_t run(void (*kernel)(probe), bool careful, float (&values)[BLOCK], int shared_bytes = SHARED_BYTES)
{
    emulation_configure("");
    cudaStream_t stream;
    void *memory;
    assert_int_equal(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    assert_int_equal(cudaMalloc(&memory, sizeof values), cudaSuccess);
    for (int k = 0; k < BLOCK; k++)
        values[k] = (float)k;
    probe job = {static_cast<float *>(memory), careful};
    void *arguments[] = {&job};
    cudaMemcpyAsync(memory, values, sizeof values, cudaMemcpyHostToDevice, stream);
    cudaError_t error = cudaLaunchKernel(kernel, dim3(1), dim3(BLOCK), arguments, shared_bytes, stream);
    if (!error)
        error = cudaStreamSynchronize(stream);
    emulation_configure("");
    cudaMemcpyAsync(values, memory, sizeof values, cudaMemcpyDeviceToHost, stream);
    cudaStreamSynchronize(stream);
    cudaFree(memory);
    cudaStreamDestroy(stream);
    assert_int_equal(emulation_take_misuses(), error != cudaSuccess);
    return error;
}

static int count_nans(const float (&values)[BLOCK])
{
    int count = 0;
    for (const float value : values)
        count += value != value;
    return count;
}

/* The shuffle keeps a warp together, as on a GPU, but must not stand in for the barrier. */
KERNEL(BLOCK) reverse(JOB probe job)
{
    shared_memory<float>()[threadIdx.x] = __shfl_xor_sync(0xFFFFFFFFU, job.values[threadIdx.x], 1);
    if (job.careful)
        __syncthreads();
    job.values[threadIdx.x] = shared_memory<float>()[BLOCK - 1 - threadIdx.x];
}

static void a_missing_barrier_gives_nan(void **)
{
    float values[BLOCK];
    for (int direction = 0; direction < 2; direction++) {
        assert_int_equal(run(reverse, true, values), cudaSuccess);
        for (int k = 0; k < BLOCK; k++)
            assert_true(values[k] == (float)((BLOCK - 1 - k) ^ 1));
    }
    assert_int_equal(run(reverse, false, values), cudaSuccess);
    assert_int_equal(count_nans(values), WARP);
}

KERNEL(BLOCK) read_copy(JOB probe job)
{
    float *own = shared_memory<float>() + 4 * threadIdx.x;
    cp_async(own, job.values);
    if (job.careful)
        cp_async_wait_all();
    const float value = own[3];
    cp_async_wait_all();
    __syncthreads();
    job.values[threadIdx.x] = value;
}

static void a_copy_lands_only_when_it_is_waited_for(void **)
{
    float values[BLOCK];
    assert_int_equal(run(read_copy, true, values), cudaSuccess);
    assert_true(values[0] == 3 && values[BLOCK - 1] == 3);
    assert_int_equal(run(read_copy, false, values), cudaSuccess);
    assert_int_equal(count_nans(values), BLOCK);
}

KERNEL(BLOCK) skip_barrier(JOB probe job)
{
    if (job.careful || threadIdx.x != 7)
        __syncthreads();
}

KERNEL(BLOCK) skip_shuffle(JOB probe job)
{
    if (job.careful || threadIdx.x != 7)
        job.values[threadIdx.x] = __shfl_xor_sync(0xFFFFFFFFU, 1.0F, 2);
}

KERNEL(BLOCK) overrun(JOB probe job)
{
    shared_memory<char>()[SHARED_BYTES - job.careful] = 0;
}

KERNEL(BLOCK) misalign(JOB probe job)
{
    uint32_t words[4];
    ldmatrix<false>(words, shared_memory<char>() + (job.careful ? 16 : 8));
}

static void misuses_fail_the_launch(void **)
{
    float values[BLOCK];
    void (*const kernels[])(probe) = {skip_barrier, skip_shuffle, overrun, misalign};
    for (const auto kernel : kernels) {
        assert_int_equal(run(kernel, false, values), cudaErrorLaunchFailure);
        assert_int_equal(run(kernel, true, values), cudaSuccess);
    }
    assert_int_equal(run(skip_barrier, true, values, PLAIN_SHARED_BYTES + 16), cudaErrorInvalidValue);
    assert_int_equal(cudaFuncSetAttribute(skip_barrier, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10),
                     cudaSuccess);
    assert_int_equal(run(skip_barrier, true, values, PLAIN_SHARED_BYTES + 16), cudaSuccess);
}

static uint64_t next_random(uint64_t &state)
{
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state ^ state >> 29;
}

/* Below 2^bits, and often at or beside a power of two. */
static int64_t random_number(uint64_t &state, int bits)
{
    const int64_t power = (int64_t)1 << next_random(state) % bits;
    return next_random(state) % 2 ? power - 1 + (int64_t)(next_random(state) % 3)
                                  : (int64_t)(next_random(state) % (2 * power));
}

static void division_is_exact_at_every_size(void **)
{
    uint64_t state = 1;
    for (int round = 0; round < 200000; round++) {
        const int64_t number = random_number(state, 46), by = random_number(state, 44) + 1;
        int64_t whole = number;
        assert_int_equal(take_remainder(whole, make_divisor(by)), number % by);
        assert_int_equal(whole, number / by);
    }
}

static void offsets_reach_past_32_bits(void **)
{
    const snug_type type = {SNUG_BF16, 3, {70001, 3, 90001}};
    grid_strides strides = {{1, (int64_t)70001 * 90001, 70001}};
    const row_space space = cut_rows(merged_space(type, {{0, 1, 2}}, &strides, 1), PACK);
    assert_int_equal(space.count, (int64_t)70001 * ceil_div(3 * 90001, PACK));
    int64_t row = space.count - 1;
    const int64_t column = take_remainder(row, space.pieces) * PACK;
    assert_int_equal(offset_of(space.rows, strides, row) + column * strides.along[space.rows.rank],
                     70000 + (int64_t)270000 * 70001);
}

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_barrier_gives_nan), cmocka_unit_test(a_copy_lands_only_when_it_is_waited_for),
        cmocka_unit_test(misuses_fail_the_launch),     cmocka_unit_test(division_is_exact_at_every_size),
        cmocka_unit_test(offsets_reach_past_32_bits),
    };
    return cmocka_run_group_tests_name("cuda_launch", tests, nullptr, nullptr);
}
