/* A task's loops: it packs a block of B, and multiplies it by one strip of A after another while it prefetches the
 * next. */
#include "gemm_task.h"

#include <sched.h>

#define SHORT_ROW 128
/* Polls that take a little longer than packing a block. After those, the other thread has probably lost its core. */
#define SPIN_LIMIT 4096

static matrix im2col_strip(const gemm_task *task, int64_t row, int64_t rows, int64_t step, int64_t depth)
{
    const gemm *plan = task->plan;
    float *scratch = task->scratch + plan->patches;
    const bool transposed = plan->form == GEMM_IM2COL_TRANSPOSED;
    const matrix held = float_matrix(scratch, transposed ? padded_pitch(plan->strip) : plan->depth_block);
    im2col(plan->kernels, plan->window, task->a,
           transposed ? (patch_block){step, depth, row, rows, scratch, held.row_stride}
                      : (patch_block){row, rows, step, depth, scratch, held.row_stride});
    return transposed ? matrix_transposed(held) : held;
}

/* A part of an operand. If that is quantised, the blocks which the part touches are widened first. */
static matrix operand_part(const gemm_task *task, matrix whole, int64_t row, int64_t column, int64_t rows,
                           int64_t columns)
{
    if (!is_quantized(whole.dtype))
        return matrix_at(whole, row, column);
    if (whole.column_stride != 1)
        return matrix_transposed(operand_part(task, matrix_transposed(whole), column, row, columns, rows));
    const gemm *plan = task->plan;
    const int64_t skipped = column % BLOCK_WEIGHTS, length = round_up(skipped + columns, BLOCK_WEIGHTS);
    const matrix widened = {task->scratch + plan->widened, plan->operands[GEMM_C].dtype, length | BLOCK_WEIGHTS, 1};
    plan->dequantize(widened, weights_at(whole, row, column), rows, length);
    return matrix_shifted(widened, skipped);
}

static panels left_strip(const gemm_task *task, int64_t row, int64_t rows, int64_t step, int64_t depth)
{
    const gemm *plan = task->plan;
    const matrix a = gemm_uses_im2col(plan) ? im2col_strip(task, row, rows, step, depth)
                                            : operand_part(task, task->a, row, step, rows, depth);
    const bool ready = is_quantized(task->a.dtype) && plan->kernels->depth_step == 1 && is_float_rows(a);
    return gemm_packs_left(plan) && !ready ? plan->kernels->pack_left(task->scratch + plan->left, a, rows, depth)
                                           : left_in_place(a);
}

static float *kept_strip(strip_position at)
{
    const gemm *plan = at.task->plan;
    const int64_t strips = ceil_div(plan->task.rows, plan->strip), block = at.done / plan->depth_block;
    return at.task->kept + (block * strips + at.row / plan->strip) * plan->kept_floats;
}

static panels right_block(const gemm_task *task, int64_t step, int64_t depth)
{
    const gemm *plan = task->plan;
    const matrix b = operand_part(task, task->b, step, task->first.columns, depth, task->size.columns);
    /* Short rows that are used once or twice are not worth packing, if a whole vector can be read at their end. */
    if (plan->kernels->depth_step == 1 && is_float_rows(task->b) && b.row_stride <= SHORT_ROW &&
        task->size.rows <= 2 * TILE_ROWS && (plan->size.depth - step - depth) * b.row_stride >= LINE_FLOATS)
        return right_in_place(plan->kernels, b.data, b.row_stride);
    return plan->kernels->pack_right(task->scratch, b, depth, task->size.columns);
}

void set_addend(const block_kernels *kernels, block_gemm *block, matrix addend)
{
    if (!is_float_rows(addend)) {
        const matrix sums = float_matrix(block->c, block->c_pitch);
        kernels->copy(sums, addend, block->rows, block->columns);
        addend = sums;
    }
    block->addend = addend.data;
    block->addend_pitch = addend.row_stride;
}

static bool rounds_in_registers(const gemm *plan)
{
    const matrix *c = &plan->operands[GEMM_C];
    return plan->kernels->depth_step > 1 && c->dtype == SNUG_BF16 && c->column_stride == 1 && gemm_stages(plan) &&
           !plan->operands[GEMM_RELU_MASK].dtype;
}

