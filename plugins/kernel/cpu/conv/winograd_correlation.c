/* The forward pass, and the input's gradient, which is the same with the window flipped. The threads first transform
 * the smaller of the tiles and the weights for all to share. Each task then transforms its own part of the other. */
#include "winograd.h"

#define SHARED_FLOATS (2560 << 10) /* the most that is shared at once */
#define TRANSFORM_TASK_TILES 4
#define MOST_TASK_TILES 96 /* where tiles are shared */

typedef struct correlation_scratch {
    row_stack inputs, sums;
    panel_stack weights;
    float *held;
    void *zeros, *dump;
    int32_t *tile_offsets, *channel_offsets, *sum_offsets;
    int64_t shared_floats, floats;
} correlation_scratch;

/* The tiles and the channels that a task writes. */
typedef struct correlation_part {
    int64_t tile, tiles, column, columns;
} correlation_part;

static panel_stack shared_weights(const winograd_route *plan, float *workspace, int64_t *used, int64_t block)
{
    panel_stack stack =
        take_panels(plan->kernels, workspace, used, depth_steps(plan, plan->from_channels), plan->task_columns);
    if (workspace)
        stack.data += block * WINOGRAD_PLANES * stack.plane_stride;
    *used *= ceil_div(plan->chunk, plan->task_columns);
    return stack;
}

static bool is_narrow(const winograd_route *plan)
{
    return plan->kernels->multiply_narrow && !plan->shares_tiles && !plan->problem.integers &&
           plan->from_channels <= 2 * LINE_FLOATS &&
           round_up(plan->from_channels, LINE_FLOATS) == round_up(plan->to_channels, LINE_FLOATS);
}

static row_stack take_inputs(const winograd_route *plan, float *memory, int64_t *used, int64_t tiles)
{
    return plan->problem.integers ? take_scaled_rows(plan, memory, used, tiles)
                                  : take_rows(memory, used, tiles, plan->from_channels);
}

/* Both may be NULL when only the sizes are wanted. */
static correlation_scratch lay_out_scratch(const winograd_route *plan, float *workspace, float *scratch)
{
    correlation_scratch parts = {.floats = 0};
    if (plan->shares_tiles) {
        parts.inputs = take_inputs(plan, workspace, &parts.shared_floats, plan->chunk);
        parts.weights =
            take_panels(plan->kernels, scratch, &parts.floats, depth_steps(plan, plan->task_rows), plan->task_columns);
    } else {
        parts.inputs =
            take_inputs(plan, scratch, &parts.floats, round_up(plan->task_tiles, is_narrow(plan) ? NARROW_TILES : 1));
        parts.weights = shared_weights(plan, workspace, &parts.shared_floats, 0);
    }
    parts.sums =
        is_narrow(plan) ? parts.inputs : take_rows(scratch, &parts.floats, plan->task_tiles, plan->task_columns);
    parts.held = take_held(plan, scratch, &parts.floats);
    parts.zeros = take_spare_pixel(plan, workspace, &parts.shared_floats);
    parts.dump = take_spare_pixel(plan, scratch, &parts.floats);
    parts.tile_offsets = take_scratch(scratch, &parts.floats, plan->task_tiles);
    parts.sum_offsets = take_scratch(scratch, &parts.floats, plan->task_tiles);
    parts.channel_offsets = take_scratch(scratch, &parts.floats, parts.inputs.channels);
    return parts;
}

static correlation_scratch shared_parts(const winograd_job *job)
{
    return lay_out_scratch(job->plan, job->data->workspace, NULL);
}

static winograd_job start_job(const snug_host *host, const conv_route *route, const conv_data *data)
{
    const winograd_job job = winograd_job_of(host, route, data);
    memset(shared_parts(&job).zeros, 0, (size_t)job.plan->from_channels * sizeof(float));
    return job;
}

static void transform_inputs(const winograd_job *job, const correlation_scratch *scratch, int64_t first, int64_t count,
                             int64_t row)
{
    pixel_tile tile;
    tile.alike = 0;
    for (int64_t i = 0; i < count; i++) {
        next_tile(job, WINOGRAD_INPUT, first + i, scratch->zeros, &tile);
        if (job->plan->problem.integers)
            quantize_to_rows(job->plan, &tile, scratch->inputs, row + i);
        else
            transform_to_rows(job->plan->kernels, &tile, 0, scratch->inputs, row + i);
    }
}

