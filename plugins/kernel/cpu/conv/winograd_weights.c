/* The weights' gradient: in each plane, the product of the transformed inputs and the transformed output gradients.
 * A task takes a block of channels on either side, and a run of tiles. */
#include "winograd.h"

#define BLOCK_CHANNELS 128
#define CHUNK_TILES 64
#define PART_FLOATS (300 << 10) /* of partial sums for each thread */

typedef struct gradient_scratch {
    row_stack inputs, sums;
    panel_stack outputs;
    float *windows, *held;
    pixel_tile *tiles; /* of a chunk, with integers */
    void *zeros;
    int32_t *tile_offsets, *channel_offsets, *sum_offsets;
    int64_t floats;
} gradient_scratch;

typedef struct gradient_part {
    int64_t row, column, tile, end;
} gradient_part;

/* `scratch` may be NULL when only the size is wanted. */
static gradient_scratch lay_out_scratch(const winograd_route *plan, float *scratch)
{
    gradient_scratch parts = {.floats = 0};
    const int64_t steps = depth_steps(plan, plan->chunk);
    parts.inputs = take_rows(scratch, &parts.floats, steps, plan->task_rows);
    parts.outputs = take_panels(plan->kernels, scratch, &parts.floats, steps, plan->task_columns);
    parts.sums = take_rows(scratch, &parts.floats, plan->task_rows, snug_min(plan->task_columns, STACK_CHANNELS));
    /* Each further block of columns has a stack of its own, unless one chunk is all and they can take turns. */
    if (plan->chunk < plan->task_tiles)
        for (int64_t column = STACK_CHANNELS; column < plan->task_columns; column += STACK_CHANNELS)
            take_rows(scratch, &parts.floats, plan->task_rows, STACK_CHANNELS);
    parts.windows = take_scratch(scratch, &parts.floats, WEIGHT_GROUP * WINDOW_TAPS * STACK_CHANNELS);
    parts.held = take_held(plan, scratch, &parts.floats);
    parts.tiles =
        take_scratch(scratch, &parts.floats,
                     plan->problem.integers ? plan->chunk * (int64_t)(sizeof(pixel_tile) / sizeof(float)) : 0);
    parts.zeros = take_spare_pixel(plan, scratch, &parts.floats);
    parts.tile_offsets = take_scratch(scratch, &parts.floats, steps);
    parts.channel_offsets = take_scratch(scratch, &parts.floats, plan->task_rows);
    parts.sum_offsets = take_scratch(scratch, &parts.floats, plan->task_rows);
    return parts;
}

static int64_t part_count(const winograd_route *plan)
{
    return ceil_div(plan->tiles, plan->task_tiles);
}

static int64_t block_count(const winograd_route *plan)
{
    return ceil_div(plan->from_channels, plan->task_rows) * ceil_div(plan->to_channels, plan->task_columns);
}

static matrix weight_gradient(const winograd_job *job)
{
    return (matrix){job->data->w, job->plan->problem.weight_dtype, job->plan->from_channels * WINDOW_TAPS, 1};
}

static void transform_chunk(const winograd_job *job, const gradient_scratch *scratch, const gradient_part *part,
                            int64_t tiles)
{
    pixel_tile input, output;
    input.alike = output.alike = 0;
    for (int64_t i = 0; i < tiles; i++) {
        next_tile(job, WINOGRAD_INPUT, part->tile + i, scratch->zeros, &input);
        transform_to_rows(job->plan->kernels, &input, part->row, scratch->inputs, i);
        next_tile(job, WINOGRAD_OUTPUT, part->tile + i, scratch->zeros, &output);
        transform_to_panels(job->plan->kernels, &output, part->column, scratch->outputs, i);
    }
}

/* One side of the same, with integers. */
static void quantize_chunk(const winograd_job *job, const gradient_scratch *scratch, const gradient_part *part,
                           int64_t tiles, winograd_role role)
{
    const bool input = role == WINOGRAD_INPUT;
    const int64_t first = input ? part->row : part->column,
                  channels = input ? scratch->inputs.channels : scratch->outputs.channels;
    for (int64_t i = 0; i < tiles; i++)
        find_tile(job, role, part->tile + i, scratch->zeros, &scratch->tiles[i]);
    for (int64_t done = 0; done < channels; done += HELD_CHANNELS) {
        const channel_block block = {0, done, snug_min(HELD_CHANNELS, channels - done)};
        for (int64_t i = 0; i < tiles; i++)
            hold_transform(job->plan, &scratch->tiles[i], first + done, block.count, scratch->held, i);
        if (input)
            quantize_held_to_rows(job->plan, scratch->held, tiles, block, scratch->inputs);
        else
            quantize_held_to_panels(job->plan, scratch->held, tiles, block, scratch->outputs, 0);
    }
}