/* `done` is how much of the task's depth came before this block. */
static void multiply_strip(const gemm_task *task, block_gemm *block, int64_t strip_row, int64_t done)
{
    const gemm *plan = task->plan;
    const int64_t row = task->first.rows + strip_row;
    const bool scatters = plan->form == GEMM_COL2IM, staged = gemm_stages(plan);
    const bool holds_sums = !scatters && block->depth < task->size.depth;
    const matrix sums = !staged      ? matrix_at(task->c, row, task->first.columns)
                        : holds_sums ? matrix_at(float_matrix(task->held_sums, plan->task.columns), strip_row, 0)
                                     : float_matrix(task->scratch + plan->staging, plan->task.columns);
    if (task->kept)
        memcpy(&block->a, kept_strip((strip_position){task, strip_row, done}), sizeof block->a);
    else
        block->a = left_strip(task, row, block->rows, task->first.depth + done, block->depth);
    block->c = sums.data;
    block->addend = done == 0 || scatters ? NULL : block->c;
    block->addend_pitch = block->c_pitch = sums.row_stride;
    if (done == 0 && task->addend.dtype)
        set_addend(plan->kernels, block, matrix_at(task->addend, row, task->first.columns));
    const bool complete = done + block->depth == task->size.depth;
    block->rounded = complete && rounds_in_registers(plan) ? matrix_at(task->c, row, task->first.columns).data : NULL;
    block->rounded_pitch = task->c.row_stride;
    plan->kernels->multiply(block);
    if (complete && task->relu_mask.dtype)
        plan->kernels->relu_grad(block->c, block->c_pitch, matrix_at(task->relu_mask, row, task->first.columns),
                                 block->rows, block->columns);
    if (scatters)
        col2im(plan->kernels, plan->window, task->c,
               (patch_block){row, block->rows, task->first.columns, block->columns, block->c, block->c_pitch});
    else if (staged && complete && !block->rounded)
        store_block(plan->kernels, matrix_at(task->c, row, task->first.columns), sums, block->rows, block->columns);
}

static int64_t rows_at(strip_position at)
{
    return snug_min(at.task->plan->strip, at.task->size.rows - at.row);
}

static int64_t depth_at(strip_position at)
{
    return snug_min(at.task->plan->depth_block, at.task->size.depth - at.done);
}

void pack_kept_strip(const gemm_task *task, int64_t number)
{
    _Static_assert(sizeof(panels) <= LINE_BYTES, "a line holds them");
    const gemm *plan = task->plan;
    const int64_t strips = ceil_div(plan->task.rows, plan->strip);
    const strip_position at = {task, number % strips * plan->strip, number / strips * plan->depth_block};
    if (rows_at(at) <= 0 || depth_at(at) <= 0)
        return;
    const matrix a = matrix_at(task->a, task->first.rows + at.row, task->first.depth + at.done);
    const panels packed = plan->kernels->pack_left(kept_strip(at) + LINE_FLOATS, a, rows_at(at), depth_at(at));
    memcpy(kept_strip(at), &packed, sizeof packed);
}

static prefetch_runs result_lines(strip_position at, matrix like_result)
{
    const gemm_extent first = at.task->first;
    return lines_of(matrix_at(like_result, first.rows + at.row, first.columns), rows_at(at), at.task->size.columns);
}