/* Of the channels from `source` to before `end` on the side that is read, to the stack's rows from `row` on. */
static void transform_weights(const winograd_job *job, const correlation_scratch *scratch, channel_block block,
                              int64_t source, int64_t end, int64_t row)
{
    const conv_problem *problem = &job->plan->problem;
    _Alignas(64) float windows[WEIGHT_GROUP * WINDOW_TAPS * STACK_CHANNELS];
    panel_stack stack = scratch->weights;
    stack.channels = block.count;
    for (int64_t count; source < end; source += count) {
        count = snug_min(WEIGHT_GROUP, end - source);
        transpose_weights(job->blocks, problem, job->data->w, block, source, count,
                          float_matrix(windows, STACK_CHANNELS));
        for (int64_t k = 0; k < count; k++) {
            pixel_tile window;
            find_window(windows + k * WINDOW_TAPS * STACK_CHANNELS, STACK_CHANNELS, problem->pass == CONV_GRAD_INPUT,
                        &window);
            transform_to_panels(job->plan->kernels, &window, 0, stack, row++);
        }
    }
}

/* The same with integers, for one run and some of the block's columns. */
static void quantize_weights(const winograd_job *job, const correlation_scratch *scratch, channel_block block,
                             int64_t column, int64_t source, int64_t row)
{
    const winograd_route *plan = job->plan;
    _Alignas(64) float windows[WEIGHT_GROUP * WINDOW_TAPS * HELD_CHANNELS];
    const int64_t terms = snug_min(plan->run, plan->from_channels - source),
                  columns = snug_min(HELD_CHANNELS, block.count - column);
    pixel_tile window;
    find_window(windows, HELD_CHANNELS, plan->problem.pass == CONV_GRAD_INPUT, &window);
    for (int64_t done = 0, count; done < terms; done += count) {
        count = snug_min(WEIGHT_GROUP, terms - done);
        transpose_weights(job->blocks, &plan->problem, job->data->w, (channel_block){0, block.first + column, columns},
                          source + done, count, float_matrix(windows, HELD_CHANNELS));
        for (int64_t k = 0; k < count; k++)
            hold_transform(plan, &window, k * WINDOW_TAPS * HELD_CHANNELS, columns, scratch->held, done + k);
    }
    panel_stack stack = scratch->weights;
    stack.channels = block.count;
    quantize_held_to_panels(plan, scratch->held, terms, (channel_block){0, column, columns}, stack, row);
}

static void list_weights(const winograd_job *job, const correlation_part *part, int64_t source, prefetch_list *list)
{
    const conv_problem *problem = &job->plan->problem;
    const bool forward = problem->pass == CONV_FORWARD;
    const int64_t sources = snug_min(job->plan->task_rows, job->plan->from_channels - source);
    const int64_t filter = problem->shape.in_channels * WINDOW_TAPS;
    const int64_t start =
        forward ? part->column * filter + source * WINDOW_TAPS : source * filter + part->column * WINDOW_TAPS;
    list_prefetches(list, (pixel_box){element_after(job->data->w, problem->weight_dtype, start),
                                      problem->weight_dtype,
                                      {1, 1, forward ? part->columns : sources},
                                      {0, 0, filter},
                                      (forward ? sources : part->columns) * WINDOW_TAPS});
}

/* What the transforms that follow the products will read and write. */
static void list_later(const winograd_job *job, const correlation_part *part, int64_t source, prefetch_list *list)
{
    const winograd_route *plan = job->plan;
    const int64_t end = part->tile + part->tiles;
    list->count = 0;
    if (source + plan->task_rows < plan->from_channels) {
        list_weights(job, part, source + plan->task_rows, list);
        return;
    }
    list_tiles(job, WINOGRAD_OUTPUT, part->tile, end, (channel_block){0, part->column, part->columns}, list);
    if (!plan->shares_tiles && part->column + part->columns == job->first + job->count)
        list_tiles(job, WINOGRAD_INPUT, end, snug_min(end + part->tiles, plan->tiles),
                   (channel_block){0, 0, plan->from_channels}, list);
}

