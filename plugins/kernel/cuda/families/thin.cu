/* `thin_products`. A block streams a square of x through shared memory, and leaves its part of every sum that crosses
 * the square. A second launch adds the parts up. */
#include "device/launch.cuh"
#include "fusion/thin.h"

constexpr int SIDE = 256, THIN_THREADS = 128, STAGE_ROWS = 64, STAGE_COLUMNS = 128, STAGES = 4;
constexpr int STAGE_ELEMENTS = STAGE_ROWS * STAGE_COLUMNS, PIECES = STAGE_COLUMNS / PACK, ACROSS = SIDE / STAGE_COLUMNS;
/* A strip lies transposed in shared memory, with rows that start in different banks. */
constexpr int STRIP_PITCH = SIDE + PACK, STRIP_ELEMENTS = STRIP * STRIP_PITCH;
static_assert(2 * (STAGES * STAGE_ELEMENTS + MOST_STRIPS * STRIP_ELEMENTS) <= THIN_SHARED_BYTES, "it must fit");

/* [length, width] */
struct strip_view {
    void *data;
    int64_t down, across;
};

struct strip {
    strip_view thin, result;
    float *partials; /* [parts, length of the result, STRIP] */
    int width, end_block;
    bool along_rows, wide; /* `wide`: the thin matrix is float32 */
    float factor;
};

struct thin_job {
    const uint16_t *x;
    int64_t row_stride;
    int rows, columns, count;
    snug_dtype dtype;
    strip strips[MOST_STRIPS];
};

static __host__ DEVICE int squares_of(int length)
{
    return (length + SIDE - 1) / SIDE;
}

/* Eight rows of one piece lie in different banks. */
DEVICE int staged_at(int row, int piece)
{
    return row * STAGE_COLUMNS + (piece ^ row % 8) * PACK;
}

DEVICE void start_stage(const thin_job &job, uint16_t *stages, int first_row, int first_column, int turn)
{
    constexpr int DOWN = THIN_THREADS / PIECES;
    const int piece = threadIdx.x % PIECES, column = first_column + turn % ACROSS * STAGE_COLUMNS + piece * PACK;
    UNROLLED (int done = 0; done < (turn < SIDE * SIDE / STAGE_ELEMENTS ? STAGE_ROWS : 0); done += DOWN) {
        const int line = done + threadIdx.x / PIECES, row = first_row + turn / ACROSS * STAGE_ROWS + line;
        uint16_t *to = stages + turn % STAGES * STAGE_ELEMENTS + staged_at(line, piece);
        if (row < job.rows && column < job.columns)
            start_copy(to, job.x + row * job.row_stride + column);
        else
            *reinterpret_cast<uint4 *>(to) = uint4{0, 0, 0, 0};
    }
    close_copies();
}

DEVICE uint16_t as_half(uint16_t bits, snug_dtype)
{
    return bits;
}

DEVICE uint16_t as_half(float value, snug_dtype dtype)
{
    return (uint16_t)narrow(value, 0, dtype);
}

template <class T> DEVICE void stage_strip(const strip &own, snug_dtype dtype, int first, int end, uint16_t *to)
{
    constexpr int EACH = SIDE * STRIP / THIN_THREADS;
    const bool by_lines = own.thin.across == 1;
    const auto line_of = [&](int k) {
        return (k * THIN_THREADS + (int)threadIdx.x) >> (by_lines ? 3 : 0) & (SIDE - 1);
    };
    const auto column_of = [&](int k) { return by_lines ? (int)threadIdx.x % STRIP : k * THIN_THREADS / SIDE; };
    T values[EACH];
    UNROLLED (int k = 0; k < EACH; k++)
        values[k] = first + line_of(k) < end && column_of(k) < own.width
                        ? static_cast<const T *>(
                              own.thin.data)[(first + line_of(k)) * own.thin.down + column_of(k) * own.thin.across]
                        : 0;
    UNROLLED (int k = 0; k < EACH; k++)
        to[column_of(k) * STRIP_PITCH + line_of(k)] = as_half(values[k], dtype);
}

/* A warp takes 16 of the stage's rows. */
template <bool BF16> DEVICE void multiply_rows(float (&sums)[4], const uint16_t *stage, const uint16_t *thin)
{
    const int lane = threadIdx.x % WARP, row = threadIdx.x / WARP * 16 + lane % 16;
    UNROLLED (int piece = 0; piece < PIECES; piece += 4) {
        uint32_t left[4], right[4];
        load_matrices<false>(right, thin + piece * PACK);
        UNROLLED (int half = 0; half < 4; half += 2) {
            load_matrices<false>(left, stage + staged_at(row, piece + half + lane / 16));
            multiply_matrices<BF16>(sums, left, right[half], right[half + 1]);
        }
    }
}

