/* Convolutions in which each channel has its own window. A band of an image is copied with its padding into the
 * cache, where every pass is a sum of products channel by channel. */
#include "conv.h"

#define BLOCK_CHANNELS 64
#define BAND_FLOATS (32 << 10)
#define MAX_BAND_FLOATS (1 << 20)
#define TAP_OPERATIONS 6 /* a tap of a channel takes as long as this much arithmetic in a product */

typedef struct depthwise_job {
    const depthwise_route *plan;
    const block_kernels *kernels;
    const conv_data *data;
} depthwise_job;

/* One band of one image, for a block of channels. */
typedef struct band {
    int64_t image, channel, channels;
    int64_t first[CONV_AXES], size[CONV_AXES];       /* of its results */
    int64_t padded[CONV_AXES], distances[CONV_AXES]; /* the lengths of its copy, and the floats between pixels */
    int64_t floats;                                  /* of the copy */
} band;

static int64_t bands_in_image(const depthwise_route *plan)
{
    return ceil_div(plan->slide.output[plan->band_axis], plan->band);
}

static int64_t channel_blocks(const depthwise_route *plan)
{
    return ceil_div(plan->slide.groups, plan->pitch);
}

static band band_at(const depthwise_route *plan, int64_t number, int64_t block)
{
    const conv_shape *slide = &plan->slide;
    band part = {.image = number / bands_in_image(plan), .channel = block * plan->pitch, .floats = plan->pitch};
    part.channels = snug_min(plan->pitch, slide->groups - part.channel);
    part.first[plan->band_axis] = number % bands_in_image(plan) * plan->band;
    for (int axis = CONV_AXES - 1; axis >= 0; axis--) {
        part.size[axis] =
            snug_min(slide->output[axis] - part.first[axis], axis == plan->band_axis ? plan->band : INT64_MAX);
        part.padded[axis] = (part.size[axis] - 1) * slide->strides[axis] + window_reach(slide, axis) + 1;
        part.distances[axis] = part.floats;
        part.floats *= part.padded[axis];
    }
    return part;
}

/* The band's channels of the pixels from `place` on, as rows. */
static matrix pixels_at(const depthwise_route *plan, void *images, const int64_t *size, const band *part,
                        const int64_t *place)
{
    const int64_t pixel = ((part->image * size[0] + place[0]) * size[1] + place[1]) * size[2] + place[2];
    return matrix_at((matrix){images, plan->problem.dtype, plan->slide.groups, 1}, pixel, part->channel);
}

static void copy_padded(const depthwise_job *job, const band *part, void *images, float *copy)
{
    const depthwise_route *plan = job->plan;
    const conv_shape *slide = &plan->slide;
    int64_t first[CONV_AXES], end[CONV_AXES], steps[CONV_AXES], offset = 0;
    for (int axis = 0; axis < CONV_AXES; axis++) {
        const int64_t origin = part->first[axis] * slide->strides[axis] - slide->pads[axis], gap = plan->spacing[axis];
        first[axis] = snug_max(ceil_div(origin, gap), 0);
        end[axis] = snug_min(ceil_div(origin + part->padded[axis], gap), slide->input[axis]);
        steps[axis] = gap * part->distances[axis];
        offset += (first[axis] * gap - origin) * part->distances[axis];
    }
    job->kernels->zero(copy, 0, 1, part->floats);
    for (int64_t z = first[0]; z < end[0] && first[2] < end[2]; z++)
        for (int64_t y = first[1]; y < end[1]; y++)
            job->kernels->copy(
                float_matrix(copy + offset + (z - first[0]) * steps[0] + (y - first[1]) * steps[1], steps[2]),
                pixels_at(plan, images, slide->input, part, (int64_t[]){z, y, first[2]}), end[2] - first[2],
                part->channels);
}

/* Line `line` of the band's results. */
static matrix result_line(const depthwise_route *plan, void *images, const band *part, int64_t line)
{
    const int64_t place[] = {part->first[0] + line / part->size[1], part->first[1] + line % part->size[1],
                             part->first[2]};
    return pixels_at(plan, images, plan->slide.output, part, place);
}

