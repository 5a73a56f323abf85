/* The weights' gradient by the direct route. A task keeps the sums for a block of channels on either side in its
 * cache, and pixels are the depth. This file cuts the work and moves its operands. */
#include "direct_weights.h"

#include <math.h>

#define BOX_STEPS 256
#define LEAST_BOX_STEPS 32
#define MOST_BLOCK_CHANNELS 256
#define PAIR_OF_ONES 0x1.007Fp0F
#define TILE_STAGING_COST 0.5   /* AMX leaves little time in which to prefetch */
#define PART_FLOATS (256 << 10) /* of partial sums for each thread */

static int64_t block_count(const direct_route *plan)
{
    const window_grid *grid = &plan->grid;
    return grid->groups * ceil_div(grid->from_channels, plan->rows) * ceil_div(grid->to_channels, plan->columns);
}

static int64_t all_outputs(const direct_route *plan)
{
    return plan->grid.groups * plan->grid.to_channels;
}

static int64_t filter_length(const direct_route *plan)
{
    return plan->grid.from_channels * grid_taps(&plan->grid);
}

gradient_task gradient_task_at(const gradient_job *job, int64_t number)
{
    const direct_route *plan = job->plan;
    const window_grid *grid = &plan->grid;
    const int64_t down = ceil_div(grid->from_channels, plan->rows), across = ceil_div(grid->to_channels, plan->columns);
    gradient_task task = {.group = number / down / across % grid->groups,
                          .input = number % down * plan->rows,
                          .output = number / down % across * plan->columns,
                          .part = number / block_count(plan)};
    task.first_box = box_count(grid) * task.part / plan->parts;
    task.end_box = box_count(grid) * (task.part + 1) / plan->parts;
    task.x = from_images(grid, job->data->x, plan->problem.dtype, task.group * grid->from_channels + task.input,
                         snug_min(plan->rows, grid->from_channels - task.input));
    task.dy = to_images(grid, job->data->y, plan->problem.dtype, task.group * grid->to_channels + task.output,
                        snug_min(plan->columns, grid->to_channels - task.output));
    task.bias = plan->problem.bias && plan->route.sums_bias && task.input == 0;
    return task;
}

staged_box take_staged_box(const direct_route *plan, float *scratch, int64_t *used)
{
    staged_box parts;
    /* A tile of AMX may start at the band's last word. */
    parts.band = take_scratch(scratch, used,
                              plan->band.words * (1 + (plan->problem.bias || quantizes(plan->kernels))) + AMX_SIDE);
    parts.panels = take_scratch(scratch, used, ceil_div(plan->columns, plan->kernels->panel) * panel_stride(plan));
    parts.step_offsets = take_scratch(scratch, used, box_steps(plan));
    return parts;
}

void stage_ones(const direct_route *plan, const staged_box *scratch)
{
    for (int64_t word = 0; word < plan->band.words; word++)
        scratch->band[plan->band.words + word] = plan->kernels->word_terms == 1 ? 1 : PAIR_OF_ONES;
}

static void stage_x(const direct_route *plan, pixel_box x, const place_box *box, float *band)
{
    float *pixels = open_band(&plan->grid, box, &x, &plan->band, band), *scales = band + plan->band.words;
    if (!quantizes(plan->kernels)) {
        plan->kernels->stage_images(pixels, plan->band.strides, &x);
        return;
    }
    plan->kernels->quantize_images(pixels, plan->band.strides, &x, scales);
    const window_axis *lines = &plan->grid.axes[LINES], *columns = &plan->grid.axes[COLUMNS];
    for (int64_t tap = 1; tap < grid_taps(&plan->grid); tap++)
        memcpy(scales + tap / columns->taps * lines->dilation * plan->band.strides[LINES] +
                   tap % columns->taps * columns->dilation * plan->band.strides[COLUMNS],
               scales, (size_t)x.channels * sizeof *scales);
}