/* A warp takes twice 16 of the stage's columns. */
template <bool BF16> DEVICE void multiply_columns(float (*sums)[4], const uint16_t *stage, const uint16_t *thin)
{
    const int lane = threadIdx.x % WARP, piece = threadIdx.x / WARP * 4 + lane / 8 % 2;
    UNROLLED (int row = 0; row < STAGE_ROWS; row += 32) {
        uint32_t left[4], right[4];
        load_matrices<false>(right, thin + row);
        UNROLLED (int half = 0; half < 4; half += 2)
            UNROLLED (int k = 0; k < 2; k++) {
                load_matrices<true>(left, stage + staged_at(row + (half + lane / 16) * 8 + lane % 8, piece + 2 * k));
                multiply_matrices<BF16>(sums[k], left, right[half], right[half + 1]);
            }
    }
}

DEVICE void leave_parts(const thin_job &job, const strip &own, int first_row, int first_column,
                        const float (&sums)[4][4])
{
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, length = own.along_rows ? job.rows : job.columns;
    float *part = own.partials + (int64_t)((own.along_rows ? first_column : first_row) / SIDE) * length * STRIP;
    UNROLLED (int k = 0; k < 4; k++)
        UNROLLED (int half = 0; half < 2; half++) {
            const int line = half * 8 + lane / 4 +
                             (own.along_rows ? first_row + k * STAGE_ROWS + warp * 16
                                             : first_column + k / 2 * STAGE_COLUMNS + warp * 32 + k % 2 * 16);
            if (line < length)
                *reinterpret_cast<float2 *>(part + (int64_t)line * STRIP + lane % 4 * 2) =
                    float2{sums[k][2 * half], sums[k][2 * half + 1]};
        }
}

template <bool BF16> KERNEL(THIN_THREADS, 2) multiply_squares(JOB thin_job job)
{
    const int first_row = blockIdx.x / squares_of(job.columns) * SIDE,
              first_column = blockIdx.x % squares_of(job.columns) * SIDE;
    uint16_t *stages = shared_memory<uint16_t>(), *thin = stages + STAGES * STAGE_ELEMENTS;
    UNROLLED (int turn = 0; turn < STAGES - 1; turn++)
        start_stage(job, stages, first_row, first_column, turn);
    ROLLED (int k = 0; k < job.count; k++) {
        const strip &own = job.strips[k];
        const int first = own.along_rows ? first_column : first_row, end = own.along_rows ? job.columns : job.rows;
        if (own.wide)
            stage_strip<float>(own, BF16 ? SNUG_BF16 : SNUG_F16, first, end, thin + k * STRIP_ELEMENTS);
        else
            stage_strip<uint16_t>(own, job.dtype, first, end, thin + k * STRIP_ELEMENTS);
    }
    thin += threadIdx.x % 8 * STRIP_PITCH + threadIdx.x % WARP / 8 * PACK;
    float sums[MOST_STRIPS][4][4] = {};
    UNROLLED (int turn = 0; turn < SIDE * SIDE / STAGE_ELEMENTS; turn++) {
        const uint16_t *stage = stages + turn % STAGES * STAGE_ELEMENTS;
        finish_copies_but<STAGES - 2>();
        __syncthreads();
        start_stage(job, stages, first_row, first_column, turn + STAGES - 1);
        UNROLLED (int k = 0; k < MOST_STRIPS; k++)
            if (k < job.count && job.strips[k].along_rows)
                multiply_rows<BF16>(sums[k][turn / ACROSS], stage,
                                    thin + k * STRIP_ELEMENTS + turn % ACROSS * STAGE_COLUMNS);
            else if (k < job.count)
                multiply_columns<BF16>(sums[k] + turn % ACROSS * 2, stage,
                                       thin + k * STRIP_ELEMENTS + turn / ACROSS * STAGE_ROWS);
    }
    UNROLLED (int k = 0; k < MOST_STRIPS; k++)
        if (k < job.count)
            leave_parts(job, job.strips[k], first_row, first_column, sums[k]);
}

