/* Batch norm and group norm over channels-last tensors. Each needs two sums for every channel, and then applies a
 * few numbers for every channel. A slab is what one set of sums covers: the batch, or for a group norm a sample. */
#include "kernels.h"

#include <math.h>

/* Float32 sums are moved to float64 totals after this many terms. */
#define FLOAT32_TERMS 64
/* Rows whose mean stands in for a channel's while its sums are taken, so that the variance does not cancel. */
#define CENTER_ROWS 16
#define WIDEST 1024
#define NARROWEST 128 /* of the strips that leave parts more rows */
#define PART_ROWS 64  /* with fewer, a part's float64 sums cost about as much as its elements */
#define BACKWARD_PARTS 32
#define GROUP_ELEMENTS 32      /* that take as long as the scalar work on one channel */
#define PADDED (WIDEST + 80)   /* rows that lie a multiple of 4 KiB apart stall the processor */
#define CACHED_BYTES (4 << 20) /* of a tensor that stays in the cache between two passes */

enum { GROUPED = 1, GRADIENT = 2, FUSED_RELU = 4 };
enum { CENTER, GAIN, BIAS, SLOPE, OFFSET, COEFFICIENTS };
/* The inputs of a gradient. SPREAD is a batch norm's variance and a group norm's rstd. */
enum { DY, X, SCALE, MEAN, SPREAD, SHIFT };

typedef struct channel_plan {
    int32_t variant;
    int64_t slabs, rows, channels, groups;
    int64_t parts;         /* of each slab's rows */
    int64_t strips, width; /* of at most WIDEST channels */
    int64_t fold;          /* narrow rows are taken this many at a time, as one wide row */
    int64_t threads;
    bool backwards; /* the second pass starts where the first ended, as only that is still in the cache */
    double epsilon;
} channel_plan;

typedef struct channel_job {
    const channel_plan *plan;
    const vector_rows *rows;
    const snug_tensor *inputs, *outputs, *x, *dy;
    double *sums;                      /* [slab][part][2][channel] */
    float *coefficients[COEFFICIENTS]; /* each [slab][channel] */
    uint32_t ready;                    /* bit k: coefficient k has been computed */
} channel_job;

/* One part's rows, within one strip. */
typedef struct piece {
    int64_t row, end_row, channel, width;
    double *sums;
    channel_row factors;
    _Alignas(64) float folded[COEFFICIENTS][PADDED];
} piece;

static void open_piece(const channel_job *job, int64_t index, piece *at)
{
    const channel_plan *plan = job->plan;
    const int64_t sum = index / plan->strips, slab = sum / plan->parts, part = sum % plan->parts;
    at->row = slab * plan->rows + plan->rows * part / plan->parts;
    at->end_row = slab * plan->rows + plan->rows * (part + 1) / plan->parts;
    at->channel = index % plan->strips * plan->width;
    at->width = snug_min(plan->channels - at->channel, plan->width);
    at->sums = job->sums + 2 * sum * plan->channels + at->channel;
    for (int32_t k = 0; k < COEFFICIENTS; k++)
        for (int64_t copy = 0; job->ready >> k & 1U && copy < plan->fold; copy++)
            memcpy(at->folded[k] + copy * at->width, job->coefficients[k] + slab * plan->channels + at->channel,
                   (size_t)at->width * sizeof(float));
    at->factors = (channel_row){at->folded[CENTER], at->folded[GAIN],   at->folded[BIAS],
                                at->folded[SLOPE],  at->folded[OFFSET], plan->variant & FUSED_RELU};
}

/* Passes the piece's next rows, and returns them as lines of `fold` rows each, or as one shorter line. */
static channel_lines take_lines(const channel_job *job, piece *at, int64_t *out_offset)
{
    const channel_plan *plan = job->plan;
    const int64_t left = at->end_row - at->row, rows = snug_min(plan->fold, left);
    const int64_t count = left >= CHANNEL_LINES * rows ? CHANNEL_LINES : 1,
                  offset = at->row * plan->channels + at->channel;
    at->row += count * rows;
    *out_offset = offset;
    return (channel_lines){element_at(job->x, offset), job->dy ? element_at(job->dy, offset) : NULL,
                           job->x->type.dtype,         count,
                           rows * plan->channels,      rows * at->width};
}

static void sum_pieces(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const channel_job *job = argument;
    const channel_plan *plan = job->plan;
    _Alignas(64) float running[2][PADDED];
    piece at;
    for (int64_t index = begin; index < end; index++) {
        open_piece(job, index, &at);
        for (int k = 0; k < 2; k++)
            memset(at.sums + k * plan->channels, 0, (size_t)at.width * sizeof(double));
        while (at.row < at.end_row) {
            for (int k = 0; k < 2; k++)
                job->rows->fill(running[k], 0, plan->fold * at.width);
            for (int term = 0; term < FLOAT32_TERMS && at.row < at.end_row; term++) {
                const channel_lines lines = take_lines(job, &at, &(int64_t){0});
                job->rows->channel_sums(running[0], running[1], &lines, &at.factors);
            }
            for (int k = 0; k < 2; k++)
                for (int64_t copy = 0; copy < plan->fold; copy++)
                    job->rows->add_to_totals(at.sums + k * plan->channels, running[k] + copy * at.width, at.width);
        }
    }
}

