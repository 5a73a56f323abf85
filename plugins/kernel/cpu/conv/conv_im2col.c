/* Any convolution as GEMMs, through im2col, or through col2im for the input's gradient. */
#include "conv.h"

#define MERGED_CHANNELS 16      /* narrower groups would leave most of each vector idle */
#define TASK_PIXELS 1024        /* of dy: enough to make packing the weights cheap */
#define TASK_FLOATS (256 << 10) /* of dx, which a task passes over several times */
#define WEIGHT_TASK_ROWS 16

typedef struct patch_job {
    const im2col_route *plan;
    const block_kernels *kernels;
    const conv_data *data;
} patch_job;

static bool is_pointwise(const conv_shape *shape)
{
    for (int axis = 0; axis < CONV_AXES; axis++)
        if (shape->kernel[axis] != 1 || shape->strides[axis] != 1 || shape->pads[axis] != 0 ||
            shape->input[axis] != shape->output[axis])
            return false;
    return true;
}

/* Neighbouring groups become one whose weights are zero outside the blocks of the diagonal. */
static conv_shape merge_groups(conv_shape shape)
{
    int64_t factor = snug_max(MERGED_CHANNELS / snug_max(snug_max(shape.in_channels, shape.out_channels), 1), 1);
    while (shape.groups % factor)
        factor--;
    shape.groups /= factor;
    shape.in_channels *= factor;
    shape.out_channels *= factor;
    return shape;
}

static int64_t patch_columns(const conv_shape *shape)
{
    return volume(shape->kernel) * shape->in_channels;
}

static void *weights_of(const im2col_route *plan, const conv_data *data)
{
    return plan->weights < 0 ? data->w : data->workspace + plan->weights;
}

/* Where an output channel's own inputs start among those of its merged group. */
static int64_t first_input(const im2col_route *plan, int64_t channel)
{
    const conv_shape *shape = &plan->problem.shape;
    return channel % plan->merged.out_channels / shape->out_channels * shape->in_channels;
}

/* Gives some output channels' weights the order of a patch. */
static void arrange_weights(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const patch_job *job = argument;
    const im2col_route *plan = job->plan;
    const conv_shape *shape = &plan->problem.shape;
    const int64_t taps = volume(shape->kernel), columns = patch_columns(&plan->merged);
    const int64_t end = snug_min((task + 1) * WEIGHT_TASK_ROWS, shape->groups * shape->out_channels);
    const matrix w = {job->data->w, plan->problem.weight_dtype, 1, taps};
    for (int64_t channel = task * WEIGHT_TASK_ROWS; channel < end; channel++) {
        float *row = job->data->workspace + plan->weights + channel * columns;
        if (plan->merged.groups != shape->groups)
            job->kernels->zero(row, 0, 1, columns);
        job->kernels->copy(float_matrix(row + first_input(plan, channel), plan->merged.in_channels),
                           matrix_shifted(w, channel * patch_columns(shape)), taps, shape->in_channels);
    }
}

/* Moves some output channels' gradients from the product, which has a column for each, to the weights' order. */
static void restore_weights(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const patch_job *job = argument;
    const im2col_route *plan = job->plan;
    const conv_shape *shape = &plan->problem.shape, *merged = &plan->merged;
    const int64_t taps = volume(shape->kernel), pitch = merged->out_channels;
    const int64_t end = snug_min((task + 1) * WEIGHT_TASK_ROWS, shape->groups * shape->out_channels);
    const matrix w = {job->data->w, plan->problem.weight_dtype, patch_columns(shape), 1};
    for (int64_t channel = task * WEIGHT_TASK_ROWS, count; channel < end; channel += count) {
        count = snug_min(end - channel, shape->out_channels - channel % shape->out_channels);
        float *sums = job->data->workspace + plan->weights + channel % pitch +
                      (channel / pitch * patch_columns(merged) + first_input(plan, channel)) * pitch;
        if (taps == 1)
            job->kernels->copy(matrix_at(w, channel, 0), (matrix){sums, SNUG_F32, 1, pitch}, count, shape->in_channels);
        for (int64_t input = 0; taps > 1 && input < shape->in_channels; input++)
            job->kernels->copy(matrix_at(w, channel, input * taps),
                               (matrix){sums + input * pitch, SNUG_F32, 1, merged->in_channels * pitch}, count, taps);
    }
}

