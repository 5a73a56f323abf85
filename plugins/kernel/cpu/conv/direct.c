/* The forward pass and the input's gradient as indirect convolution: a GEMM whose left operand is the image itself,
 * read through indirection buffers of offsets. A thread packs the weights of a block of channels into its cache, and
 * then takes one box of pixels after another. */
#include "conv.h"

#include <math.h>

#define PACKED_ROWS 96 /* of weights that are transposed at once */
#define MOST_BOX_PLACES 192
#define LEAST_BOX_PLACES 24
#define MOST_SCRATCH_FLOATS (1 << 20)
#define MOST_SCALED_CHANNELS 8192 /* over more, one scale would soon be less exact than bfloat16 */

typedef struct direct_job {
    const direct_route *plan;
    const block_kernels *blocks;
    const conv_data *data;
    void *from, *to;
} direct_job;

typedef struct direct_scratch {
    float *weights, *transposed, *band;
    int32_t *step_offsets, *row_offsets, *c_offsets;
    int64_t floats;
} direct_scratch;

static int64_t channel_words(const direct_route *plan)
{
    return run_steps(plan->kernels, plan->grid.from_channels);
}

static int64_t full_depth(const direct_route *plan)
{
    return grid_taps(&plan->grid) * channel_words(plan);
}

static int64_t panel_stride(const direct_route *plan)
{
    return full_depth(plan) * panel_pitch(plan->kernels, plan->columns) + LINE_FLOATS;
}

/* The weights that are transposed at once. A scale covers all the channels that are read. */
static int64_t packed_channels(const direct_route *plan)
{
    return quantizes(plan->kernels) ? plan->grid.from_channels
                                    : round_up(ceil_div(PACKED_ROWS, grid_taps(&plan->grid)), 2);
}

static int64_t packed_columns(const direct_route *plan)
{
    return quantizes(plan->kernels) ? LINE_FLOATS : plan->kernels->panel;
}

/* `scratch` may be NULL when only the size is wanted. */
static direct_scratch lay_out_scratch(const direct_route *plan, float *scratch)
{
    const conv_kernels *kernels = plan->kernels;
    direct_scratch parts = {.floats = LINE_FLOATS};
    parts.weights = take_scratch(scratch, &parts.floats, ceil_div(plan->columns, kernels->panel) * panel_stride(plan));
    parts.transposed =
        take_scratch(scratch, &parts.floats, packed_channels(plan) * grid_taps(&plan->grid) * packed_columns(plan));
    parts.band = take_scratch(scratch, &parts.floats, plan->staged ? plan->band.words : 0);
    parts.step_offsets = take_scratch(scratch, &parts.floats, full_depth(plan));
    parts.row_offsets = take_scratch(scratch, &parts.floats, box_places(&plan->grid));
    parts.c_offsets = take_scratch(scratch, &parts.floats, box_places(&plan->grid));
    return parts;
}

/* A thread's scratch starts with the number of the block whose weights are packed in it, or -1. */
static int64_t *held_block(const direct_job *job, int64_t task, int32_t thread)
{
    return (void *)scratch_of(job->plan->scratch, job->data->workspace, task, thread);
}

static int64_t block_count(const direct_route *plan)
{
    return plan->grid.groups * ceil_div(plan->grid.to_channels, plan->columns);
}

static channel_block block_at(const direct_route *plan, int64_t number)
{
    const int64_t across = ceil_div(plan->grid.to_channels, plan->columns), first = number % across * plan->columns;
    return (channel_block){number / across, first, snug_min(plan->columns, plan->grid.to_channels - first)};
}

/* ---- Weights: the depth goes by phase, then by tap, then by channel ---- */

static int64_t taps_in_phase(const window_axis *axis, int64_t phase)
{
    int64_t count = 0;
    for (int64_t tap = 0; tap < axis->taps; tap++)
        count += tap_phase(axis, tap) == phase;
    return count;
}

static int64_t phase_count(const window_grid *grid)
{
    return grid->axes[LINES].phases * grid->axes[COLUMNS].phases;
}