/* Adds the terms of the channels from `source` on that the scratch's weights hold. */
static void multiply_planes(const winograd_job *job, const correlation_scratch *scratch, const correlation_part *part,
                            int64_t source)
{
    const winograd_route *plan = job->plan;
    const int64_t stride = scratch->weights.plane_stride;
    const bool cached = plan->from_channels <= STACK_CHANNELS && plan->to_channels <= STACK_CHANNELS;
    prefetch_list later, prefetches;
    list_later(job, part, source, &later);
    if (is_narrow(plan)) {
        plan->kernels->multiply_narrow(&(narrow_planes){scratch->inputs.data, part->tiles, scratch->weights.data,
                                                        plan->from_channels, stride, &later});
        return;
    }
    const int64_t first_step = depth_steps(plan, source);
    indirect_gemm work = {.rows = part->tiles,
                          .columns = round_up(part->columns, plan->kernels->lanes),
                          .depth = depth_steps(plan, snug_min(plan->task_rows, plan->from_channels - source)),
                          .row_offsets = scratch->tile_offsets,
                          .step_offsets = scratch->channel_offsets + first_step,
                          .c_offsets = scratch->sum_offsets,
                          .panel_stride = scratch->weights.panel_stride,
                          .run = plan->run / 2,
                          .adds_in_cache = true,
                          .dtype = SNUG_F32,
                          .prefetches = prefetches.pieces};
    for (int plane = 0; plane < WINOGRAD_PLANES; plane++) {
        list_share(&later, plane, &prefetches);
        if (!cached && plane + 1 < WINOGRAD_PLANES) {
            list_bytes(&prefetches, scratch->weights.data + (plane + 1) * stride, stride * (int64_t)sizeof(float));
            list_plane(scratch->inputs, plane + 1, part->tiles, first_step, work.depth, &prefetches);
        }
        work.prefetch_count = prefetches.count;
        work.a = scratch->inputs.data + plane * scratch->inputs.width;
        work.b = scratch->weights.data + plane * stride;
        work.c = scratch->sums.data + plane * scratch->sums.width;
        work.addend = source ? work.c : NULL;
        products_of(plan)->multiply(&work);
    }
}

static void inverse_transform_outputs(const winograd_job *job, const correlation_scratch *scratch,
                                      const correlation_part *part)
{
    pixel_tile tile;
    tile.alike = 0;
    for (int64_t i = 0; i < part->tiles; i++) {
        next_tile(job, WINOGRAD_OUTPUT, part->tile + i, scratch->dump, &tile);
        const plane_run run = {part->column, part->columns, scratch->sums.data + i * scratch->sums.row_stride,
                               scratch->sums.width, scratch->sums.row_stride * (int64_t)sizeof(float)};
        job->plan->kernels->inverse_transform(&tile, &run, job->plan->problem.bias ? job->data->bias : NULL);
    }
}

static correlation_scratch open_scratch(const winograd_job *job, int64_t task, int32_t thread)
{
    float *workspace = job->data->workspace;
    const correlation_scratch scratch =
        lay_out_scratch(job->plan, workspace, scratch_of(job->plan->scratch, workspace, task, thread));
    list_row_offsets(scratch.tile_offsets, scratch.inputs, job->plan->task_tiles);
    list_row_offsets(scratch.sum_offsets, scratch.sums, job->plan->task_tiles);
    list_channel_offsets(scratch.channel_offsets, scratch.inputs);
    return scratch;
}

/* ---- With shared weights ---- */

static void share_weights(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const winograd_job *job = argument;
    const winograd_route *plan = job->plan;
    const int64_t groups = ceil_div(plan->from_channels, WEIGHT_GROUP), source = task % groups * WEIGHT_GROUP;
    const int64_t column = task / groups * plan->task_columns;
    correlation_scratch scratch = shared_parts(job);
    scratch.weights = shared_weights(plan, job->data->workspace, &(int64_t){0}, task / groups);
    transform_weights(job, &scratch,
                      (channel_block){0, job->first + column, snug_min(plan->task_columns, job->count - column)},
                      source, snug_min(source + WEIGHT_GROUP, plan->from_channels), source);
}

static void share_integer_weights(void *argument, int64_t task, int32_t thread)
{
    const winograd_job *job = argument;
    const winograd_route *plan = job->plan;
    const int64_t runs = ceil_div(plan->from_channels, plan->run), source = task % runs * plan->run;
    const int64_t column = task / runs * HELD_CHANNELS, block = column / plan->task_columns,
                  first = block * plan->task_columns;
    float *workspace = job->data->workspace;
    correlation_scratch scratch = lay_out_scratch(plan, workspace, scratch_of(plan->scratch, workspace, task, thread));
    scratch.weights = shared_weights(plan, workspace, &(int64_t){0}, block);
    quantize_weights(job, &scratch,
                     (channel_block){0, job->first + first, snug_min(plan->task_columns, job->count - first)},
                     column - first, source, depth_steps(plan, source));
}