/* Each thread turns round within its own run of pieces. Another's may lie in the cache of another die. */
static int64_t second_pass_piece(const channel_plan *plan, int64_t index)
{
    const int64_t pieces = plan->slabs * plan->parts * plan->strips, run = index * plan->threads / pieces;
    const int64_t first = ceil_div(pieces * run, plan->threads), end = ceil_div(pieces * (run + 1), plan->threads);
    return plan->backwards ? first + end - 1 - index : index;
}

static void apply_pieces(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const channel_job *job = argument;
    piece at;
    for (int64_t index = begin; index < end; index++)
        for (open_piece(job, second_pass_piece(job->plan, index), &at); at.row < at.end_row;) {
            int64_t offset;
            const channel_lines lines = take_lines(job, &at, &offset);
            if (job->dy)
                job->rows->channel_grad(element_at(job->outputs, offset), &lines, &at.factors);
            for (int64_t line = 0; !job->dy && line < lines.count; line++, offset += lines.pitch) {
                const norm_term term = {element_at(job->x, offset), at.factors.center, at.factors.gain,
                                        at.factors.bias};
                job->rows->sum_norms(
                    &(norm_sum){element_at(job->outputs, offset), lines.dtype, lines.length, {term}, false, false}, 0,
                    1);
            }
        }
}

static void for_pieces(snug_host *host, const channel_job *job, range_fn *run)
{
    const channel_plan *plan = job->plan;
    for_ranges(host, plan->slabs * plan->parts * plan->strips, ceil_div(plan->rows, plan->parts) * plan->width, run,
               job);
}

static channel_job start_job(snug_host *host, const snug_launch *launch)
{
    const channel_plan *plan = launch->prepared;
    const bool gradient = plan->variant & GRADIENT;
    channel_job job = {.plan = plan,
                       .rows = rows_in(host),
                       .inputs = launch->inputs,
                       .outputs = launch->outputs,
                       .x = &launch->inputs[gradient ? X : 0],
                       .dy = gradient ? &launch->inputs[DY] : NULL,
                       .sums = launch->workspace};
    for (int32_t k = 0; k < COEFFICIENTS; k++)
        job.coefficients[k] =
            (float *)(job.sums + 2 * plan->slabs * plan->parts * plan->channels) + k * plan->slabs * plan->channels;
    return job;
}

static void guess_centers(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const channel_job *job = argument;
    const channel_plan *plan = job->plan;
    const int64_t samples = snug_min(plan->rows, CENTER_ROWS);
    float scratch[WIDEST];
    for (int64_t index = begin; index < end; index++) {
        const int64_t slab = index / plan->strips, channel = index % plan->strips * plan->width;
        const int64_t width = snug_min(plan->channels - channel, plan->width);
        float *center = job->coefficients[CENTER] + slab * plan->channels + channel;
        job->rows->fill(center, 0, width);
        for (int64_t k = 0; k < samples; k++) {
            /* Each row lies at another place in its stretch, or all could be the same corner of an image. */
            const int64_t row = slab * plan->rows + plan->rows * (k * samples + k) / (samples * samples);
            job->rows->scale_add(center, read_row(job->rows, job->x, row * plan->channels + channel, width, scratch),
                                 1 / (float)samples, center, width);
        }
    }
}

static float value_or(const float *values, int64_t index, float absent)
{
    return values ? values[index] : absent;
}

static float rstd_of(const channel_plan *plan, float variance)
{
    return 1 / sqrtf(variance + (float)plan->epsilon);
}

/* The channels of one group in one slab; in a batch norm each channel is a group. */
typedef struct channel_group {
    int64_t first, size;
    int64_t coefficient; /* the first channel's place among the coefficients */
    double *first_sums, *second_sums;
    double count;
} channel_group;

static channel_group group_at(const channel_job *job, int64_t slab, int64_t group, int64_t size)
{
    const channel_plan *plan = job->plan;
    double *sums = job->sums + 2 * slab * plan->parts * plan->channels + group * size;
    return (channel_group){group * size,
                           size,
                           slab * plan->channels + group * size,
                           sums,
                           sums + plan->channels,
                           (double)(plan->rows * size)};
}

typedef void group_fn(const channel_job *job, const channel_group *group, int64_t index);