/* Where each tap of the window comes in that order. */
static void order_taps(const window_grid *grid, int32_t *out_places)
{
    const window_axis *lines = &grid->axes[LINES], *columns = &grid->axes[COLUMNS];
    int32_t next = 0;
    for (int64_t phase = 0; phase < phase_count(grid); phase++)
        for (int64_t y = 0; y < lines->taps; y++)
            for (int64_t x = 0; tap_phase(lines, y) == phase / columns->phases && x < columns->taps; x++)
                if (tap_phase(columns, x) == phase % columns->phases)
                    out_places[y * columns->taps + x] = next++;
}

static void pack_weights(const direct_job *job, const direct_scratch *scratch, channel_block block)
{
    const direct_route *plan = job->plan;
    const conv_kernels *kernels = plan->kernels;
    const window_axis *lines = &plan->grid.axes[LINES], *columns = &plan->grid.axes[COLUMNS];
    const int64_t taps = grid_taps(&plan->grid), words = channel_words(plan), channels = plan->grid.from_channels;
    int32_t places[DIRECT_TAPS] = {0};
    order_taps(&plan->grid, places);
    const int64_t width = packed_columns(plan);
    for (int64_t column = 0; column < block.count; column += width) {
        const channel_block part = {block.group, block.first + column, snug_min(block.count - column, width)};
        const int64_t place = column % kernels->panel, pitch = panel_pitch(kernels, block.count - column + place);
        const int64_t held_pitch = snug_min(pitch, width);
        float *panel = scratch->weights + column / kernels->panel * panel_stride(plan) + place;
        for (int64_t source = 0, count; source < channels; source += count) {
            count = snug_min(packed_channels(plan), channels - source);
            transpose_weights(job->blocks, &plan->problem, job->data->w, part, source, count,
                              float_matrix(scratch->transposed, held_pitch));
            for (int64_t tap = 0; tap < taps; tap++)
                stage_panel(kernels, panel + (places[tap] * words + source / kernels->word_terms) * pitch, pitch,
                            scratch->transposed + tap * held_pitch, taps * held_pitch, count, part.count);
        }
    }
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t start = (tap_offset(lines, tap / columns->taps) - lines->low) * plan->band.strides[LINES] +
                              (tap_offset(columns, tap % columns->taps) - columns->low) * plan->band.strides[COLUMNS];
        list_offsets(scratch->step_offsets + places[tap] * words, start, (int64_t[]){1, 1, words},
                     (int64_t[]){0, 0, 1});
    }
}

/* The most steps that AMX can take at once. Neighbouring taps of a dense band join their channels. A run of integers is
 * a pixel. */
static int64_t step_run(const direct_route *plan)
{
    if (quantizes(plan->kernels))
        return channel_words(plan) - 1;
    const window_axis *columns = &plan->grid.axes[COLUMNS];
    const bool joined =
        !columns->transposed && columns->dilation == 1 && plan->band.strides[COLUMNS] == channel_words(plan);
    const int64_t neighbours = channel_words(plan) * (joined ? columns->taps : 1);
    int64_t run = AMX_SIDE;
    while (neighbours % run)
        run--;
    return run;
}

/* ---- Boxes ---- */

static pixel_box sources_of(const direct_job *job, channel_block block)
{
    const window_grid *grid = &job->plan->grid;
    return from_images(grid, job->from, job->plan->problem.dtype, block.group * grid->from_channels,
                       grid->from_channels);
}

/* A box's part of the result, or of a tensor that lies as it does. */
static pixel_box results_of(const direct_job *job, const void *tensor, channel_block block, const place_box *box)
{
    const window_grid *grid = &job->plan->grid;
    const int64_t channel = block.group * grid->to_channels + block.first;
    return written_pixels(grid, box, to_images(grid, tensor, job->plan->problem.dtype, channel, block.count));
}

