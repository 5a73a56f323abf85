#include "product.h"

#define SUM_TASK_FLOATS 8192
#define SHORT_ROW 128

typedef struct product_job {
    const product *plan;
    matrix operands[PRODUCT_OPERANDS];
    float *workspace;
} product_job;

/* One task: its operands whole, where its share starts, and how large that is. */
typedef struct share {
    const product *plan;
    matrix a, b, c, addend, rectified;
    product_extent first, size;
    float *room;
} share;

/* Either side may lie by rows or by columns. */
static void store_block(const block_kernels *kernels, matrix to, matrix from, int64_t rows, int64_t columns)
{
    if (to.column_stride == 1)
        kernels->copy(to, from, rows, columns);
    else
        kernels->copy(matrix_transposed(to), matrix_transposed(from), columns, rows);
}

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

/* `done` is how much of the task's depth came before this block. */
static void multiply_strip(const share *task, block_product *block, int64_t strip_row, int64_t done)
{
    const product *plan = task->plan;
    const int64_t row = task->first.rows + strip_row;
    const bool scatters = plan->form == PRODUCT_SCATTER, staged = product_stages(plan);
    const bool holds_sums = !scatters && block->depth < task->size.depth;
    const matrix sums =
        staged ? matrix_at(float_matrix(task->room + plan->staging, plan->task.columns), holds_sums ? strip_row : 0, 0)
               : matrix_at(task->c, row, task->first.columns);
    block->a = left_strip(task, row, block->rows, task->first.depth + done, block->depth);
    block->c = sums.data;
    block->addend = done == 0 || scatters ? NULL : block->c;
    block->addend_pitch = block->c_pitch = sums.row_stride;
    if (done == 0 && task->addend.dtype)
        set_addend(plan->kernels, block, matrix_at(task->addend, row, task->first.columns));
    plan->kernels->multiply(block);
    const bool complete = done + block->depth == task->size.depth;
    if (complete && task->rectified.dtype)
        plan->kernels->rectify(block->c, block->c_pitch, matrix_at(task->rectified, row, task->first.columns),
                               block->rows, block->columns);
    if (scatters)
        patches_scatter(plan->kernels, plan->window, task->c,
                        (patch_block){row, block->rows, task->first.columns, block->columns, block->c, block->c_pitch});
    else if (staged && complete)
        store_block(plan->kernels, matrix_at(task->c, row, task->first.columns), sums, block->rows, block->columns);
}

/* The cache lines of a block that lies by rows or by columns. */
static fetch_runs lines_of(matrix block, int64_t rows, int64_t columns)
{
    const bool by_rows = block.column_stride == 1;
    const int64_t size = snug_dtype_bytes(block.dtype), count = by_rows ? rows : columns;
    const int64_t bytes = size * (by_rows ? columns : rows),
                  pitch = size * (by_rows ? block.row_stride : block.column_stride);
    if (!by_rows && block.row_stride != 1)
        return (fetch_runs){0};
    if (pitch <= bytes)
        return fetch_bytes(block.data, count * pitch);
    const int64_t lines = divide_up(bytes, LINE_BYTES);
    return count >= lines ? (fetch_runs){block.data, lines, LINE_BYTES, count, pitch}
                          : (fetch_runs){block.data, count, pitch, lines, LINE_BYTES};
}

/* Packing would otherwise wait for memory while nothing is computed. */
static void fetch_next(const share *task, block_product *block, int64_t row, int64_t done)
{
    const product *plan = task->plan;
    const bool last_strip = row + block->rows == task->size.rows;
    const int64_t next_row = last_strip ? 0 : row + block->rows, next = last_strip ? done + block->depth : done;
    const int64_t step = task->first.depth + next, depth = at_most(plan->depth_block, task->size.depth - next);
    memset(block->upcoming, 0, sizeof block->upcoming);
    if (task->rectified.dtype && done + block->depth == task->size.depth)
        block->upcoming[2] = lines_of(matrix_at(task->rectified, task->first.rows + row, task->first.columns),
                                      block->rows, block->columns);
    if (depth > 0 && product_packs_left(plan) && !product_gathers(plan))
        block->upcoming[0] = lines_of(matrix_at(task->a, task->first.rows + next_row, step),
                                      at_most(plan->strip, task->size.rows - next_row), depth);
    if (depth > 0 && last_strip)
        block->upcoming[1] = lines_of(matrix_at(task->b, step, task->first.columns), depth, block->columns);
}

static void multiply_share(const share *task)
{
    const product *plan = task->plan;
    int64_t done = 0;
    do {
        block_product block = {.columns = task->size.columns,
                               .depth = at_most(plan->depth_block, task->size.depth - done)};
        block.b = right_block(task, task->first.depth + done, block.depth);
        for (int64_t row = 0; row < task->size.rows; row += plan->strip) {
            block.rows = at_most(plan->strip, task->size.rows - row);
            fetch_next(task, &block, row, done);
            multiply_strip(task, &block, row, done);
        }
        done += block.depth;
    } while (done < task->size.depth);
}