int64_t stage_box(const direct_route *plan, const gradient_task *task, const staged_box *scratch, int64_t number)
{
    const conv_kernels *kernels = plan->kernels;
    const place_box box = box_at(&plan->grid, number);
    const pixel_box dy = written_pixels(&plan->grid, &box, task->dy);
    const int64_t size[] = {ceil_div(box.size[IMAGES], kernels->word_terms), box.size[LINES], box.size[COLUMNS]};
    const int64_t steps = list_offsets(scratch->step_offsets, 0, size, plan->band.steps);
    stage_x(plan, task->x, &box, scratch->band);
    for (int64_t column = 0; column < dy.channels; column += kernels->panel) {
        pixel_box part = dy;
        part.data = element_after(dy.data, dy.dtype, column);
        part.channels = snug_min(dy.channels - column, kernels->panel);
        const int64_t pitch = panel_pitch(kernels, part.channels), line = size[COLUMNS] * pitch;
        const int64_t strides[] = {size[LINES] * line, line, pitch};
        float *panel = scratch->panels + column / kernels->panel * panel_stride(plan);
        if (quantizes(kernels))
            kernels->quantize_images(panel, strides, &part, panel + steps * pitch);
        else
            kernels->stage_images(panel, strides, &part);
    }
    if (quantizes(kernels))
        scratch->step_offsets[steps] = (int32_t)plan->band.words;
    return steps + quantizes(kernels);
}

void list_box_after(const direct_route *plan, const gradient_task *task, int64_t number, prefetch_list *list)
{
    list->count = 0;
    if (number + 1 == task->end_box)
        return;
    const place_box box = box_at(&plan->grid, number + 1);
    pixel_box x = task->x;
    read_pixels(&plan->grid, &box, &x, (int64_t[BOX_AXES]){0});
    list_prefetches(list, x);
    list_prefetches(list, written_pixels(&plan->grid, &box, task->dy));
}

static float *partial_biases(const gradient_job *job)
{
    return job->data->workspace + job->plan->parts * all_outputs(job->plan) * filter_length(job->plan);
}

matrix gradient_results(const gradient_job *job, const gradient_task *task, float **out_biases)
{
    const direct_route *plan = job->plan;
    const int64_t output = task->part * all_outputs(plan) + task->group * plan->grid.to_channels + task->output;
    const bool whole = plan->parts == 1;
    const matrix dw = whole ? (matrix){job->data->w, plan->problem.weight_dtype, filter_length(plan), 1}
                            : float_matrix(job->data->workspace, filter_length(plan));
    *out_biases = task->bias ? (whole ? job->data->bias : partial_biases(job)) + output : NULL;
    return matrix_at(dw, output, task->input * grid_taps(&plan->grid));
}

static const gradient_method *method_of(const direct_route *plan)
{
    return uses_amx(plan->kernels) ? &amx_gradient : &vector_gradient;
}

static void run_gradient(snug_host *host, const conv_route *route, const conv_data *data)
{
    const direct_route *plan = (const direct_route *)route;
    gradient_job job = {plan, blocks_of(host), data};
    host->parallel_for(host, plan->parts * block_count(plan), method_of(plan)->sum_block, &job);
    if (plan->parts == 1)
        return;
    const int64_t outputs = all_outputs(plan), filter = filter_length(plan);
    reduce_partials(host, (matrix){data->w, plan->problem.weight_dtype, filter, 1}, data->workspace, plan->parts,
                    outputs, filter);
    if (plan->problem.bias && plan->route.sums_bias)
        reduce_partials(host, float_matrix(data->bias, outputs), partial_biases(&job), plan->parts, 1, outputs);
}

static void choose_boxes(direct_route *plan)
{
    const int64_t terms = plan->kernels->word_terms;
    const int64_t pitch = plan->rows < 2 * LINE_FLOATS ? plan->rows : padded_pitch(plan->rows);
    for (int64_t steps = BOX_STEPS; steps >= LEAST_BOX_STEPS; steps /= 2) {
        cut_boxes(&plan->grid, steps * terms, terms);
        plan->band = lay_out_band(&plan->grid, pitch, terms);
        /* The next box is prefetched beside this one, and as float32 it is twice the size of its integers. */
        if (plan->band.words + box_steps(plan) * plan->columns <=
            plan->kernels->cache_floats * (quantizes(plan->kernels) ? 3 : 5) / 16)
            break;
    }
}

