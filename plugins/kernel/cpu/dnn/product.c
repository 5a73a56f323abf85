#include "product_task.h"

#define SUM_TASK_FLOATS 8192

typedef struct product_job {
    const product *plan;
    matrix operands[PRODUCT_OPERANDS];
    float *workspace;
    int64_t tasks;
    station *stations; /* one for each room, or NULL where threads do not help each other */
    atomic_llong started;
} product_job;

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
    const int64_t pieces = snug_max(ceil_div(total, piece), 1);
    *out_first = *number % pieces * piece;
    *out_length = snug_min(piece, total - *out_first);
    *number /= pieces;
}

static float *part_of(const product_job *job, int64_t batch, int64_t part)
{
    const product *plan = job->plan;
    return job->workspace + plan->parts + (batch * depth_parts(plan) + part) * plan->size.rows * plan->size.columns;
}

static share share_of(const product_job *job, int64_t number)
{
    const product *plan = job->plan;
    share task = {.plan = plan};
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
    return task;
}

static void run_task(void *argument, int64_t number, int32_t thread)
{
    product_job *job = argument;
    const product *plan = job->plan;
    const bool last = number + 1 == job->tasks || plan->rooms.by_task;
    share task = share_of(job, number);
    const share following = last ? task : share_of(job, number + 1);
    task.room = room_of(plan->rooms, job->workspace, number, thread);
    task.held_sums = task.room + plan->staging;
    if (!job->stations) {
        multiply_share(&task, last ? NULL : &following, NULL);
        return;
    }
    const int64_t own = plan->rooms.by_task ? number : thread;
    atomic_store(&job->stations[own].working, true);
    atomic_fetch_add(&job->started, 1);
    multiply_share(&task, last ? NULL : &following, &job->stations[own]);
    atomic_store(&job->stations[own].working, false);
    if (atomic_load(&job->started) == job->tasks)
        help_others(job->stations, plan->station_count, own, task.room);
}

static void open_job(product_job *job, const product *plan, void *const data[PRODUCT_OPERANDS], float *workspace)
{
    *job = (product_job){.plan = plan, .workspace = workspace, .tasks = product_tasks(plan)};
    for (int operand = 0; operand < PRODUCT_OPERANDS; operand++) {
        job->operands[operand] = plan->operands[operand];
        job->operands[operand].data = data[plan->swapped && operand <= PRODUCT_B ? 1 - operand : operand];
    }
    job->stations = plan->station_count ? (station *)(workspace + plan->stations) : NULL;
    for (int64_t i = 0; i < plan->station_count; i++) {
        atomic_init(&job->stations[i].working, false);
        atomic_init(&job->stations[i].unclaimed, 0);
    }
}

void product_run(snug_host *host, const product *plan, void *const data[PRODUCT_OPERANDS], float *workspace)
{
    product_job job;
    open_job(&job, plan, data, workspace);
    host->parallel_for(host, job.tasks, run_task, &job);
    for (int64_t batch = 0; depth_parts(plan) > 1 && batch < product_batches(plan); batch++)
        add_up_parts(host, batch_operand(&job, PRODUCT_C, batch), part_of(&job, batch, 0), depth_parts(plan),
                     plan->size.rows, plan->size.columns);
}

void product_run_alone(const product *plan, void *const data[PRODUCT_OPERANDS], float *workspace)
{
    product_job job;
    open_job(&job, plan, data, workspace);
    for (int64_t task = 0; task < job.tasks; task++)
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
    const int64_t row = task * job->task_rows, rows = snug_min(job->task_rows, job->rows - row);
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
    host->parallel_for(host, ceil_div(rows, job.task_rows), add_up_rows, &job);
}
