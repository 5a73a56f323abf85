/* Plans and runs the thin products. No sum is split among threads, so their number changes no bit. */
#include "thin.h"

#include "dnn/gemm_task.h"
#include "kernels.h"

#include <math.h>

#define FEWEST_ROWS 24
#define FEWEST_COLUMNS 64
#define PROJECTED_RANKS 8 /* more fill the vectors of a plain product */
#define TASK_COLUMNS 768  /* the most whose sums a task keeps in the first-level cache */
#define TASKS_PER_THREAD 4
#define PEAK_SHARE 0.8

typedef struct thin_plan {
    const thin_kernels *kernels;
    const block_kernels *moves;
    bool projects;
    int wide_input;
    /* The other operand and the result: as [ranks, columns] and [rows, ranks] if it projects, else the other way. */
    matrix wide, other, result;
    int64_t rows, columns, ranks;
    int64_t task_length; /* rows if it projects, else columns */
    int64_t pitch;
    thread_scratch scratch;
} thin_plan;

typedef struct thin_job {
    thin_plan plan; /* with the operands' data */
    float *workspace;
} thin_job;

static void project_rows(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const thin_job *job = argument;
    const thin_plan *plan = &job->plan;
    _Alignas(LINE_BYTES) float sums[THIN_ROWS * THIN_RANKS];
    const int64_t end = snug_min((task + 1) * plan->task_length, plan->rows);
    for (int64_t row = task * plan->task_length; row < end; row += THIN_ROWS) {
        const thin_block block = {matrix_at(plan->wide, row, 0),
                                  snug_min(THIN_ROWS, end - row),
                                  plan->columns,
                                  plan->ranks,
                                  sums,
                                  .long_rows = job->workspace,
                                  plan->pitch};
        plan->kernels->project(&block);
        store_block(plan->moves, matrix_at(plan->result, row, 0), float_matrix(sums, THIN_RANKS), block.rows,
                    plan->ranks);
    }
}

static void accumulate_columns(void *argument, int64_t task, int32_t thread)
{
    const thin_job *job = argument;
    const thin_plan *plan = &job->plan;
    _Alignas(LINE_BYTES) float factors[THIN_ROWS * THIN_RANKS] = {0};
    const int64_t column = task * plan->task_length;
    thin_block block = {.columns = snug_min(plan->task_length, plan->columns - column),
                        .ranks = plan->ranks,
                        .short_rows = factors,
                        .long_rows = scratch_of(plan->scratch, job->workspace, task, thread),
                        .pitch = plan->pitch};
    plan->moves->zero(block.long_rows, plan->pitch, round_up(plan->ranks, THIN_RANK_STEP), plan->pitch);
    for (int64_t row = 0; row < plan->rows; row += THIN_ROWS) {
        block.wide = matrix_at(plan->wide, row, column);
        block.rows = snug_min(THIN_ROWS, plan->rows - row);
        plan->moves->copy(float_matrix(factors, THIN_RANKS), matrix_at(plan->other, row, 0), block.rows, plan->ranks);
        plan->kernels->accumulate(&block);
    }
    store_block(plan->moves, matrix_at(plan->result, 0, column), float_matrix(block.long_rows, plan->pitch),
                plan->ranks, block.columns);
}

static snug_status run_thin(snug_host *host, const snug_launch *launch)
{
    thin_job job = {*(const thin_plan *)launch->prepared, launch->workspace};
    thin_plan *plan = &job.plan;
    plan->wide.data = launch->inputs[plan->wide_input].data;
    plan->other.data = launch->inputs[!plan->wide_input].data;
    plan->result.data = launch->outputs[0].data;
    if (plan->projects) {
        plan->moves->zero(job.workspace, plan->pitch, round_up(plan->ranks, THIN_RANK_STEP), plan->pitch);
        plan->moves->copy(float_matrix(job.workspace, plan->pitch), plan->other, plan->ranks, plan->columns);
    }
    host->parallel_for(host, ceil_div(plan->projects ? plan->rows : plan->columns, plan->task_length),
                       plan->projects ? project_rows : accumulate_columns, &job);
    return SNUG_OK;
}

/* It has no ranks if the product is not thin. */
static thin_plan read_thin(const gemm *work)
{
    const matrix a = work->operands[GEMM_A], b = work->operands[GEMM_B], c = work->operands[GEMM_C];
    const gemm_extent size = work->size;
    if (size.columns <= PROJECTED_RANKS && a.column_stride == 1)
        return (thin_plan){.projects = true, .wide = a, matrix_transposed(b), c, size.rows, size.depth, size.columns};
    if (size.columns <= THIN_RANKS && a.row_stride == 1)
        return (thin_plan){.wide = matrix_transposed(a), b, matrix_transposed(c), size.depth, size.rows, size.columns};
    if (size.rows <= THIN_RANKS && b.column_stride == 1 && a.row_stride == 1)
        return (thin_plan){.wide_input = 1, b, matrix_transposed(a), c, size.depth, size.columns, size.rows};
    return (thin_plan){0};
}

bool thin_suits(const gemm *work)
{
    const thin_plan plan = read_thin(work);
    return plan.ranks > 1 && plan.rows >= FEWEST_ROWS && plan.columns >= FEWEST_COLUMNS && work->batch_rank == 0 &&
           snug_dtype_is_float(work->operands[GEMM_B].dtype) && !work->operands[GEMM_ADDEND].dtype &&
           !work->operands[GEMM_RELU_MASK].dtype;
}

static const thin_kernels *thin_kernels_of(const cpu_state *cpu)
{
#ifdef __x86_64__
    if (cpu->level != CPU_BASELINE)
        return cpu->level == CPU_AVX512 ? &thin_kernels_avx512 : &thin_kernels_avx2;
#endif
    (void)cpu;
    return &thin_kernels_baseline;
}

snug_status choose_thin(snug_host *host, snug_offer *offer, const gemm *work, snug_choice *out_choice)
{
    thin_plan *plan = out_choice->prepared = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = read_thin(work);
    plan->kernels = thin_kernels_of(host->self);
    plan->moves = blocks_of(host);
    const int64_t ranks = round_up(plan->ranks, THIN_RANK_STEP), threads = host->threads;
    const int64_t column_tasks = round_up(ceil_div(plan->columns, TASK_COLUMNS), threads);
    plan->task_length = plan->projects ? piece_length(plan->rows, threads * TASKS_PER_THREAD, THIN_ROWS)
                                       : piece_length(plan->columns, column_tasks, THIN_COLUMN_STEP);
    plan->pitch = padded_pitch(plan->projects ? plan->columns : plan->task_length);
    const int64_t tasks = ceil_div(plan->projects ? plan->rows : plan->columns, plan->task_length);
    int64_t floats = 0;
    plan->scratch = reserve_scratch(&floats, ranks * plan->pitch, plan->projects ? 1 : tasks, threads);
    const thread_rates rates = rates_of(host);
    const double elements = (double)plan->rows * (double)plan->columns / (double)snug_min(tasks, threads);
    out_choice->seconds = fmax(2 * elements * (double)ranks / (PEAK_SHARE * rates.flops),
                               elements * (double)snug_dtype_bytes(plan->wide.dtype) / rates.bytes);
    out_choice->name = "thin";
    out_choice->workspace_bytes = floats * (int64_t)sizeof(float);
    out_choice->run = run_thin;
    return SNUG_OK;
}