static int64_t part_floats(const direct_route *plan)
{
    return plan->parts > 1 ? plan->parts * all_outputs(plan) * (filter_length(plan) + 1) : 0;
}

static double gradient_seconds(const snug_host *host, const direct_route *plan)
{
    const window_grid *grid = &plan->grid;
    const thread_rates rates = rates_of(host);
    const double rounds = (double)ceil_div(plan->parts * block_count(plan), host->threads);
    const double boxes = (double)ceil_div(box_count(grid), plan->parts), steps = (double)box_steps(plan);
    const double columns = (double)snug_min(plan->columns, round_up(grid->to_channels, plan->kernels->lanes));
    const double sums = (double)round_up(plan->rows * grid_taps(grid), 2) * columns;
    const double staged = boxes * ((double)plan->band.words + steps * columns);
    const double staging_cost = uses_amx(plan->kernels)    ? TILE_STAGING_COST
                                : quantizes(plan->kernels) ? QUANTIZING_COST + 2 * STREAMING_COST
                                                           : STAGING_COST + STREAMING_COST;
    return rounds * (step_time(host, plan->kernels, boxes * method_of(plan)->box_flops(plan)) /
                         (INDIRECT_PEAK_SHARE * rates.flops) +
                     sizeof(float) * (staging_cost * staged + sums) / rates.bytes) +
           sizeof(float) * (double)part_floats(plan) / (rates.bytes * host->threads);
}

static void try_parts(const snug_host *host, direct_route *trial, direct_route *best)
{
    choose_boxes(trial);
    if (trial->band.words > trial->kernels->cache_floats)
        return;
    const int64_t blocks = block_count(trial), threads = host->threads;
    const int64_t counts[] = {1, threads / blocks, 2 * threads / blocks, threads};
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        trial->parts = snug_min(snug_max(counts[i], 1), box_count(&trial->grid));
        trial->route.seconds = gradient_seconds(host, trial);
        if (part_floats(trial) <= threads * PART_FLOATS && trial->route.seconds < best->route.seconds)
            *best = *trial;
    }
}

/* More tasks even out cores of unlike speeds, and are worth a little time. */
static void refine_parts(const snug_host *host, direct_route *plan)
{
    const double most_seconds = 1.02 * plan->route.seconds;
    for (direct_route finer = *plan; host->threads > 1 && plan->parts * block_count(plan) < 4 * host->threads;
         *plan = finer) {
        finer.parts *= 2;
        finer.route.seconds = gradient_seconds(host, &finer);
        if (finer.parts > box_count(&finer.grid) || part_floats(&finer) > host->threads * PART_FLOATS ||
            finer.route.seconds > most_seconds)
            return;
    }
}

bool plan_direct_weights(const snug_host *host, direct_route *trial, direct_route *plan)
{
    const window_grid *grid = &trial->grid;
    const int64_t panel = trial->kernels->panel, least_rows = snug_min(grid->from_channels, LINE_FLOATS);
    plan->route.seconds = INFINITY;
    for (int64_t down = ceil_div(grid->from_channels, MOST_BLOCK_CHANNELS); trial->rows != least_rows; down *= 2) {
        trial->rows = snug_min(piece_length(grid->from_channels, down, LINE_FLOATS), grid->from_channels);
        trial->columns = 0;
        for (int64_t across = ceil_div(grid->to_channels, MOST_BLOCK_CHANNELS); trial->columns != panel; across *= 2) {
            trial->columns = piece_length(grid->to_channels, across, panel);
            if (trial->rows * grid_taps(grid) * trial->columns <= trial->kernels->cache_floats * 3 / 8)
                try_parts(host, trial, plan);
        }
    }
    if (plan->route.seconds == INFINITY)
        return false;
    refine_parts(host, plan);
    int64_t *floats = &plan->route.workspace_floats;
    reserve_floats(floats, part_floats(plan));
    plan->scratch =
        reserve_scratch(floats, method_of(plan)->scratch_floats(plan), plan->parts * block_count(plan), host->threads);
    plan->route.sums_bias = !quantizes(plan->kernels);
    plan->route.run = run_gradient;
    return true;
}