static void list_box(const direct_job *job, channel_block block, int64_t number, prefetch_list *list)
{
    const place_box box = box_at(&job->plan->grid, number);
    pixel_box sources = sources_of(job, block);
    read_pixels(&job->plan->grid, &box, &sources, (int64_t[BOX_AXES]){0});
    list_prefetches(list, sources);
    list_prefetches(list, results_of(job, job->to, block, &box));
    if (job->plan->problem.addend && job->data->addend != job->to)
        list_prefetches(list, results_of(job, job->data->addend, block, &box));
    if (job->plan->problem.relu_mask)
        list_prefetches(list, results_of(job, job->data->relu_mask, block, &box));
}

static indirect_gemm product_of(const direct_job *job, const direct_scratch *scratch, channel_block block,
                                const place_box *box)
{
    const direct_route *plan = job->plan;
    const conv_problem *problem = &plan->problem;
    const pixel_box results = results_of(job, job->to, block, box);
    pixel_box sources = sources_of(job, block);
    if (plan->staged)
        plan->kernels->stage_channels(open_band(&plan->grid, box, &sources, &plan->band, scratch->band),
                                      plan->band.strides, &sources);
    else
        read_pixels(&plan->grid, box, &sources, (int64_t[BOX_AXES]){0});
    return (indirect_gemm){
        .a = plan->staged ? scratch->band : sources.data,
        .row_offsets = scratch->row_offsets,
        .step_offsets = scratch->step_offsets,
        .c_offsets = scratch->c_offsets,
        .panel_stride = panel_stride(plan),
        .c = element_after(results.data, results.dtype, 0),
        .dtype = problem->dtype,
        .run = step_run(plan),
        .addend = problem->addend ? results_of(job, job->data->addend, block, box).data : NULL,
        .relu_mask = problem->relu_mask ? results_of(job, job->data->relu_mask, block, box).data : NULL,
        .bias = problem->bias ? job->data->bias + block.group * plan->grid.to_channels + block.first : NULL,
    };
}

/* Lists the rows of one phase of a box, and returns their count. */
static int64_t list_rows(const direct_route *plan, const direct_scratch *scratch, const pixel_box *results,
                         const int64_t phase[BOX_AXES])
{
    int64_t size[BOX_AXES], steps[BOX_AXES], start = 0;
    for (int axis = 0; axis < BOX_AXES; axis++) {
        size[axis] = snug_max(ceil_div(results->size[axis] - phase[axis], plan->grid.axes[axis].phases), 0);
        steps[axis] = results->strides[axis] * plan->grid.axes[axis].phases;
        start += results->strides[axis] * phase[axis];
    }
    list_offsets(scratch->row_offsets, 0, size, plan->band.steps);
    return list_offsets(scratch->c_offsets, start, size, steps);
}

/* Multiplies by the steps from `first_step` on. A last panel that is narrower has them at another place. */
static void multiply_steps(const conv_kernels *kernels, indirect_gemm work, int64_t first_step)
{
    const int64_t wide = first_step == 0 ? 0 : work.columns / kernels->panel * kernels->panel;
    const indirect_gemm all = work;
    work.step_offsets += first_step;
    if (wide > 0) {
        work.columns = wide;
        work.b += first_step * kernels->panel;
        kernels->multiply(&work);
        work.c = element_after(all.c, all.dtype, wide);
        work.addend = all.addend ? element_after(all.addend, all.dtype, wide) : NULL;
        work.relu_mask = all.relu_mask ? element_after(all.relu_mask, all.dtype, wide) : NULL;
        work.prefetch_count = 0;
    }
    work.columns = all.columns - wide;
    work.b = all.b + wide / kernels->panel * all.panel_stride + first_step * panel_pitch(kernels, work.columns);
    kernels->multiply(&work);
}

