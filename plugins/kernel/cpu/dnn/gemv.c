/* A product with one row, as in decoding. Its time is that of reading the right operand, of which each thread takes
 * some columns. */
#include "gemm.h"

#define THREAD_BYTES (32 << 10) /* the least that is worth another thread */
#define TASK_BYTES \
    (512 << 10) /* and another task, which lets a thread help a late one but starts with a wait for memory */
#define TASKS_PER_THREAD 8

typedef struct gemv_job {
    const gemm *plan;
    matrix at[GEMM_RELU_MASK];
    float *row, *sums; /* the left operand and the result, in float32 */
} gemv_job;

bool gemv_suits(const gemm *work)
{
    const matrix *b = &work->operands[GEMM_B];
    const bool rounds =
        work->operands[GEMM_A].dtype != SNUG_F32 && b->dtype != work->operands[GEMM_A].dtype && !is_quantized(b->dtype);
    return work->size.rows == 1 && work->batch_rank == 0 && work->size.depth > 0 && work->size.columns > 1 && !rounds &&
           (b->row_stride == 1 || (b->column_stride == 1 && !is_quantized(b->dtype))) &&
           work->operands[GEMM_C].column_stride == 1 && !work->operands[GEMM_RELU_MASK].dtype;
}

int64_t gemv_tasks(const snug_host *host, int64_t bytes)
{
    const int64_t threads = clamp(bytes / THREAD_BYTES, 1, host->threads);
    return threads > 1 ? threads * clamp(bytes / threads / TASK_BYTES, 1, TASKS_PER_THREAD) : 1;
}

double gemv_seconds(const snug_host *host, int64_t bytes, int64_t tasks)
{
    return (double)bytes / (rates_of(host).bytes * (double)snug_min(tasks, host->threads));
}

void gemv_plan(const snug_host *host, gemm *work, int64_t *workspace_floats)
{
    const matrix *b = &work->operands[GEMM_B];
    const int64_t bytes = weight_bytes(b->dtype, work->size.depth * work->size.columns);
    /* A task's share of a matrix that lies by rows is a piece of each, which is best left long. */
    const int64_t tasks = snug_min(gemv_tasks(host, bytes), b->row_stride == 1 ? INT64_MAX : host->threads);
    work->is_gemv = true;
    work->kernels = blocks_of(host);
    work->task.columns = piece_length(work->size.columns, tasks, LINE_FLOATS);
    work->left = reserve_floats(workspace_floats, work->size.depth);
    work->staging = reserve_floats(workspace_floats, work->size.columns);
    work->seconds = gemv_seconds(host, bytes, tasks);
}

static void multiply_columns(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const gemv_job *job = argument;
    const gemm *plan = job->plan;
    const int64_t first = task * plan->task.columns, columns = snug_min(plan->task.columns, plan->size.columns - first);
    const matrix sums = float_matrix(job->sums + first, columns);
    if (job->at[GEMM_ADDEND].dtype)
        plan->kernels->copy(sums, matrix_at(job->at[GEMM_ADDEND], 0, first), 1, columns);
    else
        plan->kernels->zero(sums.data, columns, 1, columns);
    plan->kernels->gemv(sums.data, job->row, weights_at(job->at[GEMM_B], 0, first), plan->size.depth, columns);
    plan->kernels->copy(matrix_at(job->at[GEMM_C], 0, first), sums, 1, columns);
}

void gemv_run(snug_host *host, const gemm *plan, void *const data[GEMM_OPERANDS], float *workspace)
{
    gemv_job job = {plan, .row = workspace + plan->left, .sums = workspace + plan->staging};
    for (int operand = 0; operand < GEMM_RELU_MASK; operand++) {
        job.at[operand] = plan->operands[operand];
        job.at[operand].data = data[operand];
    }
    plan->kernels->copy(float_matrix(job.row, plan->size.depth), job.at[GEMM_A], 1, plan->size.depth);
    host->parallel_for(host, ceil_div(plan->size.columns, plan->task.columns), multiply_columns, &job);
}
