/* Chooses a GEMM's blocking, by an estimate of the time that each way takes. */
#include "gemm_task.h"

#include <math.h>

#define TASK_ROWS 3072            /* enough to make packing the right operand cheap */
#define STAGED_FLOATS (198 << 10) /* the most sums that a thread holds from one block of the depth to the next */
#define WIDEST 3                  /* how many times its usual columns a shallow block may have */
#define STEALABLE_STRIPS 4        /* the fewest in a task that another thread may steal from */
#define PATCH_STRIP_FLOATS (24 << 10)
#define PATCH_STRIP_DEPTH 128
#define PART_FLOATS (256 << 10) /* the most partial sums that one share of the depth may hold */

#define KEPT_ELEMENTS (4 << 20) /* of the largest left operand that is packed once for all tasks */

#define KEEPING_COST 1.3        /* beside packing what was prefetched */
#define PEAK_SHARE 0.97         /* that the microkernel reaches */
#define TILE_OVERHEAD 10        /* of starting and storing a tile, in steps of depth */
#define QUANTIZE_OPERATIONS 1.2 /* on whole vectors, that rounding one element to an integer takes as long as */
#define BARRIER_SECONDS 2e-6

static int64_t depth_limit(const gemm *work, int64_t columns)
{
    const block_kernels *kernels = work->kernels;
    if (work->form == GEMM_IM2COL_TRANSPOSED)
        return PATCH_STRIP_DEPTH;
    if (work->form == GEMM_IM2COL)
        return columns <= kernels->columns / 2 ? 2 * kernels->depth : kernels->depth;
    const int64_t fitting = kernels->cached_floats / snug_max(columns, 1) / LINE_FLOATS * LINE_FLOATS;
    return snug_min(fitting, 2 * kernels->depth) * kernels->depth_step;
}

/* For each element. A quantised operand is widened to the result's type first. */
static int64_t bytes_moved(const gemm *work, int operand)
{
    const snug_dtype dtype = work->operands[operand].dtype;
    return snug_dtype_bytes(is_quantized(dtype) ? work->operands[GEMM_C].dtype : dtype);
}

/* Whether the left operand is packed once for all tasks, before they start. */
static bool keeps_left(const gemm *work)
{
    return work->kernels->quantizes && work->form == GEMM_PLAIN && work->batch_rank == 0 &&
           !is_quantized(work->operands[GEMM_A].dtype) && work->size.columns > work->task.columns &&
           work->size.rows * work->size.depth <= KEPT_ELEMENTS;
}

static double quantize_operations(const gemm *work, double rows, double columns, double depth)
{
    const double share = keeps_left(work) ? KEEPING_COST * columns / (double)work->size.columns : 1;
    return work->kernels->quantizes
               ? QUANTIZE_OPERATIONS * (double)work->kernels->lanes * (share * rows + columns) * depth
               : 0;
}

static double task_seconds(const gemm *work, thread_rates rates)
{
    const bool amx = work->kernels->uses_amx;
    const double rows = (double)snug_min(work->task.rows, round_up(work->size.rows, amx ? AMX_SIDE : 2));
    const double columns = (double)snug_min(work->task.columns, round_up(work->size.columns, work->kernels->lanes));
    const double depth = (double)round_up(snug_min(work->task.depth, work->size.depth), amx ? 2 * AMX_SIDE : 1);
    const double passes = ceil(depth / (double)depth_limit(work, work->task.columns));
    const double flops = 2 * rows * columns * (depth / work->kernels->gain + TILE_OVERHEAD * passes) +
                         quantize_operations(work, rows, columns, depth);
    /* What the microkernel reads and writes itself is mostly prefetched while it computes. */
    const matrix *a = &work->operands[GEMM_A];
    const double left = rows * depth * (gemm_uses_im2col(work) ? 0.4 : a->column_stride == 1 ? 0.1 : 0.5);
    const double result =
        rows * columns *
        (0.3 + 0.5 * fmax(passes - 1, 0) + 0.3 * gemm_stages(work) + 0.4 * (work->operands[GEMM_RELU_MASK].dtype != 0));
    const double bytes = (double)bytes_moved(work, GEMM_B) * depth * columns +
                         (double)bytes_moved(work, GEMM_A) * left + sizeof(float) * result;
    return flops / (PEAK_SHARE * rates.flops) + bytes / rates.bytes;
}