static inline void each_group(const channel_job *job, int64_t begin, int64_t end, group_fn *run)
{
    const channel_plan *plan = job->plan;
    const int64_t size = plan->channels / plan->groups;
    for (int64_t slab = 0; slab < plan->slabs; slab++)
        for (int64_t index = begin; index < end; index++) {
            const channel_group group = group_at(job, slab, index, size);
            run(job, &group, slab * plan->groups + index);
        }
}

/* Leaves each slab's totals for some groups in its first part. */
static void join_parts(const channel_job *job, int64_t begin, int64_t end)
{
    const channel_plan *plan = job->plan;
    const int64_t size = plan->channels / plan->groups, pitch = 2 * plan->channels;
    for (int64_t slab = 0; slab < plan->slabs; slab++)
        for (int64_t part = 1; part < plan->parts; part++) {
            double *totals = job->sums + slab * plan->parts * pitch;
            for (int64_t k = begin * size; k < end * size; k++) {
                totals[k] += totals[part * pitch + k];
                totals[plan->channels + k] += totals[part * pitch + plan->channels + k];
            }
        }
}

/* `finish` takes a range of groups. */
static void take_sums(snug_host *host, const channel_job *job, range_fn *finish)
{
    const channel_plan *plan = job->plan;
    for_pieces(host, job, sum_pieces);
    for_ranges(host, plan->groups, plan->slabs * plan->channels / plan->groups * (4 * plan->parts + GROUP_ELEMENTS),
               finish, job);
}

static void finish_statistics(const channel_job *job, const channel_group *group, int64_t index)
{
    const double rows = (double)job->plan->rows;
    float *center = job->coefficients[CENTER] + group->coefficient;
    double mean = 0, squares = 0;
    for (int64_t k = 0; k < group->size; k++)
        mean += (center[k] * rows + group->first_sums[k]) / group->count;
    for (int64_t k = 0; k < group->size; k++) {
        const double shift = center[k] - mean;
        squares += group->second_sums[k] + shift * (2 * group->first_sums[k] + shift * rows);
    }
    const float variance = squares < 0 ? 0 : (float)(squares / group->count);
    const float rstd = rstd_of(job->plan, variance);
    if (!(job->plan->variant & GROUPED)) {
        ((float *)job->outputs[0].data)[index] = (float)mean;
        ((float *)job->outputs[1].data)[index] = variance;
        ((float *)job->outputs[2].data)[index] = floats_of(&job->inputs[1])[index] * rstd;
        return;
    }
    ((float *)job->outputs[1].data)[index] = (float)mean;
    ((float *)job->outputs[2].data)[index] = rstd;
    for (int64_t k = 0; k < group->size; k++) {
        center[k] = (float)mean;
        job->coefficients[GAIN][group->coefficient + k] =
            value_or(floats_of(&job->inputs[1]), group->first + k, 1) * rstd;
        job->coefficients[BIAS][group->coefficient + k] = value_or(floats_of(&job->inputs[2]), group->first + k, 0);
    }
}

static void finish_forward(const void *job, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    join_parts(job, begin, end);
    each_group(job, begin, end, finish_statistics);
}

static snug_status run_forward(snug_host *host, const snug_launch *launch)
{
    channel_job job = start_job(host, launch);
    for_ranges(host, job.plan->slabs * job.plan->strips, CENTER_ROWS * job.plan->width, guess_centers, &job);
    job.ready = 1U << CENTER;
    take_sums(host, &job, finish_forward);
    job.ready |= 1U << GAIN | 1U << BIAS;
    if (job.plan->variant & GROUPED)
        for_pieces(host, &job, apply_pieces);
    return SNUG_OK;
}

static float saved_rstd(const channel_job *job, int64_t index)
{
    const float spread = floats_of(&job->inputs[SPREAD])[index];
    return job->plan->variant & GROUPED ? spread : rstd_of(job->plan, spread);
}

static void restore_statistics(const channel_job *job, const channel_group *group, int64_t index)
{
    const float rstd = saved_rstd(job, index);
    const float *bias = job->plan->variant & FUSED_RELU ? floats_of(&job->inputs[SHIFT]) : NULL;
    for (int64_t k = 0; k < group->size; k++) {
        const int64_t channel = group->first + k, place = group->coefficient + k;
        job->coefficients[CENTER][place] = floats_of(&job->inputs[MEAN])[index];
        job->coefficients[GAIN][place] = value_or(floats_of(&job->inputs[SCALE]), channel, 1) * rstd;
        job->coefficients[BIAS][place] = value_or(bias, channel, 0);
    }
}