static void move_weights(snug_host *host, const im2col_route *plan, const conv_data *data, snug_work_fn *move)
{
    patch_job job = {plan, blocks_of(host), data};
    const int64_t channels = plan->merged.groups * plan->merged.out_channels;
    if (plan->weights >= 0)
        host->parallel_for(host, ceil_div(channels, WEIGHT_TASK_ROWS), move, &job);
}

/* The part of a convolution that makes one band of an image's gradient, and where that starts in x and in y. */
static conv_shape band_of(conv_shape shape, int axis, int64_t first, int64_t length, int64_t *out_first_output)
{
    const int64_t reach = window_reach(&shape, axis), stride = shape.strides[axis];
    const int64_t start = first + shape.pads[axis], outputs = shape.output[axis];
    *out_first_output = snug_min(snug_max(ceil_div(start - reach, stride), 0), outputs);
    shape.input[axis] = length;
    shape.output[axis] = snug_max(snug_min(ceil_div(start + length, stride), outputs) - *out_first_output, 0);
    shape.pads[axis] = start - *out_first_output * stride;
    return shape;
}

static int64_t band_count(const im2col_route *plan)
{
    return ceil_div(plan->merged.input[plan->band_axis], plan->band);
}

static int64_t col2im_tasks(const im2col_route *plan)
{
    return ceil_div(plan->merged.batch, plan->task_images) * band_count(plan);
}

static void col2im_band(void *argument, int64_t task, int32_t thread)
{
    const patch_job *job = argument;
    const im2col_route *plan = job->plan;
    const conv_shape *whole = &plan->merged;
    const int axis = plan->band_axis;
    const int64_t image = task / band_count(plan) * plan->task_images, first = task % band_count(plan) * plan->band;
    int64_t first_output = 0;
    conv_shape part = band_count(plan) == 1 ? *whole
                                            : band_of(*whole, axis, first,
                                                      snug_min(plan->band, whole->input[axis] - first), &first_output);
    part.batch = snug_min(plan->task_images, whole->batch - image);

    const matrix x = {job->data->x, plan->problem.dtype, whole->groups * whole->in_channels, 1};
    const matrix y = {job->data->y, plan->problem.dtype, whole->groups * whole->out_channels, 1};
    const int64_t x_layer = volume(whole->input) / whole->input[axis];
    const int64_t y_layer = volume(whole->output) / snug_max(whole->output[axis], 1);
    const int64_t start = (image * volume(whole->input) + first * x_layer) * x.row_stride;
    const matrix dx = matrix_shifted(x, start);
    const matrix dy = matrix_at(y, image * volume(whole->output) + first_output * y_layer, 0);
    const int64_t floats = part.batch * volume(part.input) * x.row_stride;
    float *scratch = scratch_of(plan->scratch, job->data->workspace, task, thread);
    float *sums = x.dtype == SNUG_F32 ? dx.data : scratch + plan->band_sums;

    gemm work = plan->work;
    work.window = &part;
    work.size.rows = part.batch * volume(part.output);
    work.scratch.by_task = false;
    if (!plan->problem.addend)
        job->kernels->zero(sums, 0, 1, floats);
    else if (job->data->addend != x.data || x.dtype != SNUG_F32)
        job->kernels->copy(float_matrix(sums, 0), matrix_shifted((matrix){job->data->addend, x.dtype, 0, 1}, start), 1,
                           floats);
    gemm_run_alone(&work, (void *[GEMM_OPERANDS]){dy.data, weights_of(plan, job->data), sums}, scratch);
    if (plan->problem.relu_mask)
        job->kernels->relu_grad(sums, 0, matrix_shifted((matrix){job->data->relu_mask, x.dtype, 0, 1}, start), 1,
                                floats);
    if (x.dtype != SNUG_F32)
        job->kernels->copy(dx, float_matrix(sums, 0), 1, floats);
}