static int64_t part_floats(const gemm *work)
{
    const int64_t parts = split_k_parts(work);
    return parts > 1 ? parts * gemm_batches(work) * work->size.rows * work->size.columns : 0;
}

static double total_seconds(const gemm *work, thread_rates rates, int32_t threads)
{
    const int64_t tasks = gemm_tasks(work), parts = part_floats(work);
    return (double)ceil_div(tasks, threads) * task_seconds(work, rates) +
           sizeof(float) * (double)parts / (rates.bytes * threads) + BARRIER_SECONDS * ((tasks > 1) + (parts > 0));
}

/* Tries the fewest tasks along the rows that keep all threads busy, for one cut of the other axes. */
static void try_rows(gemm *work, gemm_extent *best, thread_rates rates, int32_t threads)
{
    const bool holds_sums = gemm_stages(work) && work->size.depth > depth_limit(work, work->task.columns);
    const int64_t most = work->form == GEMM_COL2IM ? INT32_MAX
                         : holds_sums              ? STAGED_FLOATS / work->task.columns
                                                   : TASK_ROWS;
    const int64_t fewest = snug_max(ceil_div(work->size.rows, most), 1);
    work->task.rows = snug_max(work->size.rows, 1);
    const int64_t others = snug_max(gemm_tasks(work), 1), rounds = ceil_div(others * fewest, threads);
    const int64_t counts[] = {fewest, rounds * threads / others, (rounds + 1) * threads / others};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        work->task.rows = piece_length(work->size.rows, counts[i], work->kernels->rows);
        const double seconds = total_seconds(work, rates, threads);
        if (seconds < work->seconds) {
            work->seconds = seconds;
            *best = work->task;
        }
    }
}

static void choose_blocking(gemm *work, thread_rates rates, int32_t threads)
{
    const block_kernels *kernels = work->kernels;
    const int64_t most = kernels->columns * (work->form == GEMM_PLAIN ? WIDEST : 1);
    const int64_t widest = piece_length(snug_min(work->size.columns, most), 1, kernels->panel);
    gemm_extent best = {1, 1, 1};
    work->seconds = INFINITY;
    for (int64_t parts = work->operands[GEMM_RELU_MASK].dtype ? 1 : threads; parts > 0; parts /= 2) {
        work->task.depth = piece_length(work->size.depth, parts, LINE_FLOATS);
        if (parts > 1 && (work->task.depth < kernels->depth || part_floats(work) > parts * PART_FLOATS))
            continue;
        for (work->task.columns = widest; work->task.columns > 0; work->task.columns -= kernels->panel)
            try_rows(work, &best, rates, threads);
    }
    work->task = best;
}

/* The stride of an axis of length 1 is free, so it takes the value that has the fastest path. */
static void simplify_strides(gemm *work)
{
    if (work->size.depth == 1)
        work->operands[GEMM_A].column_stride = 1;
    for (int operand = GEMM_B; operand < GEMM_OPERANDS && work->size.columns == 1; operand++)
        work->operands[operand].column_stride = 1;
}

/* With few rows, packing the right operand would cost more than multiplying by it. As the left, it needs none. */
static gemm swapped(const gemm *work)
{
    gemm other = *work;
    other.swapped = true;
    other.size = (gemm_extent){work->size.columns, work->size.rows, work->size.depth};
    for (int operand = 0; operand < GEMM_OPERANDS; operand++) {
        const int source = operand <= GEMM_B ? 1 - operand : operand;
        other.operands[operand] = matrix_transposed(work->operands[source]);
        for (int32_t axis = 0; axis < work->batch_rank; axis++)
            other.batch[axis].strides[operand] = work->batch[axis].strides[source];
    }
    simplify_strides(&other);
    return other;
}

/* Patches move faster in long runs, so short rows of them come in more at once. */
static int64_t strip_limit(const gemm *work)
{
    if (work->form == GEMM_PLAIN)
        return work->kernels->strip;
    const int64_t length = work->form == GEMM_COL2IM ? work->task.columns : work->depth_block;
    return snug_max(snug_min(PATCH_STRIP_FLOATS / length, 8 * work->kernels->strip), work->kernels->strip);
}

