/* Sums the weights' gradient with AMX: a row for each output channel, and in it a segment for each tap. Where a
 * dense band has few channels, a whole line of taps is one segment. */
#include "direct_weights.h"

#define TRANSPOSE_STEPS 200 /* the time to transpose one channel of one run of dy, in vector steps */
#define RELOADING_STEPS 8   /* the same, for loading and storing a sum */

typedef struct segments {
    int64_t count, taps; /* in each */
    int64_t groups;      /* of AMX_SIDE columns, in each */
} segments;

typedef struct tile_scratch {
    float *sums, *transposed;
    staged_box box;
    int32_t *group_offsets;
    int64_t pitch, floats;
} tile_scratch;

static segments segments_of(const direct_route *plan)
{
    const window_axis *columns = &plan->grid.axes[COLUMNS];
    const bool joined = columns->dilation == 1 && plan->band.strides[COLUMNS] == plan->rows;
    const int64_t taps = joined ? columns->taps : 1;
    return (segments){grid_taps(&plan->grid) / taps, taps, ceil_div(taps * plan->rows, AMX_SIDE)};
}

/* `scratch` may be NULL when only the size is wanted. */
static tile_scratch lay_out_scratch(const direct_route *plan, float *scratch)
{
    const segments cut = segments_of(plan);
    const int64_t groups = cut.count * cut.groups + plan->problem.bias;
    tile_scratch parts = {.pitch = padded_pitch(groups * AMX_SIDE)};
    parts.sums = take_scratch(scratch, &parts.floats, plan->columns * parts.pitch);
    parts.transposed = take_scratch(scratch, &parts.floats, TRANSPOSED_FLOATS);
    parts.box = take_staged_box(plan, scratch, &parts.floats);
    parts.group_offsets = take_scratch(scratch, &parts.floats, groups);
    return parts;
}

/* Returns their count. The bias has the last. */
static int64_t list_groups(const direct_route *plan, const gradient_task *task, const tile_scratch *scratch)
{
    const window_axis *lines = &plan->grid.axes[LINES], *columns = &plan->grid.axes[COLUMNS];
    const segments cut = segments_of(plan);
    const int64_t *strides = plan->band.strides;
    const int64_t count =
        list_offsets(scratch->group_offsets, 0, (int64_t[]){lines->taps, columns->taps / cut.taps, cut.groups},
                     (int64_t[]){lines->dilation * strides[LINES], columns->dilation * strides[COLUMNS], AMX_SIDE});
    if (!task->bias)
        return count;
    stage_ones(plan, &scratch->box);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only a plan lays out scratch with no memory
    scratch->group_offsets[count] = (int32_t)plan->band.words;
    return count + 1;
}

static void store_sums(const gradient_job *job, const gradient_task *task, const tile_scratch *scratch)
{
    const direct_route *plan = job->plan;
    const segments cut = segments_of(plan);
    const int64_t taps = grid_taps(&plan->grid), length = cut.groups * AMX_SIDE;
    const int64_t tap_pitch = cut.taps == 1 ? length : plan->rows;
    const int64_t even_taps = cut.taps * tap_pitch == length ? taps : cut.taps; /* that lie at one pitch */
    float *biases;
    const matrix dw = gradient_results(job, task, &biases);
    if (taps == 1)
        job->blocks->copy(dw, float_matrix(scratch->sums, scratch->pitch), task->dy.channels, task->x.channels);
    for (int64_t output = 0; output < task->dy.channels; output++) {
        float *sums = scratch->sums + output * scratch->pitch;
        for (int64_t tap = 0; taps > 1 && tap < taps; tap += even_taps)
            job->blocks->copy((matrix){matrix_at(dw, output, tap).data, dw.dtype, taps, 1},
                              matrix_transposed(float_matrix(sums + tap / cut.taps * length, tap_pitch)),
                              task->x.channels, even_taps);
        if (biases)
            biases[output] = sums[cut.count * length];
    }
}

static void sum_block(void *argument, int64_t number, int32_t thread)
{
    const gradient_job *job = argument;
    const direct_route *plan = job->plan;
    const tile_scratch scratch = lay_out_scratch(plan, scratch_of(plan->scratch, job->data->workspace, number, thread));
    const gradient_task task = gradient_task_at(job, number);
    prefetch_list prefetches;
    transposed_gemm work = {.rows = task.dy.channels,
                            .groups = list_groups(plan, &task, &scratch),
                            .dy = scratch.box.panels,
                            .panel_stride = panel_stride(plan),
                            .band = scratch.box.band,
                            .step_offsets = scratch.box.step_offsets,
                            .group_offsets = scratch.group_offsets,
                            .transposed = scratch.transposed,
                            .sums = scratch.sums,
                            .pitch = scratch.pitch,
                            .prefetches = prefetches.pieces};
    /* What a small box leaves unwritten is multiplied by zero, so it must be finite. */
    job->blocks->zero(scratch.box.band, 0, 1, plan->band.words);
    for (int64_t box = task.first_box; box < task.end_box; box++, work.adding = true) {
        work.depth = stage_box(plan, &task, &scratch.box, box);
        list_box_after(plan, &task, box, &prefetches);
        work.prefetch_count = prefetches.count;
        plan->kernels->multiply_transposed(&work);
    }
    store_sums(job, &task, &scratch);
}

static int64_t scratch_floats(const direct_route *plan)
{
    return lay_out_scratch(plan, NULL).floats;
}

static double box_flops(const direct_route *plan)
{
    const segments cut = segments_of(plan);
    const double rows = (double)snug_min(plan->columns, round_up(plan->grid.to_channels, AMX_SIDE));
    const double columns = (double)(cut.count * cut.groups * AMX_SIDE);
    const double runs = (double)ceil_div(box_steps(plan), AMX_SIDE);
    return 2 * rows * (columns * (runs * TILE_RUN_STEPS + RELOADING_STEPS) + runs * TRANSPOSE_STEPS);
}

const gradient_method amx_gradient = {sum_block, scratch_floats, box_flops};