static void run_im2col(snug_host *host, const conv_route *route, const conv_data *data)
{
    const im2col_route *plan = (const im2col_route *)route;
    const gemm *work = &plan->work;
    void *w = weights_of(plan, data);
    if (plan->problem.pass == CONV_GRAD_WEIGHT) {
        const bool plain = work->form == GEMM_PLAIN;
        gemm_run(host, work, (void *[GEMM_OPERANDS]){plain ? data->y : data->x, plain ? data->x : data->y, w},
                 data->workspace);
        move_weights(host, plan, data, restore_weights);
        return;
    }
    move_weights(host, plan, data, arrange_weights);
    if (plan->problem.pass == CONV_FORWARD)
        gemm_run(host, work, (void *[GEMM_OPERANDS]){data->x, w, data->y, data->bias}, data->workspace);
    else if (work->form == GEMM_PLAIN)
        gemm_run(host, work, (void *[GEMM_OPERANDS]){data->y, w, data->x, data->addend, data->relu_mask},
                 data->workspace);
    else
        host->parallel_for(host, col2im_tasks(plan), col2im_band, &(patch_job){plan, blocks_of(host), data});
}

/* The number of images for a task, from half of `most` upwards, that leaves the busiest thread the fewest. */
static int64_t even_images(int64_t batch, int64_t most, int32_t threads)
{
    int64_t best = most;
    for (int64_t images = most - 1; 2 * images >= most; images--)
        if (ceil_div(batch, images * threads) * images < ceil_div(batch, best * threads) * best)
            best = images;
    return best;
}

/* Cuts the batch into runs of images, or the images into bands where they are few or large. */
static void cut_images(im2col_route *plan, int32_t threads)
{
    const conv_shape *shape = &plan->merged;
    const int axis = plan->band_axis = outermost_axis(shape);
    const int64_t pixels = shape->batch * volume(shape->output);
    const int64_t floats = shape->batch * volume(shape->input) * shape->groups * shape->in_channels;
    const int64_t wanted = snug_min(ceil_div(floats, TASK_FLOATS / 4), pixels / (TASK_PIXELS / 2));
    const int64_t tasks = round_up(snug_max(wanted, 1), threads);
    /* The outputs at a band's edges are computed for its neighbour too, so it must be well above the window. */
    const int64_t reach = window_reach(shape, axis);
    const int64_t bands = snug_min(shape->batch < threads ? ceil_div(tasks, snug_max(shape->batch, 1))
                                                          : ceil_div(floats / shape->batch, TASK_FLOATS),
                                   shape->input[axis] / snug_max(4 * reach, 1));
    plan->band = piece_length(shape->input[axis], bands, 1);
    plan->task_images = bands > 1 ? 1 : even_images(shape->batch, piece_length(shape->batch, tasks, 1), threads);
}

static void plan_col2im(const snug_host *host, im2col_route *plan)
{
    const conv_shape *shape = &plan->merged;
    cut_images(plan, host->threads);
    const int64_t tasks = col2im_tasks(plan), bands = snug_max(band_count(plan), 1);
    const int64_t floats = plan->task_images * volume(shape->input) / snug_max(shape->input[plan->band_axis], 1) *
                           plan->band * shape->groups * shape->in_channels;
    int64_t scratch = 0;
    plan->work.size.rows = plan->task_images * ceil_div(volume(shape->output), bands);
    gemm_plan(host, &plan->work, 1, &scratch);
    plan->work.task.rows = INT64_MAX / 2;
    plan->band_sums = reserve_floats(&scratch, plan->problem.dtype == SNUG_F32 ? 0 : floats);
    plan->scratch = reserve_scratch(&plan->route.workspace_floats, scratch, tasks, host->threads);
    plan->route.seconds = (double)ceil_div(tasks, host->threads) *
                          (plan->work.seconds + sizeof(float) * (double)floats / rates_of(host).bytes);
}

/* An operand, and how far it moves from one group to the next. */
typedef struct grouped {
    matrix operand;
    int64_t group_stride;
} grouped;

static grouped flipped(grouped whole)
{
    return (grouped){matrix_transposed(whole.operand), whole.group_stride};
}

