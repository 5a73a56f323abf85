/* grid_sample and its gradients, over channels-last tensors. */
#include "kernels.h"

/* Indexes are worked out in float32 along an axis, and in 32 bits over all. */
#define LONGEST_AXIS (1 << 22)
#define RUN_POINTS 256

typedef enum sampling_result { VALUES, INPUT_GRADIENT, GRID_GRADIENT } sampling_result;

typedef struct sampling_plan {
    sampling_result result;
    sample_run run; /* with no tensors or points yet */
    int64_t samples, pixels, points;
    int64_t runs; /* of each sample. All its points may add to one pixel, so the input's gradient has one */
} sampling_plan;

typedef struct sampling_job {
    const sampling_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
} sampling_job;

static float *sample_of(const snug_tensor *tensor, int64_t sample)
{
    return (float *)tensor->data + sample * (snug_type_elements(&tensor->type) / tensor->type.shape[0]);
}

static void sample_runs(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const sampling_job *job = argument;
    const sampling_plan *plan = job->plan;
    const snug_tensor *inputs = job->launch->inputs;
    const int32_t grid = job->launch->input_count - 1;
    for (int64_t index = begin; index < end; index++) {
        const int64_t sample = index / plan->runs, part = index % plan->runs;
        sample_run run = plan->run;
        run.first = plan->points * part / plan->runs;
        run.end = plan->points * (part + 1) / plan->runs;
        run.grid = sample_of(&inputs[grid], sample);
        run.x = plan->result == INPUT_GRADIENT ? NULL : sample_of(&inputs[grid - 1], sample);
        run.dy = plan->result == VALUES ? NULL : sample_of(inputs, sample);
        run.out = sample_of(job->launch->outputs, sample);
        if (plan->result == INPUT_GRADIENT)
            job->rows->fill(run.out, 0, plan->pixels * run.channels);
        job->rows->sample_grid(&run);
    }
}

static snug_status run_sampling(snug_host *host, const snug_launch *launch)
{
    const sampling_plan *plan = launch->prepared;
    for_ranges(host, plan->samples * plan->runs, plan->points / plan->runs * (2 * plan->run.channels + 32), sample_runs,
               &(sampling_job){plan, rows_in(host), launch});
    return SNUG_OK;
}

static snug_status plan_sampling(const vector_offer *node)
{
    static const char *const names[] = {"vector grid_sample", "vector grid_sample_grad_input",
                                        "vector grid_sample_grad_grid"};
    snug_offer *offer = node->offer;
    const sampling_result result = (sampling_result)node->variant;
    const int32_t grid = offer->node->inputs.count - 1;
    const snug_type *x = result == INPUT_GRADIENT ? &offer->outputs->type : &offer->given[grid - 1].type;
    const int64_t coordinates = snug_type_elements(&offer->given[grid].type);
    if (x->dtype != SNUG_F32 || coordinates == 0 || x->shape[1] == 0)
        return decline_node(node, "it takes float32 tensors that are not empty");
    sampling_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    const char *mode = snug_attr_string(node->attrs, "mode"), *padding = snug_attr_string(node->attrs, "padding");
    sample_run *run = &plan->run;
    *plan = (sampling_plan){result, .samples = x->shape[0], .pixels = 1};
    *run = (sample_run){.rank = x->rank - 2,
                        .taps = strcmp(mode, "nearest") == 0  ? 1
                                : strcmp(mode, "linear") == 0 ? 2
                                                              : 4,
                        .has_zeros = strcmp(padding, "zeros") == 0,
                        .reflects = strcmp(padding, "reflection") == 0,
                        .aligned = snug_attr_int(node->attrs, "align_corners"),
                        .channels = x->shape[1]};
    int64_t corners = 1;
    for (int32_t axis = 0; axis < run->rank; axis++, corners *= run->taps) {
        if (x->shape[2 + axis] > LONGEST_AXIS || (plan->pixels *= x->shape[2 + axis]) > INT32_MAX)
            return decline_node(node, "it takes no tensor this large");
        run->lengths[axis] = (int32_t)x->shape[2 + axis];
    }
    plan->points = coordinates / plan->samples / run->rank;
    plan->runs = result == INPUT_GRADIENT ? 1 : ceil_div(plan->points, RUN_POINTS);
    for (int32_t k = 0; k < grid; k++)
        lay_out(&offer->inputs[k], with_axis_innermost(x->rank, 1));
    if (result != GRID_GRADIENT)
        lay_out(offer->outputs, with_axis_innermost(x->rank, 1));
    return accept_node(node, names[result], run_sampling,
                       (double)(plan->samples * plan->points * corners * (2 * run->channels + 32)),
                       bytes_touched(offer));
}

const vector_kernel sampling_kernels[] = {
    {"standard", "grid_sample", plan_sampling, VALUES},
    {"standard", "grid_sample_grad_input", plan_sampling, INPUT_GRADIENT},
    {"standard", "grid_sample_grad_grid", plan_sampling, GRID_GRADIENT},
    {0},
};
