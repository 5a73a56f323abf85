/* cpu::project. The rows of all weights are one list, of which each task reads a run. */
#include "decode.h"

#include "dnn/gemm.h"
#include "dnn/quantized.h"
#include "vector/kernels.h"

#include <math.h>

typedef struct project_plan {
    int32_t count;
    bool gated;
    map_operation gate;
    float scales[MOST_PROJECTIONS];
    int64_t depth, rows, task_rows; /* a gated pair's rows count once */
    double epsilon;
    const block_kernels *kernels;
    const vector_rows *vectors;
    int64_t up; /* where a gated pair's second result starts in the workspace, after the normalised x */
} project_plan;

typedef struct project_job {
    const snug_launch *launch;
    const float *x;
} project_job;

static const snug_tensor *projection_in(const snug_tensor *inputs, int32_t index)
{
    return inputs + PROJECT_FIRST + index * PROJECTION_INPUTS;
}

static matrix weight_of(const snug_tensor *weight)
{
    matrix rows = weight->type.dtype == SNUG_U8 ? quantized_matrix(&weight->type)
                                                : (matrix){NULL, weight->type.dtype, weight->type.shape[1], 1};
    rows.data = weight->data;
    return matrix_transposed(rows);
}

static void project_rows(const project_job *job, int32_t index, int64_t first, int64_t count, float *y)
{
    const project_plan *plan = job->launch->prepared;
    const snug_tensor *inputs = projection_in(job->launch->inputs, index);
    plan->vectors->fill(y, 0, count);
    plan->kernels->gemv(y, job->x, weights_at(weight_of(inputs), 0, first), plan->depth, count);
    if (plan->scales[index] != 1)
        plan->vectors->affine(y, y, 0, plan->scales[index], 0, count);
    for (int32_t k = PROJECTION_ADDEND; k < PROJECTION_INPUTS; k++)
        if (inputs[k].type.dtype)
            map_pair(plan->vectors, MAP_add, y, y, floats_of(&inputs[k]) + first, count);
}

static void run_task(void *argument, int64_t task, int32_t thread)
{
    (void)thread;
    const project_job *job = argument;
    const snug_launch *launch = job->launch;
    const project_plan *plan = launch->prepared;
    int64_t start = task * plan->task_rows;
    for (int32_t i = 0; i < launch->output_count; i++) {
        const int64_t rows = projection_in(launch->inputs, i)->type.shape[0];
        const int64_t first = snug_max(start, 0), count = snug_min(start + plan->task_rows, rows) - first;
        start -= rows;
        if (count <= 0)
            continue;
        float *y = (float *)launch->outputs[i].data + first;
        project_rows(job, i, first, count, y);
        if (!plan->gated)
            continue;
        float *up = (float *)launch->workspace + plan->up + first;
        project_rows(job, 1, first, count, up);
        plan->vectors->map[plan->gate](y, (const float *const[]){y}, count);
        map_pair(plan->vectors, MAP_mul, y, y, up, count);
    }
}

static snug_status run_project(snug_host *host, const snug_launch *launch)
{
    const project_plan *plan = launch->prepared;
    project_job job = {launch, launch->inputs[PROJECT_X].data};
    const float *norm = floats_of(&launch->inputs[PROJECT_NORM]);
    if (norm) {
        const double mean_square = plan->vectors->deviation(job.x, 0, plan->depth) / (double)plan->depth;
        plan->vectors->layer_norm(
            launch->workspace,
            &(layer_row){job.x, norm, NULL, 0, (float)(1 / sqrt(mean_square + plan->epsilon)), plan->depth});
        job.x = launch->workspace;
    }
    host->parallel_for(host, ceil_div(plan->rows, plan->task_rows), run_task, &job);
    return SNUG_OK;
}

snug_status choose_project(snug_host *host, snug_offer *offer, snug_choice *out_choice)
{
    project_plan *plan = out_choice->prepared = offer->allocate(offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    const snug_attr *scales = snug_attr_get(offer->node->attrs, "scales");
    const char *gate = snug_attr_string(offer->node->attrs, "gate");
    *plan = (project_plan){scales->count,
                           gate != NULL,
                           .depth = snug_type_elements(&offer->inputs[PROJECT_X].type),
                           .epsilon = snug_attr_float(offer->node->attrs, "epsilon"),
                           blocks_of(host),
                           rows_in(host)};
    if (gate)
        plan->gate = strcmp(gate, "silu") == 0 ? MAP_silu : strcmp(gate, "gelu") == 0 ? MAP_gelu : MAP_gelu_tanh;
    int64_t bytes = 0, floats = 0;
    for (int32_t i = 0; i < plan->count; i++) {
        const snug_type *weight = &projection_in(offer->inputs, i)->type;
        plan->scales[i] = scales->data ? (float)((const double *)scales->data)[i] : 1;
        plan->rows += i < offer->node->output_count ? weight->shape[0] : 0;
        bytes += snug_type_bytes(weight);
        out_choice->flops += 2.0 * (double)(weight->shape[0] * plan->depth);
    }
    const int64_t tasks = gemv_tasks(host, bytes);
    plan->task_rows = piece_length(plan->rows, tasks, LINE_FLOATS);
    reserve_floats(&floats, plan->depth);
    plan->up = reserve_floats(&floats, plan->gated ? plan->rows : 0);
    out_choice->name = "gemv";
    out_choice->workspace_bytes = floats * (int64_t)sizeof(float);
    out_choice->seconds = gemv_seconds(host, bytes, tasks);
    out_choice->run = run_project;
    return SNUG_OK;
}
