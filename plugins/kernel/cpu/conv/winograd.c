/* What Winograd's three passes share: tiles, planes, and which problems they take. */
#include "winograd.h"

#define MOST_CHANNELS 16384       /* so that offsets fit in 32 bits */
#define TRANSFORM_OPERATIONS 600  /* a transform takes as long as this much arithmetic in a product */
#define QUANTIZING_OPERATIONS 250 /* more, on average, where some results become integers */

row_stack take_rows(float *scratch, int64_t *used, int64_t rows, int64_t channels)
{
    const int64_t width = snug_min(round_up(channels, LINE_FLOATS), STACK_CHANNELS);
    const int64_t stride = padded_pitch(ceil_div(channels, STACK_CHANNELS) * WINOGRAD_PLANES * width);
    return (row_stack){take_scratch(scratch, used, rows * stride), channels, width, stride, STACK_CHANNELS};
}

row_stack take_scaled_rows(const winograd_route *plan, float *scratch, int64_t *used, int64_t rows)
{
    const int64_t width = depth_steps(plan, plan->run);
    const int64_t stride = padded_pitch(ceil_div(plan->from_channels, plan->run) * WINOGRAD_PLANES * width);
    return (row_stack){take_scratch(scratch, used, rows * stride), depth_steps(plan, plan->from_channels), width,
                       stride, width};
}

float *take_held(const winograd_route *plan, float *scratch, int64_t *used)
{
    return take_scratch(scratch, used, plan->problem.integers ? plan->run * HELD_PITCH : 0);
}

panel_stack take_panels(const conv_kernels *kernels, float *scratch, int64_t *used, int64_t rows, int64_t channels)
{
    const int64_t panel = rows * panel_pitch(kernels, channels);
    const int64_t plane = padded_pitch(ceil_div(channels, kernels->panel) * panel);
    return (panel_stack){take_scratch(scratch, used, WINOGRAD_PLANES * plane), channels, panel, plane};
}

void *take_spare_pixel(const winograd_route *plan, float *scratch, int64_t *used)
{
    return take_scratch(scratch, used, snug_max(plan->from_channels, plan->to_channels));
}

void list_channel_offsets(int32_t *offsets, row_stack stack)
{
    for (int64_t first = 0, start = 0; first < stack.channels;
         first += stack.run, start += WINOGRAD_PLANES * stack.width)
        for (int64_t word = 0; word < snug_min(stack.run, stack.channels - first); word++)
            offsets[first + word] = (int32_t)(start + word);
}

void list_row_offsets(int32_t *offsets, row_stack stack, int64_t rows)
{
    for (int64_t row = 0; row < rows; row++)
        offsets[row] = (int32_t)(row * stack.row_stride);
}

winograd_job winograd_job_of(const snug_host *host, const conv_route *route, const conv_data *data)
{
    const winograd_route *plan = (const winograd_route *)route;
    const bool flipped = plan->problem.pass == CONV_GRAD_INPUT;
    return (winograd_job){.plan = plan,
                          .blocks = blocks_of(host),
                          .data = data,
                          .from = flipped ? data->y : data->x,
                          .to = flipped ? data->x : data->y};
}

/* Where a tile starts, which may be outside its image, and the part of it that is inside. */
typedef struct tile_place {
    int64_t pixel; /* counted over all images */
    int64_t first[2], end[2];
    int64_t whole_after; /* the tiles to its right that end within the line */
} tile_place;

/* Of `count` tiles side by side. Narrow layers spend as long here as in a transform, so the divisions are short. */
static inline tile_place place_of(const winograd_route *plan, winograd_role role, int64_t number, int64_t count)
{
    const bool input = role == WINOGRAD_INPUT;
    const int64_t *size = input ? plan->from_size : plan->to_size, side = winograd_side(role);
    const uint32_t down = (uint32_t)(plan->to_size[0] + TILE_SIDE - 1) / TILE_SIDE;
    const uint32_t across = (uint32_t)(plan->to_size[1] + TILE_SIDE - 1) / TILE_SIDE;
    const int64_t line = (uint32_t)number / across, image = (uint32_t)number / (down * across);
    const int64_t y = (line - image * down) * TILE_SIDE - (input ? plan->pads[0] : 0);
    const int64_t x = (number - line * across) * TILE_SIDE - (input ? plan->pads[1] : 0);
    return (tile_place){(image * size[0] + y) * size[1] + x,
                        {snug_max(-y, 0), snug_max(-x, 0)},
                        {snug_min(size[0] - y, side), snug_min(size[1] - x, side + (count - 1) * TILE_SIDE)},
                        (size[1] - x - side) / TILE_SIDE};
}

