/* Sums the weights' gradient with vectors: a row for each tap of each input channel, and a column for each output. */
#include "direct_weights.h"

typedef struct gradient_scratch {
    float *sums;
    staged_box box;
    int32_t *row_offsets, *c_offsets;
    int64_t floats;
} gradient_scratch;

static int64_t sum_pitch(const direct_route *plan)
{
    return padded_pitch(snug_min(plan->columns, plan->grid.to_channels));
}

/* `scratch` may be NULL when only the size is wanted. */
static gradient_scratch lay_out_scratch(const direct_route *plan, float *scratch)
{
    const int64_t rows = plan->rows * grid_taps(&plan->grid) + 1;
    gradient_scratch parts = {.floats = 0};
    parts.sums = take_scratch(scratch, &parts.floats, rows * sum_pitch(plan));
    parts.box = take_staged_box(plan, scratch, &parts.floats);
    parts.row_offsets = take_scratch(scratch, &parts.floats, rows);
    parts.c_offsets = take_scratch(scratch, &parts.floats, rows);
    return parts;
}

/* Rows are computed with the channels innermost, as the band has them, and stored with the taps innermost. */
static int64_t list_rows(const gradient_job *job, const gradient_task *task, const gradient_scratch *scratch)
{
    const direct_route *plan = job->plan;
    const window_axis *lines = &plan->grid.axes[LINES], *columns = &plan->grid.axes[COLUMNS];
    const int64_t size[] = {lines->taps, columns->taps, task->x.channels}, pitch = sum_pitch(plan);
    const int64_t *strides = plan->band.strides;
    list_offsets(scratch->row_offsets, 0, size,
                 (int64_t[]){lines->dilation * strides[LINES], columns->dilation * strides[COLUMNS], 1});
    const int64_t rows = list_offsets(scratch->c_offsets, 0, size,
                                      (int64_t[]){columns->taps * pitch, pitch, grid_taps(&plan->grid) * pitch});
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a plan lays out scratch with no memory
    scratch->row_offsets[rows] = (int32_t)plan->band.words;
    scratch->c_offsets[rows] = (int32_t)(rows * pitch);
    if (task->bias)
        stage_ones(plan, &scratch->box);
    return rows + task->bias;
}

static void store_sums(const gradient_job *job, const gradient_task *task, float *sums)
{
    const int64_t rows = task->x.channels * grid_taps(&job->plan->grid), pitch = sum_pitch(job->plan);
    float *biases;
    job->blocks->copy(gradient_results(job, task, &biases), matrix_transposed(float_matrix(sums, pitch)),
                      task->dy.channels, rows);
    if (biases)
        memcpy(biases, sums + rows * pitch, (size_t)task->dy.channels * sizeof *sums);
}

static void sum_block(void *argument, int64_t number, int32_t thread)
{
    const gradient_job *job = argument;
    const direct_route *plan = job->plan;
    const gradient_scratch scratch =
        lay_out_scratch(plan, scratch_of(plan->scratch, job->data->workspace, number, thread));
    const gradient_task task = gradient_task_at(job, number);
    prefetch_list prefetches;
    indirect_gemm work = {.rows = list_rows(job, &task, &scratch),
                          .columns = round_up(task.dy.channels, plan->kernels->lanes),
                          .a = scratch.box.band,
                          .row_offsets = scratch.row_offsets,
                          .step_offsets = scratch.box.step_offsets,
                          .c_offsets = scratch.c_offsets,
                          .b = scratch.box.panels,
                          .panel_stride = panel_stride(plan),
                          .c = scratch.sums,
                          .run = box_steps(plan) - 1,
                          .adds_in_cache = true,
                          .dtype = SNUG_F32,
                          .prefetches = prefetches.pieces};
    for (int64_t box = task.first_box; box < task.end_box; box++, work.addend = scratch.sums) {
        work.depth = stage_box(plan, &task, &scratch.box, box);
        list_box_after(plan, &task, box, &prefetches);
        work.prefetch_count = prefetches.count;
        plan->kernels->multiply(&work);
    }
    store_sums(job, &task, scratch.sums);
}

static int64_t scratch_floats(const direct_route *plan)
{
    return lay_out_scratch(plan, NULL).floats;
}

static double box_flops(const direct_route *plan)
{
    const int64_t columns = snug_min(plan->columns, round_up(plan->grid.to_channels, plan->kernels->lanes));
    return 2.0 * (double)(round_up(plan->rows * grid_taps(&plan->grid), 2) * columns) *
           (double)(box_steps(plan) + TILE_OVERHEAD_STEPS);
}

const gradient_method vector_gradient = {sum_block, scratch_floats, box_flops};
