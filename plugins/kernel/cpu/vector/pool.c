/* Pools over channels-last images, and their gradients. A window is a product of one range along each axis, so a
 * line of the result comes from combining a few whole lines and then pooling along that one. A gradient walks the
 * same taps the other way round, and so writes each element once. */
#include "common/util.h"
#include "kernels.h"

#include <math.h>

enum { DEPTH, HEIGHT, WIDTH, AXES };
/* A pool with a fused ReLU is of relu(x), and its gradient goes on through the ReLU. */
enum { MAXIMUM = 1, GRADIENT = 2, FUSED_RELU = 4 };
enum { SCRATCH_LINES = 2 }; /* lines of float32 that each thread has */

/* A maximum's gradient works on enough samples at once to have this many windows, and this many for each thread. */
#define WAVE_WINDOWS 131072
#define THREAD_WINDOWS 32768

/* One axis of a sliding window. */
typedef struct slide {
    int64_t input, output, kernel, stride, dilation, pad_start, pad_end;
} slide;

/* Taps for each axis, from images of one size to those of another. */
typedef struct tap_route {
    pool_taps taps[AXES];
    int64_t from[AXES];
} tap_route;

typedef struct pool_plan {
    int32_t variant;
    tap_route forward, backward;
    int64_t samples, channels;
    int64_t line; /* floats in each of a thread's scratch lines, which start the workspace */
    int64_t wave; /* samples whose argmaxes the rest of the workspace holds */
} pool_plan;

typedef struct pool_job {
    const pool_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
    int32_t *argmaxes;
    int64_t first_sample;
} pool_job;

/* Walks the lines that one line of a route's result reads. */
typedef struct line_sources {
    const tap_route *route;
    int64_t sample, depth_tap, depth_end, height_tap, height_begin, height_end;
    int64_t place; /* of the source line in its sample */
    int64_t line;  /* and in the batch */
    float weight;
} line_sources;

static int64_t lines_made(const tap_route *route)
{
    return route->taps[DEPTH].count * route->taps[HEIGHT].count;
}

static line_sources sources_of(const tap_route *route, int64_t line)
{
    const int64_t plane = line / route->taps[HEIGHT].count, sample = plane / route->taps[DEPTH].count;
    const int64_t *depth = route->taps[DEPTH].first + plane % route->taps[DEPTH].count;
    const int64_t *height = route->taps[HEIGHT].first + line % route->taps[HEIGHT].count;
    return (line_sources){route, sample, depth[0], depth[1], height[0], height[0], height[1], 0, 0, 0};
}

static bool next_source(line_sources *at)
{
    const pool_taps *taps = at->route->taps;
    const int64_t *from = at->route->from;
    if (at->height_tap == at->height_end) {
        at->height_tap = at->height_begin;
        at->depth_tap++;
    }
    if (at->depth_tap >= at->depth_end || at->height_tap == at->height_end)
        return false;
    at->place = taps[DEPTH].source[at->depth_tap] * from[HEIGHT] + taps[HEIGHT].source[at->height_tap];
    at->line = at->sample * from[DEPTH] * from[HEIGHT] + at->place;
    at->weight = taps[DEPTH].weight[at->depth_tap] * taps[HEIGHT].weight[at->height_tap];
    at->height_tap++;
    return true;
}

static float *scratch_of(const pool_job *job, int32_t thread, int32_t scratch)
{
    return (float *)job->launch->workspace + (thread * SCRATCH_LINES + scratch) * job->plan->line;
}