static pixel_box pixels_of(const winograd_job *job, winograd_role role, int64_t number, int64_t count,
                           channel_block block)
{
    const winograd_route *plan = job->plan;
    const bool input = role == WINOGRAD_INPUT;
    const int64_t width = (input ? plan->from_size : plan->to_size)[1];
    const int64_t channels = input ? plan->from_channels : plan->to_channels;
    const tile_place at = place_of(plan, role, number, count);
    const int64_t offset = (at.pixel + at.first[0] * width + at.first[1]) * channels + block.first;
    return (pixel_box){element_after(input ? job->from : job->to, plan->problem.dtype, offset),
                       plan->problem.dtype,
                       {1, at.end[0] - at.first[0], at.end[1] - at.first[1]},
                       {0, width * channels, channels},
                       block.count};
}

static inline __attribute__((always_inline)) void find_pixels(const winograd_job *job, winograd_role role,
                                                              int64_t number, void *spare, pixel_tile *out_tile)
{
    const winograd_route *plan = job->plan;
    const bool input = role == WINOGRAD_INPUT;
    const int side = winograd_side(role);
    const int64_t step = (input ? plan->from_channels : plan->to_channels) * (plan->problem.dtype == SNUG_F32 ? 4 : 2);
    const int64_t line_step = (input ? plan->from_size : plan->to_size)[1] * step;
    const tile_place at = place_of(plan, role, number, 1);
    out_tile->role = role;
    out_tile->dtype = plan->problem.dtype;
    out_tile->ahead = TILE_SIDE * step;
    out_tile->shift = 0;
    out_tile->alike = at.first[0] == 0 && at.first[1] == 0 && at.end[0] == side ? at.whole_after : 0;
    uintptr_t line = (uintptr_t)(input ? job->from : job->to) + (uintptr_t)(at.pixel * step);
    for (int row = 0; row < side; row++, line += (uintptr_t)line_step) {
        const bool inside = row >= at.first[0] && row < at.end[0];
        const uintptr_t start = inside ? line : (uintptr_t)spare, stride = inside ? (uintptr_t)step : 0;
#pragma GCC unroll 6
        for (int column = 0; column < side; column++)
            out_tile->pixels[row][column] =
                (void *)(start + (uintptr_t)column * stride); // NOLINT(performance-no-int-to-ptr)
    }
    for (int column = 0; (at.first[1] > 0 || at.end[1] < side) && column < side; column++)
        if (column < at.first[1] || column >= at.end[1])
#pragma GCC unroll 6
            for (int row = 0; row < side; row++)
                out_tile->pixels[row][column] = spare;
}

void find_tile(const winograd_job *job, winograd_role role, int64_t number, void *spare, pixel_tile *out_tile)
{
    if (role == WINOGRAD_INPUT)
        find_pixels(job, WINOGRAD_INPUT, number, spare, out_tile);
    else
        find_pixels(job, WINOGRAD_OUTPUT, number, spare, out_tile);
}

void list_tiles(const winograd_job *job, winograd_role role, int64_t first, int64_t end, channel_block block,
                prefetch_list *list)
{
    const int64_t across = ceil_div(job->plan->to_size[1], TILE_SIDE);
    for (int64_t count; first < end; first += count) {
        count = snug_min(end - first, across - first % across);
        list_prefetches(list, pixels_of(job, role, first, count, block));
    }
}

void list_share(const prefetch_list *whole, int plane, prefetch_list *list)
{
    const int64_t first = whole->count * plane / WINOGRAD_PLANES, end = whole->count * (plane + 1) / WINOGRAD_PLANES;
    list->count = end - first;
    memcpy(list->pieces, whole->pieces + first, (size_t)list->count * sizeof *list->pieces);
}

