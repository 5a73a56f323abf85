#include "product_task.h"

#include <sched.h>

#define SHORT_ROW 128
/* Polls that take a little longer than packing a block. After those, the other thread has probably lost its core. */
#define PATIENCE 4096

static matrix gather_strip(const share *task, int64_t row, int64_t rows, int64_t step, int64_t depth)
{
    const product *plan = task->plan;
    float *room = task->room + plan->patches;
    const bool transposed = plan->form == PRODUCT_GATHER_TRANSPOSED;
    const matrix held = float_matrix(room, transposed ? odd_lines(plan->strip) : plan->depth_block);
    patches_gather(plan->kernels, plan->window, task->a,
                   transposed ? (patch_block){step, depth, row, rows, room, held.row_stride}
                              : (patch_block){row, rows, step, depth, room, held.row_stride});
    return transposed ? matrix_transposed(held) : held;
}

static panels left_strip(const share *task, int64_t row, int64_t rows, int64_t step, int64_t depth)
{
    const product *plan = task->plan;
    const matrix a = product_gathers(plan) ? gather_strip(task, row, rows, step, depth) : matrix_at(task->a, row, step);
    return product_packs_left(plan) ? plan->kernels->pack_left(task->room + plan->left, a, rows, depth)
                                    : left_in_place(a);
}

static panels right_block(const share *task, int64_t step, int64_t depth)
{
    const product *plan = task->plan;
    const matrix b = matrix_at(task->b, step, task->first.columns);
    /* Short rows that are used once or twice are not worth packing, if a whole vector can be read at their end. */
    if (plan->kernels->depth_step == 1 && is_float_rows(b) && b.row_stride <= SHORT_ROW &&
        task->size.rows <= 2 * TILE_ROWS && (plan->size.depth - step - depth) * b.row_stride >= LINE_FLOATS)
        return right_in_place(plan->kernels, b.data, b.row_stride);
    return plan->kernels->pack_right(task->room, b, depth, task->size.columns);
}

void set_addend(const block_kernels *kernels, block_product *block, matrix addend)
{
    if (!is_float_rows(addend)) {
        const matrix sums = float_matrix(block->c, block->c_pitch);
        kernels->copy(sums, addend, block->rows, block->columns);
        addend = sums;
    }
    block->addend = addend.data;
    block->addend_pitch = addend.row_stride;
}

static bool rounds_in_registers(const product *plan)
{
    const matrix *c = &plan->operands[PRODUCT_C];
    return plan->kernels->depth_step > 1 && c->dtype == SNUG_BF16 && c->column_stride == 1 && product_stages(plan) &&
           !plan->operands[PRODUCT_RECTIFIED].dtype;
}

/* `done` is how much of the task's depth came before this block. */
static void multiply_strip(const share *task, block_product *block, int64_t strip_row, int64_t done)
{
    const product *plan = task->plan;
    const int64_t row = task->first.rows + strip_row;
    const bool scatters = plan->form == PRODUCT_SCATTER, staged = product_stages(plan);
    const bool holds_sums = !scatters && block->depth < task->size.depth;
    const matrix sums = !staged      ? matrix_at(task->c, row, task->first.columns)
                        : holds_sums ? matrix_at(float_matrix(task->held_sums, plan->task.columns), strip_row, 0)
                                     : float_matrix(task->room + plan->staging, plan->task.columns);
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
    if (complete && task->rectified.dtype)
        plan->kernels->rectify(block->c, block->c_pitch, matrix_at(task->rectified, row, task->first.columns),
                               block->rows, block->columns);
    if (scatters)
        patches_scatter(plan->kernels, plan->window, task->c,
                        (patch_block){row, block->rows, task->first.columns, block->columns, block->c, block->c_pitch});
    else if (staged && complete && !block->rounded)
        store_block(plan->kernels, matrix_at(task->c, row, task->first.columns), sums, block->rows, block->columns);
}

static int64_t rows_at(place at)
{
    return snug_min(at.task->plan->strip, at.task->size.rows - at.row);
}

static int64_t depth_at(place at)
{
    return snug_min(at.task->plan->depth_block, at.task->size.depth - at.done);
}

static fetch_runs result_lines(place at, matrix like_result)
{
    const product_extent first = at.task->first;
    return lines_of(matrix_at(like_result, first.rows + at.row, first.columns), rows_at(at), at.task->size.columns);
}