static void correlate_tiles(void *argument, int64_t task, int32_t thread)
{
    const winograd_job *job = argument;
    const winograd_route *plan = job->plan;
    correlation_scratch scratch = open_scratch(job, task, thread);
    correlation_part part = {.tile = task * plan->task_tiles, .column = job->first};
    part.tiles = snug_min(plan->task_tiles, plan->tiles - part.tile);
    transform_inputs(job, &scratch, part.tile, part.tiles, 0);
    for (int64_t block = 0; part.column < job->first + job->count; part.column += part.columns, block++) {
        part.columns = snug_min(plan->task_columns, job->first + job->count - part.column);
        scratch.weights = shared_weights(plan, job->data->workspace, &(int64_t){0}, block);
        multiply_planes(job, &scratch, &part, 0);
        inverse_transform_outputs(job, &scratch, &part);
    }
}

static int64_t integer_weight_tasks(const winograd_route *plan, int64_t columns)
{
    return ceil_div(columns, HELD_CHANNELS) * ceil_div(plan->from_channels, plan->run);
}

static void run_with_shared_weights(snug_host *host, const conv_route *route, const conv_data *data)
{
    winograd_job job = start_job(host, route, data);
    const winograd_route *plan = job.plan;
    for (; job.first < plan->to_channels; job.first += plan->chunk) {
        job.count = snug_min(plan->chunk, plan->to_channels - job.first);
        if (plan->problem.integers)
            host->parallel_for(host, integer_weight_tasks(plan, job.count), share_integer_weights, &job);
        else
            host->parallel_for(host,
                               ceil_div(job.count, plan->task_columns) * ceil_div(plan->from_channels, WEIGHT_GROUP),
                               share_weights, &job);
        host->parallel_for(host, ceil_div(plan->tiles, plan->task_tiles), correlate_tiles, &job);
    }
}

/* ---- With shared tiles ---- */

static void share_tiles(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const winograd_job *job = argument;
    const correlation_scratch scratch = shared_parts(job);
    const int64_t row = task * TRANSFORM_TASK_TILES;
    transform_inputs(job, &scratch, job->first + row, snug_min(TRANSFORM_TASK_TILES, job->count - row), row);
}

static void correlate_channels(void *argument, int64_t task, int32_t thread)
{
    const winograd_job *job = argument;
    const winograd_route *plan = job->plan;
    const int64_t runs = ceil_div(job->count, plan->task_tiles), row = task % runs * plan->task_tiles;
    const int64_t column = task / runs * plan->task_columns;
    const correlation_part part = {job->first + row, snug_min(plan->task_tiles, job->count - row), column,
                                   snug_min(plan->task_columns, plan->to_channels - column)};
    correlation_scratch scratch = open_scratch(job, task, thread);
    scratch.inputs.data += row * scratch.inputs.row_stride;
    for (int64_t source = 0; source < plan->from_channels; source += plan->task_rows) {
        const channel_block block = {0, part.column, part.columns};
        for (int64_t done = 0; plan->problem.integers && done < block.count; done += HELD_CHANNELS)
            quantize_weights(job, &scratch, block, done, source, 0);
        if (!plan->problem.integers)
            transform_weights(job, &scratch, block, source, snug_min(source + plan->task_rows, plan->from_channels), 0);
        multiply_planes(job, &scratch, &part, source);
    }
    inverse_transform_outputs(job, &scratch, &part);
}

static void run_with_shared_tiles(snug_host *host, const conv_route *route, const conv_data *data)
{
    winograd_job job = start_job(host, route, data);
    const winograd_route *plan = job.plan;
    for (; job.first < plan->tiles; job.first += plan->chunk) {
        job.count = snug_min(plan->chunk, plan->tiles - job.first);
        host->parallel_for(host, ceil_div(job.count, TRANSFORM_TASK_TILES), share_tiles, &job);
        host->parallel_for(host,
                           ceil_div(job.count, plan->task_tiles) * ceil_div(plan->to_channels, plan->task_columns),
                           correlate_channels, &job);
    }
}

/* ---- The plan ---- */