static void correlate_box(void *argument, int64_t task, int32_t thread)
{
    const direct_job *job = argument;
    const direct_route *plan = job->plan;
    const window_axis *lines = &plan->grid.axes[LINES], *columns = &plan->grid.axes[COLUMNS];
    const direct_scratch scratch = lay_out_scratch(plan, scratch_of(plan->scratch, job->data->workspace, task, thread));
    const int64_t boxes = box_count(&plan->grid), number = task % boxes;
    const channel_block block = block_at(plan, task / boxes);
    if (*held_block(job, task, thread) != task / boxes)
        pack_weights(job, &scratch, block);
    *held_block(job, task, thread) = task / boxes;

    const place_box box = box_at(&plan->grid, number);
    const pixel_box results = results_of(job, job->to, block, &box);
    prefetch_list prefetches;
    prefetches.count = 0;
    if (number + 1 < boxes)
        list_box(job, block, number + 1, &prefetches);
    indirect_gemm work = product_of(job, &scratch, block, &box);
    work.columns = block.count;
    work.b = scratch.weights;
    const int64_t depth = full_depth(plan);
    for (int64_t phase = 0, done = 0; phase < phase_count(&plan->grid); phase++, done += work.depth) {
        const int64_t y = phase / columns->phases, x = phase % columns->phases,
                      prefetched = prefetches.count * done / depth;
        work.rows = list_rows(plan, &scratch, &results, (int64_t[]){0, y, x});
        work.depth = taps_in_phase(lines, y) * taps_in_phase(columns, x) * channel_words(plan);
        work.prefetches = prefetches.pieces + prefetched;
        work.prefetch_count = prefetches.count * (done + work.depth) / depth - prefetched;
        multiply_steps(plan->kernels, work, done);
    }
}

static int64_t task_count(const direct_route *plan)
{
    return block_count(plan) * box_count(&plan->grid);
}

static void run_direct(snug_host *host, const conv_route *route, const conv_data *data)
{
    const direct_route *plan = (const direct_route *)route;
    const bool forward = plan->problem.pass == CONV_FORWARD;
    direct_job job = {plan, blocks_of(host), data, forward ? data->x : data->y, forward ? data->y : data->x};
    for (int32_t scratch = 0; scratch < snug_min(task_count(plan), host->threads); scratch++)
        *held_block(&job, scratch, scratch) = -1;
    host->parallel_for(host, task_count(plan), correlate_box, &job);
}

/* ---- The plan ---- */

static bool reads_in_place(const direct_route *plan)
{
    const window_grid *grid = &plan->grid;
    for (int index = 0; index < BOX_AXES; index++) {
        const window_axis *axis = &grid->axes[index];
        if (axis->low < 0 || (axis->places - 1) * axis->from_step + axis->high >= axis->from)
            return false;
    }
    return plan->kernels->word_terms == 1 ? plan->problem.dtype == SNUG_F32
                                          : !quantizes(plan->kernels) && grid->from_channels % 2 == 0;
}

static band_layout band_in_place(const direct_route *plan)
{
    band_layout band = {.words = plan->grid.groups * channel_words(plan)};
    for (int axis = COLUMNS; axis >= 0; axis--) {
        band.strides[axis] = band.words;
        band.steps[axis] = band.words * plan->grid.axes[axis].from_step;
        band.words *= axis == IMAGES ? plan->grid.axes[axis].box : plan->grid.axes[axis].from;
    }
    return band;
}

/* How many elements of the tensors themselves the kernels take a word to hold. */
static int64_t stored_terms(const direct_route *plan)
{
    return quantizes(plan->kernels) ? 1 : plan->kernels->word_terms;
}

/* The largest boxes of which two fit in the cache beside the weights, and that leave each thread several. */
static void choose_boxes(direct_route *plan, int32_t threads)
{
    window_grid *grid = &plan->grid;
    const bool pointwise = grid->axes[LINES].places * grid->axes[COLUMNS].places == 1;
    for (int64_t places = MOST_BOX_PLACES * (1 + uses_amx(plan->kernels)); places >= LEAST_BOX_PLACES; places /= 2) {
        cut_boxes(grid, places, pointwise ? plan->kernels->rows : 1);
        plan->band = lay_out_band(grid, channel_words(plan), 1);
        const int64_t results = box_places(grid) * phase_count(grid) * plan->columns / stored_terms(plan);
        const int64_t unstaged = quantizes(plan->kernels) ? plan->band.words : 0;
        const int64_t floats = plan->band.words + unstaged + results * (1 + plan->problem.relu_mask);
        if (floats <= plan->kernels->cache_floats / (plan->staged ? 4 : 8) && task_count(plan) >= 4 * threads)
            break;
    }
    if (!plan->staged)
        plan->band = band_in_place(plan);
}