/* While one strip is multiplied, the cache receives what the next one reads, and a share of the next right block. */
static void fetch_next(block_product *block, place now, place next, place next_block)
{
    const share *task = now.task;
    const product *plan = task->plan;
    const bool complete = now.done + block->depth == task->size.depth;
    fetch_runs *lines = memset(block->upcoming, 0, sizeof block->upcoming);
    if (complete && task->rectified.dtype)
        *lines++ = result_lines(now, task->rectified);
    if (complete && product_stages(plan) && plan->form != PRODUCT_SCATTER && !rounds_in_registers(plan))
        *lines++ = result_lines(now, task->c);
    if (next.task && !product_gathers(plan))
        *lines++ =
            lines_of(matrix_at(next.task->a, next.task->first.rows + next.row, next.task->first.depth + next.done),
                     rows_at(next), depth_at(next));
    if (next.task && next.done == 0 && next.task->addend.dtype)
        *lines++ = result_lines(next, next.task->addend);
    if (next_block.task) {
        const product_extent first = next_block.task->first;
        const matrix b = matrix_at(next_block.task->b, first.depth + next_block.done, first.columns);
        *lines = part_of_lines(lines_of(b, depth_at(next_block), next_block.task->size.columns), now.row,
                               now.row + block->rows, task->size.rows);
    }
}

static void run_strip(place now, panels b, place next, place next_block)
{
    block_product block = {.rows = rows_at(now), .columns = now.task->size.columns, .depth = depth_at(now), .b = b};
    fetch_next(&block, now, next, next_block);
    multiply_strip(now.task, &block, now.row, now.done);
}

/* Takes one strip, if more than `spared` are left. */
static bool claim(station *at, long long spared)
{
    long long left = atomic_load_explicit(&at->unclaimed, memory_order_relaxed);
    while (left > spared)
        if (atomic_compare_exchange_weak(&at->unclaimed, &left, left - 1))
            return true;
    return false;
}

static void relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static void multiply_block(place at, place next_block, station *own)
{
    const share *task = at.task;
    const int64_t strip = task->plan->strip;
    const panels b = right_block(task, task->first.depth + at.done, depth_at(at));
    int64_t left = ceil_div(task->size.rows, strip);
    if (own) {
        own->block = at;
        own->b = b;
        atomic_store_explicit(&own->claimed_by_helpers, 0, memory_order_relaxed);
        atomic_store_explicit(&own->done_by_helpers, 0, memory_order_relaxed);
        atomic_store_explicit(&own->unclaimed, left, memory_order_release);
    }
    for (; own ? claim(own, 0) : left > 0; left--, at.row += strip)
        run_strip(at, b, left > 1 ? (place){task, at.row + strip, at.done} : next_block, next_block);
    for (int64_t polls = 0; own && atomic_load(&own->done_by_helpers) < left; polls++) {
        if (polls < PATIENCE)
            relax();
        else
            sched_yield();
    }
}

void multiply_share(const share *task, const share *following, station *own)
{
    place at = {task, 0, 0};
    do {
        const int64_t done = at.done + depth_at(at);
        multiply_block(at, done < task->size.depth ? (place){task, 0, done} : (place){following, 0, 0}, own);
        at.done = done;
    } while (at.done < task->size.depth);
}

/* The owner has the last strip's operands in its cache, and would do it sooner. */
static bool help(station *other, float *room)
{
    if (!claim(other, 1))
        return false;
    share task = *other->block.task;
    task.room = room;
    const int64_t strip = task.plan->strip;
    const int64_t number = ceil_div(task.size.rows, strip) - 1 - atomic_fetch_add(&other->claimed_by_helpers, 1);
    const place now = {&task, number * strip, other->block.done};
    run_strip(now, other->b, (place){number > 0 ? &task : NULL, now.row - strip, now.done}, (place){0});
    atomic_fetch_add(&other->done_by_helpers, 1);
    return true;
}

void help_others(station *stations, int64_t count, int64_t own, float *room)
{
    bool working = true;
    for (int64_t polls = 0; working && polls < PATIENCE; relax()) {
        working = false;
        for (int64_t turn = 1; turn < count; turn++, polls++) {
            station *other = &stations[(own + turn) % count];
            while (help(other, room))
                polls = 0;
            working |= atomic_load_explicit(&other->working, memory_order_relaxed);
        }
    }
}