static void list_next_chunk(const winograd_job *job, const gradient_scratch *scratch, const gradient_part *part,
                            prefetch_list *list)
{
    const int64_t first = part->tile + job->plan->chunk, end = snug_min(first + job->plan->chunk, part->end);
    list_tiles(job, WINOGRAD_INPUT, first, end, (channel_block){0, part->row, scratch->inputs.channels}, list);
    list_tiles(job, WINOGRAD_OUTPUT, first, end, (channel_block){0, part->column, scratch->outputs.channels}, list);
}

/* For the block of columns that starts at `column`, which `work` has the sums of. */
static void multiply_planes(const winograd_job *job, const gradient_scratch *scratch, const gradient_part *part,
                            int64_t column, indirect_gemm work)
{
    const conv_kernels *kernels = products_of(job->plan);
    const panel_stack outputs = scratch->outputs;
    prefetch_list later, prefetches;
    later.count = 0;
    if (column + STACK_CHANNELS >= outputs.channels)
        list_next_chunk(job, scratch, part, &later);
    work.prefetches = prefetches.pieces;
    work.b = outputs.data + column / kernels->panel * outputs.panel_stride;
    for (int plane = 0; plane < WINOGRAD_PLANES; plane++) {
        list_share(&later, plane, &prefetches);
        if (plane + 1 < WINOGRAD_PLANES) {
            list_bytes(&prefetches, work.b + outputs.plane_stride, work.depth * work.columns * (int64_t)sizeof(float));
            list_plane(scratch->inputs, plane + 1, work.depth, 0, work.rows, &prefetches);
        }
        work.prefetch_count = prefetches.count;
        kernels->multiply(&work);
        work.a += scratch->inputs.width;
        work.b += outputs.plane_stride;
        work.c = (float *)work.c + scratch->sums.width;
        work.addend = work.addend ? work.c : NULL;
    }
}

static void inverse_transform_weights(const winograd_job *job, const gradient_scratch *scratch, float *sums, matrix to,
                                      int64_t columns)
{
    for (int64_t first = 0, count; first < scratch->inputs.channels; first += count) {
        count = snug_min(WEIGHT_GROUP, scratch->inputs.channels - first);
        for (int64_t row = 0; row < count; row++) {
            pixel_tile window;
            find_window(scratch->windows + row * WINDOW_TAPS * STACK_CHANNELS, STACK_CHANNELS, false, &window);
            job->plan->kernels->inverse_transform(
                &window,
                &(plane_run){0, columns, sums + (first + row) * scratch->sums.row_stride, scratch->sums.width,
                             scratch->sums.row_stride * (int64_t)sizeof(float)},
                NULL);
        }
        job->blocks->copy(matrix_at(to, 0, first * WINDOW_TAPS),
                          matrix_transposed(float_matrix(scratch->windows, STACK_CHANNELS)), columns,
                          count * WINDOW_TAPS);
    }
}

static gradient_scratch open_scratch(const winograd_job *job, float *memory, const gradient_part *part)
{
    const winograd_route *plan = job->plan;
    gradient_scratch scratch = lay_out_scratch(plan, memory);
    scratch.inputs.channels = snug_min(plan->task_rows, plan->from_channels - part->row);
    scratch.outputs.channels = snug_min(plan->task_columns, plan->to_channels - part->column);
    memset(scratch.zeros, 0, (size_t)snug_max(plan->from_channels, plan->to_channels) * sizeof(float));
    list_row_offsets(scratch.tile_offsets, scratch.inputs, depth_steps(plan, plan->chunk));
    list_channel_offsets(scratch.channel_offsets, scratch.inputs);
    list_row_offsets(scratch.sum_offsets, scratch.sums, plan->task_rows);
    return scratch;
}