static void convolve_band(void *argument, int64_t task, int32_t thread)
{
    const depthwise_job *job = argument;
    const depthwise_route *plan = job->plan;
    const conv_shape *slide = &plan->slide;
    const bool transposed = plan->problem.pass == CONV_GRAD_INPUT;
    const band part = band_at(plan, task / channel_blocks(plan), task % channel_blocks(plan));
    const int64_t taps = volume(slide->kernel), pitch = plan->pitch;
    float *copy = scratch_of(plan->scratch, job->data->workspace, task, thread), *weights = copy + plan->factors;
    float *bias = weights + taps * pitch, *results = bias + pitch;
    copy_padded(job, &part, transposed ? job->data->y : job->data->x, copy);
    job->kernels->copy(float_matrix(weights, pitch),
                       matrix_at((matrix){job->data->w, plan->problem.weight_dtype, 1, taps}, 0, part.channel), taps,
                       part.channels);
    job->kernels->zero(bias, 0, 1, pitch);
    if (plan->problem.bias)
        memcpy(bias, job->data->bias + part.channel, sizeof(float) * (size_t)part.channels);

    channel_product work = {.b = weights, .pitch = pitch, .channels = part.channels, .addend = bias};
    for (int axis = 0; axis < CONV_AXES; axis++) {
        work.terms[axis] = slide->kernel[axis];
        work.a_steps[axis] = (transposed ? -1 : 1) * slide->dilations[axis] * part.distances[axis];
        copy += transposed ? window_reach(slide, axis) * part.distances[axis] : 0;
    }
    for (int64_t line = 0; line < part.size[0] * part.size[1]; line++) {
        const float *start = copy + line / part.size[1] * slide->strides[0] * part.distances[0] +
                             line % part.size[1] * slide->strides[1] * part.distances[1];
        for (int64_t pixel = 0; pixel < part.size[2]; pixel += CHANNEL_SUMS) {
            for (int i = 0; i < CHANNEL_SUMS; i++)
                work.a[i] = start + snug_min(pixel + i, part.size[2] - 1) * slide->strides[2] * pitch;
            work.c = results + pixel * pitch;
            job->kernels->multiply_channels(&work);
        }
        job->kernels->copy(result_line(plan, transposed ? job->data->x : job->data->y, &part, line),
                           float_matrix(results, pitch), part.size[2], part.channels);
    }
}

static void add_band_gradient(const depthwise_job *job, const band *part, float *copy, float *sums)
{
    const depthwise_route *plan = job->plan;
    const conv_shape *slide = &plan->slide;
    const int64_t taps = volume(slide->kernel), pitch = plan->pitch;
    float *dy = copy + plan->factors;
    copy_padded(job, part, job->data->x, copy);
    job->kernels->copy(float_matrix(dy, pitch), result_line(plan, job->data->y, part, 0), volume(part->size),
                       part->channels);
    channel_product work = {.b = dy, .pitch = pitch, .channels = part->channels, .addend_pitch = pitch};
    for (int axis = 0; axis < CONV_AXES; axis++) {
        work.terms[axis] = part->size[axis];
        work.a_steps[axis] = slide->strides[axis] * part->distances[axis];
    }
    for (int64_t first = 0; first < taps; first += CHANNEL_SUMS) {
        for (int i = 0; i < CHANNEL_SUMS; i++) {
            int64_t tap[CONV_AXES];
            unravel(snug_min(first + i, taps - 1), slide->kernel, tap);
            work.a[i] = copy;
            for (int axis = 0; axis < CONV_AXES; axis++)
                work.a[i] += tap[axis] * slide->dilations[axis] * part->distances[axis];
        }
        work.addend = work.c = sums + first * pitch;
        job->kernels->multiply_channels(&work);
    }
}

static void sum_gradient_part(void *argument, int64_t task, int32_t thread)
{
    const depthwise_job *job = argument;
    const depthwise_route *plan = job->plan;
    const int64_t block = task % channel_blocks(plan), share = task / channel_blocks(plan);
    const int64_t bands = plan->slide.batch * bands_in_image(plan), taps = volume(plan->slide.kernel);
    const band first = band_at(plan, 0, block);
    float *copy = scratch_of(plan->scratch, job->data->workspace, task, thread);
    float *sums = copy + plan->factors + volume(first.size) * plan->pitch;
    job->kernels->zero(sums, 0, 1, round_up(taps, CHANNEL_SUMS) * plan->pitch);
    for (int64_t number = bands * share / plan->parts; number < bands * (share + 1) / plan->parts; number++) {
        const band part = band_at(plan, number, block);
        add_band_gradient(job, &part, copy, sums);
    }
    job->kernels->copy(matrix_at(float_matrix(job->data->workspace, plan->slide.groups), share * taps, first.channel),
                       float_matrix(sums, plan->pitch), taps, first.channels);
}