void list_plane(row_stack stack, int plane, int64_t rows, int64_t channel, int64_t channels, prefetch_list *list)
{
    /* A run that starts within a cache line shares that with the plane before it. */
    const int64_t skew = stack.width % LINE_FLOATS ? LINE_FLOATS - 1 : 0;
    for (int64_t end = channel + channels; channel < end; channel += stack.run) {
        const float *first = stack.data + plane * stack.width + channel_offset(stack, channel) + skew;
        const int64_t count = snug_min(rows, PREFETCH_CAPACITY - list->count);
        uintptr_t *pieces = list->pieces + list->count;
        for (int64_t row = 0; row < count; row++)
            pieces[row] = (uintptr_t)(first + row * stack.row_stride);
        list->count += count;
    }
}

void find_window(float *lines, int64_t pitch, bool flipped, pixel_tile *out_tile)
{
    out_tile->role = WINOGRAD_WEIGHT;
    out_tile->dtype = SNUG_F32;
    out_tile->shift = 0;
    for (int row = 0; row < 3; row++)
        for (int column = 0, tap = 3 * row; column < 3; column++, tap++)
            out_tile->pixels[row][column] = lines + (flipped ? WINDOW_TAPS - 1 - tap : tap) * pitch;
}

void transform_to_rows(const conv_kernels *kernels, const pixel_tile *tile, int64_t channel, row_stack stack,
                       int64_t row)
{
    for (int64_t done = 0; done < stack.channels; done += STACK_CHANNELS)
        kernels->transform(
            tile,
            &(plane_run){channel + done, snug_min(stack.channels - done, STACK_CHANNELS),
                         stack.data + row * stack.row_stride + channel_offset(stack, done), stack.width,
                         (done + STACK_CHANNELS < stack.channels ? WINOGRAD_PLANES * stack.width
                                                                 : stack.row_stride - channel_offset(stack, done)) *
                             (int64_t)sizeof(float)});
}

void transform_to_panels(const conv_kernels *kernels, const pixel_tile *tile, int64_t channel, panel_stack stack,
                         int64_t row)
{
    float *panel = stack.data;
    for (int64_t left = stack.channels; left > 0; left -= kernels->panel, panel += stack.panel_stride) {
        const int64_t count = snug_min(left, kernels->panel);
        const int64_t pitch = count == kernels->panel ? count : panel_pitch(kernels, left);
        kernels->transform(tile, &(plane_run){channel + stack.channels - left, count, panel + row * pitch,
                                              stack.plane_stride, pitch * (int64_t)sizeof(float)});
    }
}

void quantize_to_rows(const winograd_route *plan, const pixel_tile *tile, row_stack stack, int64_t row)
{
    _Alignas(LINE_BYTES) float planes[WINOGRAD_PLANES * SCALED_RUN];
    float *to = stack.data + row * stack.row_stride;
    for (int64_t done = 0; done < plan->from_channels; done += plan->run, to += WINOGRAD_PLANES * stack.width) {
        const int64_t count = snug_min(plan->run, plan->from_channels - done), pitch = round_up(count, LINE_FLOATS);
        plan->kernels->transform(tile, &(plane_run){done, count, planes, pitch, 0});
        plan->problem.integers->stage_channels(
            to, (int64_t[]){0, 0, stack.width},
            &(pixel_box){planes, SNUG_F32, {1, 1, WINOGRAD_PLANES}, {0, 0, pitch}, count});
    }
}

void hold_transform(const winograd_route *plan, const pixel_tile *tile, int64_t channel, int64_t channels, float *held,
                    int64_t term)
{
    plan->kernels->transform(
        tile, &(plane_run){channel, channels, held + term * HELD_PITCH, HELD_CHANNELS, HELD_PITCH * sizeof(float)});
}