static grouped like_x(grouped x, bool present)
{
    return present ? x : (grouped){.group_stride = 0};
}

static void set_operands(gemm *work, gemm_form form, gemm_extent size, const grouped operands[GEMM_OPERANDS])
{
    work->form = form;
    work->size = size;
    for (int operand = 0; operand < GEMM_OPERANDS; operand++) {
        work->operands[operand] = operands[operand].operand;
        work->batch[0].strides[operand] = operands[operand].group_stride;
    }
}

static void describe_gemm(im2col_route *plan, bool plain)
{
    const conv_problem *problem = &plan->problem;
    const conv_shape *shape = &plan->merged;
    const int64_t pixels = shape->batch * volume(shape->output), columns = patch_columns(shape);
    const int64_t outputs = shape->out_channels;
    const grouped x = {{NULL, problem->dtype, shape->groups * shape->in_channels, 1}, shape->in_channels};
    const grouped y = {{NULL, problem->dtype, shape->groups * outputs, 1}, outputs};
    const grouped w = {{NULL, plan->weights < 0 ? problem->weight_dtype : SNUG_F32, columns, 1}, outputs * columns};
    const grouped bias = {{NULL, problem->bias ? SNUG_F32 : 0, 0, 1}, outputs};
    const grouped x_sums = {float_matrix(NULL, 0), x.group_stride},
                  w_sums = {float_matrix(NULL, outputs), w.group_stride};
    gemm *work = &plan->work;
    *work =
        (gemm){.batch_rank = 1, .batch[0].length = shape->groups, .window = shape, .allows_int16 = problem->integers};
    if (problem->pass == CONV_FORWARD)
        set_operands(work, plain ? GEMM_PLAIN : GEMM_IM2COL, (gemm_extent){pixels, outputs, columns},
                     (grouped[GEMM_OPERANDS]){x, flipped(w), y, bias});
    else if (problem->pass == CONV_GRAD_INPUT)
        set_operands(work, plain ? GEMM_PLAIN : GEMM_COL2IM, (gemm_extent){pixels, columns, outputs},
                     (grouped[GEMM_OPERANDS]){y, w, plain ? x : x_sums, like_x(x, plain && problem->addend),
                                              like_x(x, plain && problem->relu_mask)});
    else if (plain)
        set_operands(work, GEMM_PLAIN, (gemm_extent){outputs, columns, pixels},
                     (grouped[GEMM_OPERANDS]){flipped(y), x, w});
    else
        set_operands(work, GEMM_IM2COL_TRANSPOSED, (gemm_extent){columns, outputs, pixels},
                     (grouped[GEMM_OPERANDS]){x, y, w_sums});
}

void plan_im2col(const snug_host *host, const conv_problem *problem, im2col_route *plan)
{
    *plan = (im2col_route){.problem = *problem, .merged = merge_groups(problem->shape), .weights = -1};
    const conv_shape *shape = &plan->merged;
    const bool same_groups = shape->groups == problem->shape.groups, plain = is_pointwise(shape) && same_groups;
    const bool same_order = same_groups && (volume(shape->kernel) == 1 || shape->in_channels == 1);
    const int64_t weights = shape->groups * shape->out_channels * patch_columns(shape);
    plan->route = (conv_route){.run = run_im2col};
    if (problem->pass == CONV_GRAD_WEIGHT ? !plain : !same_order)
        plan->weights = reserve_floats(&plan->route.workspace_floats, weights);
    describe_gemm(plan, plain);
    if (plan->work.form == GEMM_COL2IM) {
        plan_col2im(host, plan);
    } else {
        gemm_plan(host, &plan->work, host->threads, &plan->route.workspace_floats);
        plan->route.seconds = plan->work.seconds;
    }
    static const char *const names[2][2] = {{"patches", "product"}, {"int16 patches", "int16 product"}};
    plan->route.name = names[plan->work.kernels->quantizes][plain];
    if (plan->weights >= 0)
        plan->route.seconds += 2.0 * sizeof(float) * (double)weights / (rates_of(host).bytes * host->threads);
}
