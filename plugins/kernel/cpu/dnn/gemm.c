/* Runs a planned GEMM as tasks, and reduces the partial sums of split-K. */
#include "gemm_task.h"

#define SUM_TASK_FLOATS 8192

typedef struct gemm_job {
    const gemm *plan;
    matrix operands[GEMM_OPERANDS];
    float *workspace;
    float *kept; /* optional */
    int64_t tasks;
    steal_queue *queues; /* one for each thread, or NULL with no work stealing */
    atomic_llong started;
} gemm_job;

static matrix batch_operand(const gemm_job *job, int operand, int64_t batch)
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

static float *part_of(const gemm_job *job, int64_t batch, int64_t part)
{
    const gemm *plan = job->plan;
    return job->workspace + plan->parts + (batch * split_k_parts(plan) + part) * plan->size.rows * plan->size.columns;
}

static gemm_task task_at(const gemm_job *job, int64_t number)
{
    const gemm *plan = job->plan;
    gemm_task task = {.plan = plan};
    take_piece(&number, plan->size.columns, plan->task.columns, &task.first.columns, &task.size.columns);
    task.kept = job->kept ? job->kept + number * task_strips(plan) * plan->kept_floats : NULL;
    take_piece(&number, plan->size.rows, plan->task.rows, &task.first.rows, &task.size.rows);
    take_piece(&number, plan->size.depth, plan->task.depth, &task.first.depth, &task.size.depth);
    task.a = batch_operand(job, GEMM_A, number);
    task.b = batch_operand(job, GEMM_B, number);
    task.c = split_k_parts(plan) == 1
                 ? batch_operand(job, GEMM_C, number)
                 : float_matrix(part_of(job, number, task.first.depth / plan->task.depth), plan->size.columns);
    task.relu_mask = batch_operand(job, GEMM_RELU_MASK, number);
    if (task.first.depth == 0 && job->operands[GEMM_ADDEND].data)
        task.addend = batch_operand(job, GEMM_ADDEND, number);
    return task;
}

static void run_task(void *argument, int64_t number, int32_t thread)
{
    gemm_job *job = argument;
    const gemm *plan = job->plan;
    const bool last = number + 1 == job->tasks || plan->scratch.by_task;
    gemm_task task = task_at(job, number);
    const gemm_task following = last ? task : task_at(job, number + 1);
    task.scratch = scratch_of(plan->scratch, job->workspace, number, thread);
    task.held_sums = task.scratch + plan->staging;
    if (!job->queues) {
        multiply_task(&task, last ? NULL : &following, NULL);
        return;
    }
    const int64_t own = plan->scratch.by_task ? number : thread;
    atomic_store(&job->queues[own].working, true);
    atomic_fetch_add(&job->started, 1);
    multiply_task(&task, last ? NULL : &following, &job->queues[own]);
    atomic_store(&job->queues[own].working, false);
    if (atomic_load(&job->started) == job->tasks)
        steal_work(job->queues, plan->queue_count, own, task.scratch);
}

static void pack_strip(void *argument, int64_t number, int32_t thread)
{
    (void)thread;
    const gemm_job *job = argument;
    const gemm *plan = job->plan;
    const gemm_task task = task_at(job, number / task_strips(plan) * ceil_div(plan->size.columns, plan->task.columns));
    pack_kept_strip(&task, number % task_strips(plan));
}

static void open_job(gemm_job *job, const gemm *plan, void *const data[GEMM_OPERANDS], float *workspace)
{
    *job = (gemm_job){.plan = plan, .workspace = workspace, .tasks = gemm_tasks(plan)};
    for (int operand = 0; operand < GEMM_OPERANDS; operand++) {
        job->operands[operand] = plan->operands[operand];
        job->operands[operand].data = data[plan->swapped && operand <= GEMM_B ? 1 - operand : operand];
    }
    job->queues = plan->queue_count ? (steal_queue *)(workspace + plan->queues) : NULL;
    for (int64_t i = 0; i < plan->queue_count; i++) {
        atomic_init(&job->queues[i].working, false);
        atomic_init(&job->queues[i].unclaimed, 0);
    }
}

void gemm_run(snug_host *host, const gemm *plan, void *const data[GEMM_OPERANDS], float *workspace)
{
    gemm_job job;
    open_job(&job, plan, data, workspace);
    if (plan->kept_floats) {
        job.kept = workspace + plan->kept;
        host->parallel_for(host, gemm_strips(plan), pack_strip, &job);
    }
    host->parallel_for(host, job.tasks, run_task, &job);
    for (int64_t batch = 0; split_k_parts(plan) > 1 && batch < gemm_batches(plan); batch++)
        reduce_partials(host, batch_operand(&job, GEMM_C, batch), part_of(&job, batch, 0), split_k_parts(plan),
                        plan->size.rows, plan->size.columns);
}

void gemm_run_alone(const gemm *plan, void *const data[GEMM_OPERANDS], float *workspace)
{
    gemm_job job;
    open_job(&job, plan, data, workspace);
    for (int64_t task = 0; task < job.tasks; task++)
        run_task(&job, task, 0);
}

typedef struct sum_job {
    const block_kernels *kernels;
    matrix to, first_part;
    int64_t count, rows, columns, task_rows;
} sum_job;

static void reduce_rows(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const sum_job *job = argument;
    const int64_t row = task * job->task_rows, rows = snug_min(job->task_rows, job->rows - row);
    const matrix sums = matrix_at(job->first_part, row, 0);
    const int64_t part_floats = job->rows * job->columns;
    job->kernels->add(sums.data, 0, (float *)sums.data + part_floats, part_floats, job->count - 1, rows * job->columns);
    store_block(job->kernels, matrix_at(job->to, row, 0), sums, rows, job->columns);
}

void reduce_partials(snug_host *host, matrix to, float *parts, int64_t count, int64_t rows, int64_t columns)
{
    sum_job job = {blocks_of(host),
                   to,
                   float_matrix(parts, columns),
                   count,
                   rows,
                   columns,
                   piece_length(SUM_TASK_FLOATS, columns, 8)};
    host->parallel_for(host, ceil_div(rows, job.task_rows), reduce_rows, &job);
}