static void quantize_held(const winograd_route *plan, const float *held, int64_t terms, int64_t channels, float *to,
                          int64_t pitch, int64_t plane_stride)
{
    for (int plane = 0; plane < WINOGRAD_PLANES; plane++)
        stage_panel(plan->problem.integers, to + plane * plane_stride, pitch, held + plane * HELD_CHANNELS, HELD_PITCH,
                    terms, channels);
}

void quantize_held_to_rows(const winograd_route *plan, const float *held, int64_t terms, channel_block block,
                           row_stack stack)
{
    quantize_held(plan, held, terms, block.count, stack.data + channel_offset(stack, block.first), stack.row_stride,
                  stack.width);
}

void quantize_held_to_panels(const winograd_route *plan, const float *held, int64_t terms, channel_block block,
                             panel_stack stack, int64_t row)
{
    const int64_t panel = plan->kernels->panel, place = block.first % panel;
    const int64_t pitch = panel_pitch(plan->kernels, stack.channels - block.first + place);
    quantize_held(plan, held, terms, block.count,
                  stack.data + block.first / panel * stack.panel_stride + row * pitch + place, pitch,
                  stack.plane_stride);
}

double winograd_seconds(const snug_host *host, const winograd_route *plan, gemm_extent size, double transforms)
{
    const double sums = (double)round_up(size.rows, 2) * (double)round_up(size.columns, plan->kernels->lanes);
    const bool integers = plan->problem.integers;
    const double steps = step_time(host, products_of(plan), (double)depth_steps(plan, size.depth)) +
                         (double)(integers ? ceil_div(size.depth, plan->run) * SCALING_STEPS : 0);
    const double products = 2.0 * WINOGRAD_PLANES * sums * (steps + TILE_OVERHEAD_STEPS);
    return (products / INDIRECT_PEAK_SHARE + transforms * (TRANSFORM_OPERATIONS + integers * QUANTIZING_OPERATIONS)) /
           rates_of(host).flops;
}

/* On tiny images some taps meet only padding. Their gradient must be exactly zero, and here it would be noise. */
static bool suits_winograd(const conv_shape *shape)
{
    for (int axis = 1; axis < CONV_AXES; axis++)
        if (shape->kernel[axis] != 3 || shape->strides[axis] != 1 || shape->dilations[axis] != 1 ||
            shape->input[axis] < TILE_SIDE || shape->output[axis] < TILE_SIDE || shape->pads[axis] < 0 ||
            shape->pads[axis] > 2 || shape->end_pads[axis] < 0 || shape->end_pads[axis] > 2)
            return false;
    return snug_max(shape->in_channels, shape->out_channels) <= MOST_CHANNELS && shape->groups == 1 &&
           shape->batch > 0 && shape->in_channels >= 8 && shape->out_channels >= 8 && shape->kernel[0] == 1 &&
           shape->input[0] == 1 && shape->output[0] == 1 && shape->pads[0] == 0;
}

bool plan_winograd(const snug_host *host, const conv_problem *problem, winograd_route *plan)
{
    const conv_shape *shape = &problem->shape;
    if (!suits_winograd(shape))
        return false;
    const bool flipped = problem->pass == CONV_GRAD_INPUT;
    *plan = (winograd_route){
        .route.name = problem->integers ? "int16 winograd" : "winograd",
        .problem = *problem,
        .kernels = conv_kernels_for(host, SNUG_F32),
        .from_channels = flipped ? shape->out_channels : shape->in_channels,
        .to_channels = flipped ? shape->in_channels : shape->out_channels,
        .tiles = shape->batch,
    };
    for (int axis = 0; axis < 2; axis++) {
        plan->from_size[axis] = (flipped ? shape->output : shape->input)[axis + 1];
        plan->to_size[axis] = (flipped ? shape->input : shape->output)[axis + 1];
        plan->pads[axis] = flipped ? 2 - shape->pads[axis + 1] : shape->pads[axis + 1];
        plan->tiles *= ceil_div(plan->to_size[axis], TILE_SIDE);
    }
    if (plan->tiles > INT32_MAX / TILE_SIDE)
        return false;
    if (problem->pass == CONV_GRAD_WEIGHT)
        plan_winograd_weights(host, plan);
    else
        plan_winograd_correlation(host, plan);
    return true;
}