KERNEL(THREADS) add_up_squares(JOB thin_job job)
{
    constexpr int AT_ONCE = 16;
    int k = 0;
    while ((int)blockIdx.x >= job.strips[k].end_block)
        k++;
    const strip &own = job.strips[k];
    const int64_t at = thread_number() - (int64_t)(k ? job.strips[k - 1].end_block : 0) * THREADS;
    const int64_t count = (int64_t)(own.along_rows ? job.rows : job.columns) * STRIP;
    const int parts = squares_of(own.along_rows ? job.columns : job.rows);
    if (at >= count || at % STRIP >= own.width)
        return;
    float sum = 0;
    ROLLED (int first = 0; first < parts; first += AT_ONCE) {
        float terms[AT_ONCE], some = 0;
        UNROLLED (int i = 0; i < AT_ONCE; i++)
            terms[i] = first + i < parts ? own.partials[(first + i) * count + at] : 0;
        UNROLLED (int i = 0; i < AT_ONCE; i++)
            some += terms[i];
        sum += some;
    }
    store_float({own.result.data, job.dtype}, at / STRIP * own.result.down + at % STRIP * own.result.across,
                sum * own.factor);
}

struct thin_plan {
    thin_job job;
    struct {
        int product, column;
        int64_t partials; /* in the workspace */
    } places[MOST_STRIPS];
};

static void aim(strip_view &view, const snug_tensor &whole, int column)
{
    view.data = static_cast<char *>(whole.data) + column * view.across * snug_dtype_bytes(whole.type.dtype);
}

static snug_status run_thin_products(snug_host *host, const snug_launch *launch)
{
    const thin_plan &plan = plan_of<thin_plan>(launch);
    thin_job job = plan.job;
    job.x = data_of<uint16_t>(launch->inputs[0]);
    for (int k = 0; k < job.count; k++) {
        aim(job.strips[k].thin, launch->inputs[1 + plan.places[k].product], plan.places[k].column);
        aim(job.strips[k].result, launch->outputs[plan.places[k].product], plan.places[k].column);
        job.strips[k].partials = workspace_at<float>(launch, plan.places[k].partials);
    }
    TRY(launch_kernel(host, launch, job.dtype == SNUG_BF16 ? multiply_squares<true> : multiply_squares<false>,
                      {(int64_t)squares_of(job.rows) * squares_of(job.columns), THIN_THREADS,
                       2 * (STAGES * STAGE_ELEMENTS + job.count * STRIP_ELEMENTS)},
                      job));
    return launch_kernel(host, launch, add_up_squares, {job.strips[job.count - 1].end_block, THREADS, 0}, job);
}

static snug_status plan_thin_products(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_tensor &x = offer->given[0];
    if (node->gpu->capability < 80 || node->gpu->shared_bytes < THIN_SHARED_BYTES)
        return decline_node(node, "it needs compute capability 8.0");
    thin_plan *plan = new_plan<thin_plan>(node);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    if (x.strides[1] == 1 && x.strides[0] % PACK == 0)
        take_as_given(offer, 0);
    thin_job &job = plan->job;
    job = {nullptr, offer->inputs->strides[0], (int)x.type.shape[0], (int)x.type.shape[1], 0, x.type.dtype, {}};
    const int64_t *forms = snug_attr_ints(node->attrs, "forms");
    const double *factors = static_cast<const double *>(snug_attr_get(node->attrs, "factors")->data);
    for (int product = 0, blocks = 0; product < offer->node->output_count; product++) {
        take_as_given(offer, 1 + product);
        const snug_tensor &thin = offer->inputs[1 + product], &result = offer->outputs[product];
        const bool flipped = forms[product] == DOWN_COLUMNS_FLIPPED;
        const int64_t sums = result.type.shape[flipped] * STRIP;
        for (int column = 0; column < thin.type.shape[1]; column += STRIP, job.count++) {
            blocks += (int)divide_up(sums, THREADS);
            job.strips[job.count] = {{nullptr, thin.strides[0], thin.strides[1]},
                                     {nullptr, result.strides[flipped], result.strides[!flipped]},
                                     nullptr,
                                     least((int)thin.type.shape[1] - column, (int)STRIP),
                                     blocks,
                                     forms[product] == ALONG_ROWS,
                                     thin.type.dtype == SNUG_F32,
                                     (float)factors[product]};
            plan->places[job.count] = {
                product, column, reserve_workspace(node, squares_of((int)thin.type.shape[0]) * sums * sizeof(float))};
        }
    }
    node->choice->alignment = TENSOR_ALIGNMENT;
    TRY(accept_node(node, "thin products", run_thin_products, 2));
    node->choice->flops = 2.0 * job.rows * job.columns * job.count * STRIP;
    return SNUG_OK;
}

const cuda_kernel thin_kernels[] = {
    {FUSED_DOMAIN, "thin_products", plan_thin_products, 0},
    {},
};