/* Cuts into pieces of at most `most` tiles, so that those of all `blocks` divide evenly among the threads. */
static int64_t even_tiles(int64_t tiles, int64_t most, int64_t blocks, int64_t threads)
{
    const int64_t tasks = round_up(ceil_div(tiles, most) * blocks, threads);
    return piece_length(tiles, ceil_div(tasks, blocks), tiles > 8 * most ? INDIRECT_TILE_ROWS : 2);
}

static void cut_for_shared_weights(const snug_host *host, winograd_route *plan)
{
    const int64_t depth = plan->task_rows = plan->from_channels, threads = host->threads,
                  steps = depth_steps(plan, depth);
    const int64_t chunks = ceil_div(WINOGRAD_PLANES * steps * plan->to_channels, SHARED_FLOATS);
    plan->chunk = piece_length(plan->to_channels, chunks, plan->task_columns);
    /* Few channels let a task stay in the second-level cache. With many, more tiles must share each weight. */
    plan->task_tiles = even_tiles(plan->tiles, depth <= STACK_CHANNELS ? 24 : 48, 1, threads);
    const double rounds = (double)ceil_div(ceil_div(plan->tiles, plan->task_tiles), threads);
    const int64_t transform = ceil_div(plan->to_channels, plan->chunk) * round_up(depth, plan->kernels->lanes);
    const double weights = (double)(depth * plan->to_channels);
    plan->route.seconds =
        rounds * winograd_seconds(host, plan, (gemm_extent){plan->task_tiles, plan->to_channels, depth},
                                  (double)(plan->task_tiles * (transform + plan->to_channels + TILE_TRANSFORMS)) +
                                      2 * weights / (rounds * (double)threads)) +
        rounds * STREAMING_COST * sizeof(float) * WINOGRAD_PLANES * (double)(steps * plan->to_channels) /
            rates_of(host).bytes;
    plan->route.run = run_with_shared_weights;
}

static void cut_for_shared_tiles(const snug_host *host, winograd_route *plan)
{
    const int64_t depth = plan->from_channels, blocks = ceil_div(plan->to_channels, plan->task_columns);
    plan->shares_tiles = true;
    plan->task_rows =
        plan->problem.integers ? plan->run : piece_length(depth, ceil_div(depth, STACK_CHANNELS), WEIGHT_GROUP);
    plan->chunk =
        piece_length(plan->tiles, ceil_div(WINOGRAD_PLANES * depth_steps(plan, depth) * plan->tiles, SHARED_FLOATS), 1);
    plan->task_tiles = even_tiles(plan->chunk, MOST_TASK_TILES, blocks, host->threads);
    const double rounds = (double)(ceil_div(plan->tiles, plan->chunk) *
                                   ceil_div(blocks * ceil_div(plan->chunk, plan->task_tiles), host->threads));
    const double shared = (double)(plan->tiles * depth) / (rounds * host->threads);
    const gemm_extent size = {plan->task_tiles, plan->task_columns,
                              depth + depth / plan->task_rows * TILE_OVERHEAD_STEPS};
    plan->route.seconds =
        rounds *
        winograd_seconds(host, plan, size, (double)((plan->task_tiles + 2 * depth) * plan->task_columns) + shared);
    plan->route.run = run_with_shared_tiles;
}

void plan_winograd_correlation(const snug_host *host, winograd_route *plan)
{
    plan->task_columns = snug_min(plan->to_channels, STACK_CHANNELS);
    plan->run = piece_length(plan->from_channels, ceil_div(plan->from_channels, SCALED_RUN), LINE_FLOATS);
    winograd_route other = *plan;
    cut_for_shared_weights(host, plan);
    cut_for_shared_tiles(host, &other);
    if (plan->tiles <= plan->to_channels && other.route.seconds < plan->route.seconds)
        *plan = other;
    const correlation_scratch scratch = lay_out_scratch(plan, NULL, NULL);
    const int64_t tasks =
        plan->shares_tiles ? ceil_div(plan->chunk, plan->task_tiles) * ceil_div(plan->to_channels, plan->task_columns)
                           : ceil_div(plan->tiles, plan->task_tiles);
    const int64_t weight_tasks =
        plan->problem.integers && !plan->shares_tiles ? integer_weight_tasks(plan, plan->chunk) : 0;
    plan->route.workspace_floats = scratch.shared_floats;
    plan->scratch =
        reserve_scratch(&plan->route.workspace_floats, scratch.floats, snug_max(tasks, weight_tasks), host->threads);
}