/* Every pool, and the gradient of an average. */
static void pool_lines(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    const pool_job *job = argument;
    const pool_plan *plan = job->plan;
    const vector_rows *rows = job->rows;
    const tap_route *route = plan->variant & GRADIENT ? &plan->backward : &plan->forward;
    const snug_tensor *inputs = job->launch->inputs, *output = job->launch->outputs;
    const bool maximum = plan->variant & MAXIMUM, masks = plan->variant == (GRADIENT | FUSED_RELU);
    const int64_t read = route->from[WIDTH] * plan->channels, written = route->taps[WIDTH].count * plan->channels;
    float *combined = scratch_of(job, thread, 0), *scratch = scratch_of(job, thread, 1);
    for (int64_t line = begin; line < end; line++) {
        pool_term term = {.dtype = inputs->type.dtype,
                          .maximum = maximum,
                          .fused_relu = plan->variant & FUSED_RELU && !masks,
                          .first = true};
        for (line_sources at = sources_of(route, line); next_source(&at); term.first = false) {
            term.weight = at.weight;
            rows->pool_gather(combined, element_at(inputs, at.line * read), &term, read);
        }
        if (term.first)
            rows->fill(combined, maximum ? -INFINITY : 0, read);
        float *out = masks ? scratch : row_target(output, line * written, scratch);
        (maximum ? rows->pool_max : rows->pool_sum)(out, combined, &route->taps[WIDTH], plan->channels);
        if (masks)
            rows->pool_relu_grad(element_at(output, line * written), out, element_at(&inputs[1], line * written),
                                 output->type.dtype, written);
        else
            write_row(rows, output, line * written, written, out);
    }
}

static snug_status run_pool(snug_host *host, const snug_launch *launch)
{
    const pool_plan *plan = launch->prepared;
    const int64_t lines = plan->samples * lines_made(plan->variant & GRADIENT ? &plan->backward : &plan->forward);
    for_ranges(host, lines, 2 * plan->line, pool_lines, &(pool_job){plan, rows_in(host), launch, NULL, 0});
    return SNUG_OK;
}

/* What a line of the wave reads of a tensor. The list of lines takes the thread's scratch. */
static pool_window window_of(const pool_job *job, const tap_route *route, const snug_tensor *tensor, int64_t line,
                             int32_t thread)
{
    const int64_t width = route->from[WIDTH], length = width * job->plan->channels;
    pool_line *lines = (void *)scratch_of(job, thread, 0);
    int64_t count = 0;
    for (line_sources at = sources_of(route, line); next_source(&at);)
        lines[count++] = (pool_line){at.line * length, (int32_t)(at.place * width)};
    return (pool_window){element_at(tensor, job->first_sample * route->from[DEPTH] * route->from[HEIGHT] * length),
                         tensor->type.dtype,
                         lines,
                         count,
                         job->plan->channels,
                         route->taps[WIDTH]};
}

static void find_argmaxes(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    const pool_job *job = argument;
    for (int64_t line = begin; line < end; line++) {
        const pool_window x = window_of(job, &job->plan->forward, &job->launch->inputs[1], line, thread);
        job->rows->pool_argmax(job->argmaxes + line * x.taps.count * x.channels, &x, job->plan->variant & FUSED_RELU);
    }
}

static void route_gradients(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    const pool_job *job = argument;
    const tap_route *route = &job->plan->backward;
    const int64_t width = route->taps[WIDTH].count, lines = lines_made(route);
    for (int64_t line = begin; line < end; line++) {
        const pool_window dy = window_of(job, route, job->launch->inputs, line, thread);
        job->rows->pool_route(
            element_at(job->launch->outputs, (job->first_sample * lines + line) * width * dy.channels), &dy,
            job->argmaxes, (int32_t)(line % lines * width));
    }
}

/* All of a sample's x is read before its dx is written, so dx may take x's place. */
static snug_status run_max_pool_grad(snug_host *host, const snug_launch *launch)
{
    const pool_plan *plan = launch->prepared;
    pool_job job = {plan, rows_in(host), launch, NULL, 0};
    job.argmaxes = (int32_t *)scratch_of(&job, host->threads, 0);
    for (; job.first_sample < plan->samples; job.first_sample += plan->wave) {
        const int64_t samples = snug_min(plan->wave, plan->samples - job.first_sample);
        for_ranges(host, samples * lines_made(&plan->forward), 2 * plan->line, find_argmaxes, &job);
        for_ranges(host, samples * lines_made(&plan->backward), 2 * plan->line, route_gradients, &job);
    }
    return SNUG_OK;
}