static double direct_seconds(const snug_host *host, const direct_route *plan)
{
    const window_grid *grid = &plan->grid;
    const thread_rates rates = rates_of(host);
    const int64_t tasks = task_count(plan), mine = ceil_div(tasks, host->threads);
    const double share = (double)mine / (double)box_count(grid), places = share * (double)grid_places(grid);
    const double columns =
        (double)(round_up(grid->to_channels, plan->kernels->lanes) * grid->groups) / (double)block_count(plan);
    const double depth = (double)full_depth(plan), phases = (double)phase_count(grid);
    const double staged = plan->staged ? (double)(mine * plan->band.words) : 0;
    const double streamed = places * ((double)grid->from_channels + phases * columns) / (double)stored_terms(plan);
    const bool integers = quantizes(plan->kernels);
    const double steps = uses_amx(plan->kernels) ? depth / (double)step_run(plan) * TILE_RUN_STEPS
                                                 : step_time(host, plan->kernels, depth) +
                                                       (double)(integers * grid_taps(grid) * SCALING_STEPS);
    const double packed = ceil(share) * depth * columns * (1 + integers);
    return 2 * places * columns * (steps + phases * TILE_OVERHEAD_STEPS) / (INDIRECT_PEAK_SHARE * rates.flops) +
           sizeof(float) * (packed + (integers ? QUANTIZING_COST : STAGING_COST) * staged + STREAMING_COST * streamed) /
               rates.bytes;
}

bool plan_direct(const snug_host *host, const conv_problem *problem, direct_route *plan)
{
    direct_route trial = {.problem = *problem,
                          .kernels = problem->integers ? problem->integers : conv_kernels_for(host, problem->dtype)};
    window_grid *grid = &trial.grid;
    if (!grid_of(&problem->shape, problem->pass == CONV_GRAD_INPUT, grid) || grid_taps(grid) > DIRECT_TAPS ||
        phase_count(grid) > DIRECT_TAPS ||
        (grid->groups > 1 && snug_min(grid->from_channels, grid->to_channels) < NARROW_GROUP))
        return false;
    if (problem->integers && problem->dtype != SNUG_F32)
        return false;
    trial.route.name = problem->integers ? "int16 direct" : "direct";
    if (problem->pass == CONV_GRAD_WEIGHT)
        return plan_direct_weights(host, &trial, plan);
    if (problem->integers && grid->from_channels > MOST_SCALED_CHANNELS)
        return false;
    trial.staged = !reads_in_place(&trial);
    plan->route.seconds = INFINITY;
    const int64_t panel = trial.kernels->panel;
    for (int64_t blocks = 1; trial.columns != panel; blocks *= 2) {
        trial.columns = piece_length(grid->to_channels, blocks, panel);
        if (trial.columns > panel && trial.columns * full_depth(&trial) > trial.kernels->cache_floats / 2)
            continue;
        choose_boxes(&trial, host->threads);
        trial.route.seconds = direct_seconds(host, &trial);
        if (trial.route.seconds < plan->route.seconds)
            *plan = trial;
    }
    const int64_t floats = lay_out_scratch(plan, NULL).floats;
    const int64_t image = grid->axes[LINES].to * grid->axes[COLUMNS].to * grid->groups * grid->to_channels;
    plan->scratch = reserve_scratch(&plan->route.workspace_floats, floats, task_count(plan), host->threads);
    plan->route.run = run_direct;
    return floats <= MOST_SCRATCH_FLOATS && plan->band.words <= INT32_MAX &&
           image * plan->grid.axes[IMAGES].box <= INT32_MAX;
}