/* Either axis may grow by the blocks at its two ends, and by one that keeps the pitch odd. */
static int64_t widened_floats(const gemm *work)
{
    const int64_t lines = is_quantized(work->operands[GEMM_A].dtype)   ? work->strip
                          : is_quantized(work->operands[GEMM_B].dtype) ? work->task.columns
                                                                       : 0;
    return lines ? lines * work->depth_block + 3 * BLOCK_WEIGHTS * snug_max(lines, work->depth_block) : 0;
}

static void reserve_workspace(gemm *work, int32_t threads, int64_t *workspace_floats)
{
    const bool patches = work->form == GEMM_IM2COL_TRANSPOSED;
    const int64_t depth = snug_min(work->task.depth, work->size.depth), columns = work->task.columns;
    work->depth_block = piece_length(depth, ceil_div(depth, depth_limit(work, columns)),
                                     LINE_FLOATS * (work->form == GEMM_PLAIN ? work->kernels->depth_step : 1));
    work->strip = piece_length(work->task.rows, ceil_div(work->task.rows, strip_limit(work)),
                               patches ? work->kernels->strip : work->kernels->rows);
    const bool holds_sums = work->form != GEMM_COL2IM && depth > work->depth_block;
    int64_t scratch = 0;
    const int64_t packed_depth = work->depth_block / work->kernels->depth_step + LINE_FLOATS;
    reserve_floats(&scratch, packed_depth * columns);
    work->left = reserve_floats(&scratch, gemm_packs_left(work) ? padded_pitch(work->strip) * packed_depth : 0);
    work->patches =
        reserve_floats(&scratch, gemm_uses_im2col(work) ? padded_pitch(work->strip) * work->depth_block : 0);
    work->staging =
        reserve_floats(&scratch, gemm_stages(work) ? (holds_sums ? work->task.rows : work->strip) * columns : 0);
    work->widened = reserve_floats(&scratch, widened_floats(work));
    work->scratch = reserve_scratch(workspace_floats, scratch, gemm_tasks(work), threads);
    work->kept_floats = keeps_left(work) ? LINE_FLOATS + padded_pitch(work->strip) * packed_depth : 0;
    work->kept = reserve_floats(workspace_floats, work->kept_floats ? work->kept_floats * gemm_strips(work) : 0);
    work->parts = reserve_floats(workspace_floats, part_floats(work));
    const int64_t busy = snug_min(gemm_tasks(work), threads);
    work->queue_count = busy > 1 && work->task.rows >= STEALABLE_STRIPS * work->strip ? busy : 0;
    work->queues = reserve_floats(workspace_floats, work->queue_count * (int64_t)(sizeof(steal_queue) / sizeof(float)));
}

static void choose_orientation(const snug_host *host, gemm *work, int32_t threads)
{
    choose_blocking(work, rates_of(host), threads);
    if (work->form == GEMM_PLAIN && !work->operands[GEMM_RELU_MASK].dtype) {
        gemm other = swapped(work);
        choose_blocking(&other, rates_of(host), threads);
        if (other.seconds < 0.9 * work->seconds)
            *work = other;
    }
}

static bool suits_int16(const gemm *work)
{
    const int64_t shortest = snug_min(work->size.depth, snug_min(work->size.rows, work->size.columns));
    return work->allows_int16 && shortest >= LEAST_INT16_SIDE && has_unit_stride(work->operands[GEMM_B]) &&
           (gemm_uses_im2col(work) || has_unit_stride(work->operands[GEMM_A]));
}

void gemm_plan(const snug_host *host, gemm *work, int32_t threads, int64_t *workspace_floats)
{
    simplify_strides(work);
    gemm integers = *work;
    work->kernels = blocks_for(host, work->operands[GEMM_A].dtype);
    choose_orientation(host, work, threads);
    integers.kernels = suits_int16(&integers) ? deep_int16_blocks(host) : NULL;
    if (integers.kernels) {
        choose_orientation(host, &integers, threads);
        if (integers.seconds < INT16_SHARE * work->seconds)
            *work = integers;
    }
    work->dequantize = blocks_of(host)->dequantize;
    reserve_workspace(work, threads, workspace_floats);
}