static int64_t task_count(const depthwise_route *plan)
{
    return channel_blocks(plan) * (plan->parts ? plan->parts : plan->slide.batch * bands_in_image(plan));
}

static void run_depthwise(snug_host *host, const conv_route *route, const conv_data *data)
{
    const depthwise_route *plan = (const depthwise_route *)route;
    const int64_t taps = volume(plan->slide.kernel);
    host->parallel_for(host, task_count(plan), plan->parts ? sum_gradient_part : convolve_band,
                       &(depthwise_job){plan, blocks_of(host), data});
    if (plan->parts)
        reduce_partials(host, (matrix){data->w, plan->problem.weight_dtype, 1, taps}, data->workspace, plan->parts,
                        taps, plan->slide.groups);
}

/* The input's gradient is a convolution of dy, spaced out by the strides, with the window flipped. */
static void describe_slide(depthwise_route *plan)
{
    const conv_shape *shape = &plan->problem.shape;
    const bool transposed = plan->problem.pass == CONV_GRAD_INPUT;
    plan->slide = *shape;
    for (int axis = 0; axis < CONV_AXES; axis++) {
        plan->spacing[axis] = transposed ? shape->strides[axis] : 1;
        if (!transposed)
            continue;
        plan->slide.input[axis] = shape->output[axis];
        plan->slide.output[axis] = shape->input[axis];
        plan->slide.strides[axis] = 1;
        plan->slide.pads[axis] = window_reach(shape, axis) - shape->pads[axis];
    }
}

/* In floating point, since absurd paddings and dilations could overflow. */
static double padded_floats(const depthwise_route *plan, int64_t band_length)
{
    const conv_shape *slide = &plan->slide;
    double floats = (double)plan->pitch;
    for (int axis = 0; axis < CONV_AXES; axis++)
        floats *=
            (double)((axis == plan->band_axis ? band_length : slide->output[axis]) - 1) * (double)slide->strides[axis] +
            (double)window_reach(slide, axis) + 1;
    return floats;
}

bool plan_depthwise(const snug_host *host, const conv_problem *problem, depthwise_route *plan)
{
    const conv_shape *shape = &problem->shape, *slide = &plan->slide;
    if (!is_depthwise_shape(shape) || shape->batch * volume(shape->input) == 0)
        return false;
    *plan = (depthwise_route){.route = {.name = "depthwise", .run = run_depthwise}, .problem = *problem};
    describe_slide(plan);
    plan->pitch = piece_length(shape->groups, ceil_div(shape->groups, BLOCK_CHANNELS), LINE_FLOATS);
    plan->band_axis = outermost_axis(slide);
    const int64_t length = slide->output[plan->band_axis], least = 2 * window_reach(slide, plan->band_axis);
    plan->band = length;
    while (plan->band * slide->strides[plan->band_axis] > 2 * least && plan->band > 1 &&
           padded_floats(plan, plan->band) > BAND_FLOATS)
        plan->band = ceil_div(plan->band, 2);
    if (padded_floats(plan, plan->band) > MAX_BAND_FLOATS)
        return false;

    const band part = band_at(plan, 0, 0);
    const int64_t bands = shape->batch * bands_in_image(plan), taps = volume(shape->kernel);
    if (problem->pass == CONV_GRAD_WEIGHT)
        plan->parts = snug_min(host->threads, bands);
    const int64_t rows = taps + CHANNEL_SUMS + 1 + (plan->parts ? volume(part.size) : part.size[2]);
    int64_t *floats = &plan->route.workspace_floats;
    reserve_floats(floats, plan->parts * taps * shape->groups);
    plan->factors = part.floats;
    plan->scratch = reserve_scratch(floats, part.floats + rows * plan->pitch, task_count(plan), host->threads);

    const thread_rates rates = rates_of(host);
    const double results = (double)(volume(part.size) * plan->pitch);
    const double each = results * (double)taps * TAP_OPERATIONS / rates.flops +
                        (double)(snug_dtype_bytes(problem->dtype) + 2) * (results + (double)part.floats) / rates.bytes;
    plan->route.seconds = (double)ceil_div(bands * channel_blocks(plan), host->threads) * each;
    return true;
}