static void sum_block(void *argument, int64_t task, int32_t thread)
{
    const winograd_job *job = argument;
    const winograd_route *plan = job->plan;
    const int64_t run = task / block_count(plan), block = task % block_count(plan), start = run * plan->task_tiles;
    const int64_t across = ceil_div(plan->to_channels, plan->task_columns);
    gradient_part part = {block / across * plan->task_rows, block % across * plan->task_columns, start,
                          snug_min(start + plan->task_tiles, plan->tiles)};
    const gradient_scratch scratch =
        open_scratch(job, scratch_of(plan->scratch, job->data->workspace, task, thread), &part);
    matrix to = weight_gradient(job);
    if (part_count(plan) > 1)
        to = float_matrix(job->data->workspace + run * plan->to_channels * to.row_stride, to.row_stride);
    const int64_t stack_floats = plan->chunk < plan->task_tiles ? plan->task_rows * scratch.sums.row_stride : 0;
    indirect_gemm work = {.rows = scratch.inputs.channels,
                          .a = scratch.inputs.data,
                          .row_offsets = scratch.channel_offsets,
                          .step_offsets = scratch.tile_offsets,
                          .c_offsets = scratch.sum_offsets,
                          .panel_stride = scratch.outputs.panel_stride,
                          .run = plan->run / 2,
                          .adds_in_cache = true,
                          .dtype = SNUG_F32};
    for (int64_t tiles; part.tile < part.end; part.tile += tiles) {
        tiles = snug_min(plan->chunk, part.end - part.tile);
        work.depth = depth_steps(plan, tiles);
        if (plan->problem.integers) {
            quantize_chunk(job, &scratch, &part, tiles, WINOGRAD_INPUT);
            quantize_chunk(job, &scratch, &part, tiles, WINOGRAD_OUTPUT);
        } else {
            transform_chunk(job, &scratch, &part, tiles);
        }
        for (int64_t column = 0; column < scratch.outputs.channels; column += STACK_CHANNELS) {
            const int64_t columns = snug_min(STACK_CHANNELS, scratch.outputs.channels - column);
            work.columns = round_up(columns, plan->kernels->lanes);
            work.c = scratch.sums.data + column / STACK_CHANNELS * stack_floats;
            work.addend = part.tile == start ? NULL : work.c;
            multiply_planes(job, &scratch, &part, column, work);
            if (part.tile + tiles == part.end)
                inverse_transform_weights(job, &scratch, work.c,
                                          matrix_at(to, part.column + column, part.row * WINDOW_TAPS), columns);
        }
    }
}

static void run_gradient(snug_host *host, const conv_route *route, const conv_data *data)
{
    winograd_job job = winograd_job_of(host, route, data);
    const winograd_route *plan = job.plan;
    const matrix dw = weight_gradient(&job);
    host->parallel_for(host, part_count(plan) * block_count(plan), sum_block, &job);
    if (part_count(plan) > 1)
        reduce_partials(host, dw, data->workspace, part_count(plan), plan->to_channels, dw.row_stride);
}

void plan_winograd_weights(const snug_host *host, winograd_route *plan)
{
    /* Smaller blocks transform each tile more often, but need a third of the scratch for each thread. */
    const int64_t threads = host->threads, side = threads > 4 ? BLOCK_CHANNELS / 2 : BLOCK_CHANNELS;
    /* One chunk needs no sums but those of the columns in hand, so its blocks can be wider. */
    const int64_t chunk = plan->problem.integers ? SCALED_RUN : CHUNK_TILES,
                  width = plan->tiles <= chunk ? 2 * side : side;
    plan->task_rows = piece_length(plan->from_channels, ceil_div(plan->from_channels, side), LINE_FLOATS);
    plan->task_columns = piece_length(plan->to_channels, ceil_div(plan->to_channels, width), LINE_FLOATS);
    const int64_t blocks = block_count(plan), weights = plan->from_channels * plan->to_channels * WINDOW_TAPS;
    /* Several tasks a thread even out cores of unlike speeds, where each is long enough to repay its partial sums. */
    const int64_t even = blocks < 2 * threads && threads % blocks ? 2 * threads / blocks : threads / blocks;
    const int64_t rounds =
        snug_min(snug_min(plan->tiles / (snug_max(even, 1) * 3 * CHUNK_TILES), 4), PART_FLOATS / weights);
    const int64_t parts = snug_min(even * snug_max(rounds, 1), plan->tiles / (CHUNK_TILES / 2));
    plan->task_tiles = piece_length(plan->tiles, parts, 1);
    plan->run = plan->chunk = piece_length(plan->task_tiles, ceil_div(plan->task_tiles, chunk), 4);

    int64_t *floats = &plan->route.workspace_floats;
    const int64_t tasks = part_count(plan) * blocks;
    reserve_floats(floats, part_count(plan) > 1 ? part_count(plan) * weights : 0);
    plan->scratch = reserve_scratch(floats, lay_out_scratch(plan, NULL).floats, tasks, host->threads);

    const gemm_extent size = {plan->task_rows, plan->task_columns, plan->chunk};
    const double chunks = (double)plan->task_tiles / (double)plan->chunk;
    const double transforms = (double)(plan->chunk * (size.rows + size.columns + TILE_TRANSFORMS)) +
                              2 * (double)(size.rows * size.columns) / chunks;
    plan->route.seconds = (double)ceil_div(tasks, threads) * chunks * winograd_seconds(host, plan, size, transforms);
    plan->route.run = run_gradient;
}