static int64_t attribute_at(snug_attrs attrs, const char *name, int32_t index, int64_t fallback)
{
    return index < snug_attr_get(attrs, name)->count ? snug_attr_ints(attrs, name)[index] : fallback;
}

/* Images of fewer than three axes get leading ones of length 1. */
static slide slide_of(snug_attrs attrs, const snug_type *x, const snug_type *y, int32_t axis)
{
    const int32_t spatial = x->rank - 2, own = axis - (AXES - spatial);
    if (own < 0)
        return (slide){1, 1, 1, 1, 1, 0, 0};
    return (slide){x->shape[2 + own],
                   y->shape[2 + own],
                   attribute_at(attrs, "kernel", own, 1),
                   attribute_at(attrs, "strides", own, 1),
                   attribute_at(attrs, "dilations", own, 1),
                   attribute_at(attrs, "pads", own, 0),
                   attribute_at(attrs, "pads", spatial + own, 0)};
}

/* How many of a window's taps lie before `limit`. */
static int64_t taps_before(const slide *axis, int64_t window, int64_t limit)
{
    const int64_t distance = limit - (window * axis->stride - axis->pad_start);
    return distance <= 0 ? 0 : snug_min((distance - 1) / axis->dilation + 1, axis->kernel);
}

/* Lists the pairs of a window and a place in it: by window, or for the gradient by place. */
static snug_status list_taps(snug_offer *offer, const slide *axis, bool count_pad, bool by_place, pool_taps *out_taps)
{
    const int64_t count = by_place ? axis->input : axis->output;
    const int64_t most = axis->output * snug_min(axis->kernel, axis->input);
    int64_t *first = offer->allocate(offer, (count + 2) * (int64_t)sizeof *first);
    int32_t *source = offer->allocate(offer, most * (int64_t)sizeof *source);
    float *weight = offer->allocate(offer, most * (int64_t)sizeof *weight);
    if (!first || !source || !weight)
        return SNUG_OUT_OF_MEMORY;
    /* A counting sort: the first round counts, and the second moves first[i + 1] from list i's start to its end. */
    for (int round = 0; round < 2; round++) {
        for (int64_t window = 0; window < axis->output; window++) {
            const int64_t begin = taps_before(axis, window, 0), end = taps_before(axis, window, axis->input);
            const int64_t divisor = count_pad ? taps_before(axis, window, axis->input + axis->pad_end) : end - begin;
            for (int64_t tap = begin; tap < end; tap++) {
                const int64_t place = window * axis->stride - axis->pad_start + tap * axis->dilation;
                const int64_t slot = first[(by_place ? place : window) + 2 - round]++;
                if (round == 1) {
                    source[slot] = (int32_t)(by_place ? window : place);
                    weight[slot] = 1 / (float)divisor;
                }
            }
        }
        for (int64_t i = 2; round == 0 && i < count + 2; i++)
            first[i] += first[i - 1];
    }
    *out_taps = (pool_taps){count, first, source, weight};
    return SNUG_OK;
}

static snug_status plan_routes(const vector_offer *node, pool_plan *plan, const snug_type *x, const snug_type *y)
{
    const bool count_pad = snug_attr_int(node->attrs, "count_pad");
    snug_status status = SNUG_OK;
    for (int32_t axis = 0; !status && axis < AXES; axis++) {
        const slide along = slide_of(node->attrs, x, y, axis);
        plan->forward.from[axis] = along.input;
        plan->backward.from[axis] = along.output;
        status = list_taps(node->offer, &along, count_pad, false, &plan->forward.taps[axis]);
        if (!status && plan->variant & GRADIENT)
            status = list_taps(node->offer, &along, count_pad, true, &plan->backward.taps[axis]);
    }
    return status;
}

static int64_t most_taps(const pool_taps *taps)
{
    int64_t most = 0;
    for (int64_t place = 0; place < taps->count; place++)
        most = snug_max(most, taps->first[place + 1] - taps->first[place]);
    return most;
}

