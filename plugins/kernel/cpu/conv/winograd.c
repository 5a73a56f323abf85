/* What Winograd's three passes share: tiles, planes, and which problems they take. */
#include "winograd.h"

#define MOST_CHANNELS 16384      /* so that offsets fit in 32 bits */
#define TRANSFORM_OPERATIONS 600 /* a transform takes as long as this much arithmetic in a product */

row_stack take_rows(float *scratch, int64_t *used, int64_t rows, int64_t channels)
{
    const int64_t width = snug_min(round_up(channels, LINE_FLOATS), STACK_CHANNELS);
    const int64_t stride = padded_pitch(ceil_div(channels, STACK_CHANNELS) * WINOGRAD_PLANES * width);
    return (row_stack){take_scratch(scratch, used, rows * stride), channels, width, stride};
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
    for (int64_t channel = 0; channel < stack.channels; channel++)
        offsets[channel] = (int32_t)channel_offset(stack, channel);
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

/* The pixels that exist of `count` tiles side by side, and where in the first they start. */
static pixel_box pixels_of(const winograd_job *job, winograd_role role, int64_t number, int64_t count,
                           int64_t out_start[2])
{
    const winograd_route *plan = job->plan;
    const bool input = role == WINOGRAD_INPUT;
    const int64_t *size = input ? plan->from_size : plan->to_size;
    const int64_t channels = input ? plan->from_channels : plan->to_channels;
    pixel_box box = {NULL, plan->problem.dtype, {1}, {0, size[1] * channels, channels}, channels};
    int64_t offset = 0;
    for (int axis = 1; axis >= 0; axis--) {
        const int64_t tiles = (plan->to_size[axis] + TILE_SIDE - 1) / TILE_SIDE;
        const int64_t origin = number % tiles * TILE_SIDE - (input ? plan->pads[axis] : 0), first = snug_max(origin, 0);
        number /= tiles;
        out_start[axis] = first - origin;
        box.size[LINES + axis] =
            snug_min(size[axis], origin + winograd_side(role) + axis * (count - 1) * TILE_SIDE) - first;
        offset += first * box.strides[LINES + axis];
    }
    box.data = element_after(input ? job->from : job->to, box.dtype, number * size[0] * box.strides[LINES] + offset);
    return box;
}

void find_tile(const winograd_job *job, winograd_role role, int64_t number, void *spare, pixel_tile *out_tile)
{
    int64_t start[2];
    const pixel_box box = pixels_of(job, role, number, 1, start);
    const int64_t side = winograd_side(role), step = box.strides[COLUMNS] * snug_dtype_bytes(box.dtype);
    out_tile->role = role;
    out_tile->dtype = box.dtype;
    out_tile->ahead = TILE_SIDE * step;
    for (int row = 0; row < side && box.size[LINES] + box.size[COLUMNS] < 2 * side; row++)
        for (int column = 0; column < WINOGRAD_SIDE; column++)
            out_tile->pixels[row][column] = spare;
    for (int64_t line = 0; line < box.size[LINES]; line++) {
        char *pixels = element_after(box.data, box.dtype, line * box.strides[LINES]);
        for (int64_t column = 0; column < box.size[COLUMNS]; column++)
            out_tile->pixels[start[0] + line][start[1] + column] = pixels + column * step;
    }
}

void list_tiles(const winograd_job *job, winograd_role role, int64_t first, int64_t end, channel_block block,
                prefetch_list *list)
{
    const int64_t across = ceil_div(job->plan->to_size[1], TILE_SIDE);
    for (int64_t count; first < end; first += count) {
        count = snug_min(end - first, across - first % across);
        pixel_box box = pixels_of(job, role, first, count, (int64_t[2]){0});
        box.data = element_after(box.data, box.dtype, block.first);
        box.channels = block.count;
        list_prefetches(list, box);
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
    for (int64_t end = channel + channels; channel < end; channel += STACK_CHANNELS) {
        const float *first = stack.data + plane * stack.width + channel_offset(stack, channel);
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

double winograd_seconds(const snug_host *host, const winograd_route *plan, gemm_extent size, double transforms)
{
    const double sums = (double)round_up(size.rows, 2) * (double)round_up(size.columns, plan->kernels->lanes);
    const double products = 2.0 * WINOGRAD_PLANES * sums * (double)(size.depth + TILE_OVERHEAD_STEPS);
    return (products / INDIRECT_PEAK_SHARE + transforms * TRANSFORM_OPERATIONS) / rates_of(host).flops;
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
        .route.name = "winograd",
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
    if (problem->pass == CONV_GRAD_WEIGHT)
        plan_winograd_weights(host, plan);
    else
        plan_winograd_correlation(host, plan);
    return true;
}