static void finish_gradients(const channel_job *job, const channel_group *group, int64_t index)
{
    const double rstd = saved_rstd(job, index);
    float *dscale = (float *)job->outputs[1].data + group->first, *dbias = (float *)job->outputs[2].data + group->first;
    const bool first_slab = index < job->plan->groups;
    double sum = 0, dot = 0;
    for (int64_t k = 0; k < group->size; k++) {
        const double gain = job->coefficients[GAIN][group->coefficient + k];
        sum += gain * group->first_sums[k];
        dot += gain * group->second_sums[k];
        dscale[k] = (float)((first_slab ? 0 : dscale[k]) + group->second_sums[k] * rstd);
        dbias[k] = (float)((first_slab ? 0 : dbias[k]) + group->first_sums[k]);
    }
    for (int64_t k = 0; k < group->size; k++) {
        job->coefficients[SLOPE][group->coefficient + k] = (float)(-dot * rstd * rstd / group->count);
        job->coefficients[OFFSET][group->coefficient + k] = (float)(-sum / group->count);
    }
}

static void finish_backward(const void *job, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    join_parts(job, begin, end);
    each_group(job, begin, end, finish_gradients);
}

static snug_status run_backward(snug_host *host, const snug_launch *launch)
{
    channel_job job = start_job(host, launch);
    each_group(&job, 0, job.plan->groups, restore_statistics);
    job.ready = 1U << CENTER | 1U << GAIN | 1U << BIAS;
    take_sums(host, &job, finish_backward);
    job.ready |= 1U << SLOPE | 1U << OFFSET;
    for_pieces(host, &job, apply_pieces);
    return SNUG_OK;
}

static void cut_pieces(const snug_host *host, channel_plan *plan, int64_t bytes)
{
    for (plan->width = snug_min(plan->channels, WIDEST);; plan->width = round_up(plan->width / 2, NARROWEST)) {
        plan->strips = ceil_div(plan->channels, plan->width);
        plan->parts = snug_min(
            parts_of_sum(host, plan->slabs * plan->strips, plan->rows * plan->channels / plan->strips), plan->rows);
        if (plan->parts == 1 || plan->rows >= plan->parts * PART_ROWS || plan->width <= NARROWEST)
            break;
    }
    plan->threads = host->threads;
    plan->backwards = bytes > CACHED_BYTES;
    if (plan->backwards && plan->parts < BACKWARD_PARTS)
        plan->parts = snug_min(snug_min(plan->parts * snug_min(bytes / CACHED_BYTES, 4), BACKWARD_PARTS), plan->rows);
    plan->fold = plan->strips > 1 ? 1 : snug_max(snug_min(BLOCK / plan->channels, plan->rows / plan->parts / 8), 1);
}

static snug_status plan_channels(const vector_offer *node)
{
    static const char *const names[] = {[0] = "vector batch_statistics",
                                        [GRADIENT] = "vector batch_norm_grad",
                                        [GRADIENT | FUSED_RELU] = "vector relu_grad batch_norm_grad",
                                        [GROUPED] = "vector group_norm",
                                        [GROUPED | GRADIENT] = "vector group_norm_grad"};
    snug_offer *offer = node->offer;
    const bool grouped = node->variant & GROUPED, gradient = node->variant & GRADIENT;
    const snug_type *type = &offer->given->type;
    const int64_t elements = snug_type_elements(type), channels = type->shape[1];
    if (elements == 0)
        return decline_node(node, "it takes no empty tensor");
    channel_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = (channel_plan){.variant = node->variant,
                           .slabs = grouped ? type->shape[0] : 1,
                           .channels = channels,
                           .groups = grouped ? snug_attr_int(node->attrs, "groups") : channels,
                           .epsilon = snug_attr_float(node->attrs, "epsilon")};
    plan->rows = elements / channels / plan->slabs;
    cut_pieces(node->host, plan, snug_type_bytes(type));

    const axis_order order = with_axis_innermost(type->rank, 1);
    lay_out(&offer->inputs[0], order);
    if (gradient)
        lay_out(&offer->inputs[X], order);
    if (gradient || grouped) {
        lay_out(offer->outputs, order);
        offer->in_place[0] = gradient ? 1U << DY | 1U << X : 1;
    }
    node->choice->workspace_bytes =
        plan->slabs * channels * (2 * plan->parts * (int64_t)sizeof(double) + COEFFICIENTS * (int64_t)sizeof(float));
    const double passes = gradient ? 3.5 : grouped ? 3 : 1;
    return accept_node(node, names[node->variant], gradient ? run_backward : run_forward, 2 * passes * (double)elements,
                       passes * (double)snug_type_bytes(type));
}

const vector_kernel channel_kernels[] = {
    {"cpu", "batch_statistics", plan_channels, 0},
    {"standard", "batch_norm_grad", plan_channels, GRADIENT},
    {"cpu", "batch_norm_relu_grad", plan_channels, GRADIENT | FUSED_RELU},
    {"standard", "group_norm", plan_channels, GROUPED},
    {"standard", "group_norm_grad", plan_channels, GROUPED | GRADIENT},
    {0},
};