/* That one of a thread's scratch lines must have for both to hold a window's list of lines. */
static int64_t listing_floats(const tap_route *route)
{
    const int64_t lines = most_taps(&route->taps[DEPTH]) * most_taps(&route->taps[HEIGHT]);
    return round_up(lines * (int64_t)(sizeof(pool_line) / sizeof(float)) / SCRATCH_LINES, 16);
}

bool pool_fits(const snug_type *x, const snug_type *y)
{
    const int64_t elements = snug_type_elements(x), windows = snug_type_elements(y);
    return elements && windows && snug_max(elements, windows) / x->shape[0] / x->shape[1] <= INT32_MAX;
}

static snug_status plan_pool(const vector_offer *node)
{
    static const char *const names[] = {[0] = "vector avg_pool",
                                        [MAXIMUM] = "vector max_pool",
                                        [GRADIENT] = "vector avg_pool_grad",
                                        [GRADIENT | MAXIMUM] = "vector max_pool_grad",
                                        [FUSED_RELU] = "vector relu avg_pool",
                                        [FUSED_RELU | MAXIMUM] = "vector relu max_pool",
                                        [FUSED_RELU | GRADIENT] = "vector avg_pool_grad relu_grad",
                                        [FUSED_RELU | GRADIENT | MAXIMUM] = "vector max_pool_grad relu_grad"};
    snug_offer *offer = node->offer;
    const bool gradient = node->variant & GRADIENT, routes = gradient && node->variant & MAXIMUM;
    const snug_type *x = gradient ? &offer->outputs->type : &offer->given->type;
    const snug_type *y = gradient ? &offer->given->type : &offer->outputs->type;
    if (!pool_fits(x, y))
        return decline_node(node, "it pools images that are not empty and have under 2^31 pixels");
    pool_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    const int32_t last = x->rank - 1;
    *plan = (pool_plan){.variant = node->variant,
                        .samples = x->shape[0],
                        .channels = x->shape[1],
                        .line = ceil_div(snug_max(x->shape[last], y->shape[last]) * x->shape[1], 16) * 16};
    TRY(plan_routes(node, plan, x, y));
    if (routes)
        plan->line = snug_max(plan->line, snug_max(listing_floats(&plan->forward), listing_floats(&plan->backward)));

    const axis_order order = with_axis_innermost(x->rank, 1);
    for (int32_t k = 0; k < offer->node->inputs.count; k++)
        lay_out(&offer->inputs[k], order);
    lay_out(offer->outputs, order);
    offer->in_place[0] = offer->node->inputs.count > 1 ? 2 : 0;
    const int64_t sample_windows = snug_type_elements(y) / plan->samples;
    plan->wave = routes
                     ? snug_min(ceil_div(snug_max(WAVE_WINDOWS, node->host->threads * THREAD_WINDOWS), sample_windows),
                                plan->samples)
                     : 0;
    node->choice->workspace_bytes =
        4 * (node->host->threads * SCRATCH_LINES * plan->line + plan->wave * sample_windows);

    double taps = (double)(plan->samples * plan->channels);
    for (int32_t axis = 0; axis < AXES; axis++)
        taps *= (double)plan->forward.taps[axis].first[plan->forward.taps[axis].count];
    return accept_node(node, names[node->variant], routes ? run_max_pool_grad : run_pool, taps * (routes ? 16 : 4),
                       bytes_touched(offer));
}

const vector_kernel pool_kernels[] = {
    {"standard", "avg_pool", plan_pool, 0},
    {"standard", "max_pool", plan_pool, MAXIMUM},
    {"standard", "avg_pool_grad", plan_pool, GRADIENT},
    {"standard", "max_pool_grad", plan_pool, GRADIENT | MAXIMUM},
    {"cpu", "relu_avg_pool", plan_pool, FUSED_RELU},
    {"cpu", "relu_max_pool", plan_pool, FUSED_RELU | MAXIMUM},
    {"cpu", "avg_pool_relu_grad", plan_pool, FUSED_RELU | GRADIENT},
    {"cpu", "max_pool_relu_grad", plan_pool, FUSED_RELU | GRADIENT | MAXIMUM},
    {0},
};