/* While one strip is multiplied, this prefetches what the next one reads, and a share of the next right block. */
static void prefetch_next(block_gemm *block, strip_position now, strip_position next, strip_position next_block)
{
    const gemm_task *task = now.task;
    const gemm *plan = task->plan;
    const bool complete = now.done + block->depth == task->size.depth;
    prefetch_runs *lines = memset(block->prefetches, 0, sizeof block->prefetches);
    if (complete && task->relu_mask.dtype)
        *lines++ = result_lines(now, task->relu_mask);
    if (complete && gemm_stages(plan) && plan->form != GEMM_COL2IM && !rounds_in_registers(plan))
        *lines++ = result_lines(now, task->c);
    if (next.task && task->kept)
        *lines++ = prefetch_bytes(kept_strip(next), plan->kept_floats * (int64_t)sizeof(float));
    else if (next.task && !gemm_uses_im2col(plan))
        *lines++ = lines_within(next.task->a, next.task->first.rows + next.row, next.task->first.depth + next.done,
                                rows_at(next), depth_at(next));
    if (next.task && next.done == 0 && next.task->addend.dtype)
        *lines++ = result_lines(next, next.task->addend);
    if (next_block.task) {
        const gemm_extent first = next_block.task->first;
        const prefetch_runs b = lines_within(next_block.task->b, first.depth + next_block.done, first.columns,
                                             depth_at(next_block), next_block.task->size.columns);
        *lines = part_of_lines(b, now.row, now.row + block->rows, task->size.rows);
    }
}

static void run_strip(strip_position now, panels b, strip_position next, strip_position next_block)
{
    block_gemm block = {.rows = rows_at(now), .columns = now.task->size.columns, .depth = depth_at(now), .b = b};
    prefetch_next(&block, now, next, next_block);
    multiply_strip(now.task, &block, now.row, now.done);
}

/* Takes one strip, if more than `spared` are left. */
static bool claim(steal_queue *at, long long spared)
{
    long long left = atomic_load_explicit(&at->unclaimed, memory_order_relaxed);
    while (left > spared)
        if (atomic_compare_exchange_weak(&at->unclaimed, &left, left - 1))
            return true;
    return false;
}

static void cpu_relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static void multiply_block(strip_position at, strip_position next_block, steal_queue *own)
{
    const gemm_task *task = at.task;
    const int64_t strip = task->plan->strip;
    const panels b = right_block(task, task->first.depth + at.done, depth_at(at));
    int64_t left = ceil_div(task->size.rows, strip);
    if (own) {
        own->block = at;
        own->b = b;
        atomic_store_explicit(&own->claimed_by_thieves, 0, memory_order_relaxed);
        atomic_store_explicit(&own->done_by_thieves, 0, memory_order_relaxed);
        atomic_store_explicit(&own->unclaimed, left, memory_order_release);
    }
    for (; own ? claim(own, 0) : left > 0; left--, at.row += strip)
        run_strip(at, b, left > 1 ? (strip_position){task, at.row + strip, at.done} : next_block, next_block);
    for (int64_t polls = 0; own && atomic_load(&own->done_by_thieves) < left; polls++) {
        if (polls < SPIN_LIMIT)
            cpu_relax();
        else
            sched_yield();
    }
}

void multiply_task(const gemm_task *task, const gemm_task *following, steal_queue *own)
{
    strip_position at = {task, 0, 0};
    do {
        const int64_t done = at.done + depth_at(at);
        multiply_block(
            at, done < task->size.depth ? (strip_position){task, 0, done} : (strip_position){following, 0, 0}, own);
        at.done = done;
    } while (at.done < task->size.depth);
}

/* The owner has the last strip's operands in its cache, and would do it sooner. */
static bool steal_strip(steal_queue *other, float *scratch)
{
    if (!claim(other, 1))
        return false;
    gemm_task task = *other->block.task;
    task.scratch = scratch;
    const int64_t strip = task.plan->strip;
    const int64_t number = ceil_div(task.size.rows, strip) - 1 - atomic_fetch_add(&other->claimed_by_thieves, 1);
    const strip_position now = {&task, number * strip, other->block.done};
    run_strip(now, other->b, (strip_position){number > 0 ? &task : NULL, now.row - strip, now.done},
              (strip_position){0});
    atomic_fetch_add(&other->done_by_thieves, 1);
    return true;
}

void steal_work(steal_queue *queues, int64_t count, int64_t own, float *scratch)
{
    bool working = true;
    for (int64_t polls = 0; working && polls < SPIN_LIMIT; cpu_relax()) {
        working = false;
        for (int64_t turn = 1; turn < count; turn++, polls++) {
            steal_queue *other = &queues[(own + turn) % count];
            while (steal_strip(other, scratch))
                polls = 0;
            working |= atomic_load_explicit(&other->working, memory_order_relaxed);
        }
    }
}