static matrix batch_operand(const product_job *job, int operand, int64_t batch)
{
    int64_t offset = 0;
    for (int32_t axis = job->plan->batch_rank - 1; axis >= 0; axis--) {
        offset += batch % job->plan->batch[axis].length * job->plan->batch[axis].strides[operand];
        batch /= job->plan->batch[axis].length;
    }
    return job->operands[operand].data ? matrix_shifted(job->operands[operand], offset) : job->operands[operand];
}

/* Takes one digit of a task's number, which says where the task starts along an axis. */
static void take_piece(int64_t *number, int64_t total, int64_t piece, int64_t *out_first, int64_t *out_length)
{
    const int64_t pieces = at_least(divide_up(total, piece), 1);
    *out_first = *number % pieces * piece;
    *out_length = at_most(piece, total - *out_first);
    *number /= pieces;
}

static float *part_of(const product_job *job, int64_t batch, int64_t part)
{
    const product *plan = job->plan;
    return job->workspace + plan->parts + (batch * depth_parts(plan) + part) * plan->size.rows * plan->size.columns;
}

static void run_task(void *argument, int64_t number, int32_t thread)
{
    const product_job *job = argument;
    const product *plan = job->plan;
    share task = {.plan = plan, .room = room_of(plan->rooms, job->workspace, number, thread)};
    take_piece(&number, plan->size.columns, plan->task.columns, &task.first.columns, &task.size.columns);
    take_piece(&number, plan->size.rows, plan->task.rows, &task.first.rows, &task.size.rows);
    take_piece(&number, plan->size.depth, plan->task.depth, &task.first.depth, &task.size.depth);
    task.a = batch_operand(job, PRODUCT_A, number);
    task.b = batch_operand(job, PRODUCT_B, number);
    task.c = depth_parts(plan) == 1
                 ? batch_operand(job, PRODUCT_C, number)
                 : float_matrix(part_of(job, number, task.first.depth / plan->task.depth), plan->size.columns);
    task.rectified = batch_operand(job, PRODUCT_RECTIFIED, number);
    if (task.first.depth == 0)
        task.addend = batch_operand(job, PRODUCT_ADDEND, number);
    multiply_share(&task);
}

static product_job job_of(const product *plan, void *const data[PRODUCT_OPERANDS], float *workspace)
{
    product_job job = {.plan = plan, .workspace = workspace};
    for (int operand = 0; operand < PRODUCT_OPERANDS; operand++) {
        job.operands[operand] = plan->operands[operand];
        job.operands[operand].data = data[plan->swapped && operand <= PRODUCT_B ? 1 - operand : operand];
    }
    return job;
}

void product_run(snug_host *host, const product *plan, void *const data[PRODUCT_OPERANDS], float *workspace)
{
    product_job job = job_of(plan, data, workspace);
    host->parallel_for(host, product_tasks(plan), run_task, &job);
    for (int64_t batch = 0; depth_parts(plan) > 1 && batch < product_batches(plan); batch++)
        add_up_parts(host, batch_operand(&job, PRODUCT_C, batch), part_of(&job, batch, 0), depth_parts(plan),
                     plan->size.rows, plan->size.columns);
}

void product_run_alone(const product *plan, void *const data[PRODUCT_OPERANDS], float *workspace)
{
    product_job job = job_of(plan, data, workspace);
    for (int64_t task = 0, tasks = product_tasks(plan); task < tasks; task++)
        run_task(&job, task, 0);
}

typedef struct sum_job {
    const block_kernels *kernels;
    matrix to, first_part;
    int64_t count, rows, columns, task_rows;
} sum_job;

static void add_up_rows(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const sum_job *job = argument;
    const int64_t row = task * job->task_rows, rows = at_most(job->task_rows, job->rows - row);
    const matrix sums = matrix_at(job->first_part, row, 0);
    const int64_t part_floats = job->rows * job->columns;
    job->kernels->add(sums.data, 0, (float *)sums.data + part_floats, part_floats, job->count - 1, rows * job->columns);
    store_block(job->kernels, matrix_at(job->to, row, 0), sums, rows, job->columns);
}

void add_up_parts(snug_host *host, matrix to, float *parts, int64_t count, int64_t rows, int64_t columns)
{
    sum_job job = {blocks_of(host),
                   to,
                   float_matrix(parts, columns),
                   count,
                   rows,
                   columns,
                   piece_length(SUM_TASK_FLOATS, columns, 8)};
    host->parallel_for(host, divide_up(rows, job.task_rows), add_up_rows, &job);
}
