/* The optimizers' updates: one pass over a weight, its gradient and its moments, all in place. */
#include "kernels.h"

#include <math.h>

enum { WEIGHT, GRADIENT, LR, GRADIENT_SCALE, APPLY, FIRST_MOMENT };

typedef struct update_plan {
    bool adam, nesterov, decoupled;
    int32_t moments; /* they come before the step count, among both the inputs and the outputs */
    double momentum, dampening, beta1, beta2, eps, weight_decay;
} update_plan;

typedef struct update_job {
    const update_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
    bool apply;
    sgd_factors sgd;
    adam_factors adam;
} update_job;

static int32_t state_input(int32_t output)
{
    return output == 0 ? WEIGHT : FIRST_MOMENT + output - 1;
}

static void update_run(const update_job *job, int64_t begin, int64_t count, float *scratch)
{
    const snug_launch *launch = job->launch;
    update_row row = {.gradient = read_row(job->rows, &launch->inputs[GRADIENT], begin, count, scratch),
                      .count = count};
    for (int32_t k = 0; k <= job->plan->moments; k++) {
        row.old[k] = (const float *)launch->inputs[state_input(k)].data + begin;
        row.fresh[k] = (float *)launch->outputs[k].data + begin;
        if (!job->apply && row.fresh[k] != row.old[k])
            memcpy(row.fresh[k], row.old[k], (size_t)row.count * sizeof(float));
    }
    if (job->apply && job->plan->adam)
        job->rows->adam(&row, &job->adam);
    else if (job->apply)
        job->rows->sgd(&row, &job->sgd);
}

static void update_range(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const update_job *job = argument;
    const int64_t run = job->launch->inputs[GRADIENT].type.dtype == SNUG_F32 ? end - begin : BLOCK;
    _Alignas(64) float scratch[BLOCK];
    for (int64_t start = begin; start < end; start += run)
        update_run(job, start, snug_min(run, end - start), scratch);
}

static sgd_factors sgd_factors_of(const update_plan *plan, float lr, float gradient_scale, float steps_done)
{
    return (sgd_factors){.gradient_scale = gradient_scale,
                         .decay = (float)plan->weight_decay,
                         .momentum = steps_done == 0 ? 0 : (float)plan->momentum,
                         .one_minus_dampening = steps_done == 0 ? 1 : (float)(1 - plan->dampening),
                         .buffer_weight = plan->nesterov ? (float)plan->momentum : 1,
                         .gradient_weight = plan->nesterov ? 1 : 0,
                         .lr = lr};
}

static adam_factors adam_factors_of(const update_plan *plan, float lr, float gradient_scale, float steps_done)
{
    return (adam_factors){.gradient_scale = gradient_scale,
                          .decay = plan->decoupled ? 0 : (float)plan->weight_decay,
                          .decay_factor = plan->decoupled ? (float)(1 - lr * plan->weight_decay) : 1,
                          .one_minus_beta1 = (float)(1 - plan->beta1),
                          .beta2 = (float)plan->beta2,
                          .one_minus_beta2 = (float)(1 - plan->beta2),
                          .step_size = (float)(lr / (1 - pow(plan->beta1, steps_done + 1.0))),
                          .rsqrt_bias_correction2 = (float)(1 / sqrt(1 - pow(plan->beta2, steps_done + 1.0))),
                          .eps = (float)plan->eps};
}

static snug_status run_update(snug_host *host, const snug_launch *launch)
{
    const update_plan *plan = launch->prepared;
    const snug_tensor *inputs = launch->inputs;
    const float lr = *floats_of(&inputs[LR]), scale = *floats_of(&inputs[GRADIENT_SCALE]);
    const float steps_done = plan->moments ? *floats_of(&inputs[FIRST_MOMENT + plan->moments]) : 0;
    update_job job = {.plan = plan, .rows = rows_in(host), .launch = launch, .apply = integer_at(&inputs[APPLY], 0)};
    if (plan->adam)
        job.adam = adam_factors_of(plan, lr, scale, steps_done);
    else
        job.sgd = sgd_factors_of(plan, lr, scale, steps_done);
    for_ranges(host, snug_type_elements(&inputs[WEIGHT].type), 1, update_range, &job);
    if (plan->moments)
        *(float *)launch->outputs[plan->moments + 1].data = steps_done + (float)job.apply;
    return SNUG_OK;
}

static snug_status plan_update(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const int32_t outputs = offer->node->output_count;
    update_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = (update_plan){.adam = node->variant,
                          .nesterov = snug_attr_int(node->attrs, "nesterov"),
                          .decoupled = snug_attr_int(node->attrs, "decoupled"),
                          .moments = outputs > 1 ? outputs - 2 : 0,
                          .momentum = snug_attr_float(node->attrs, "momentum"),
                          .dampening = snug_attr_float(node->attrs, "dampening"),
                          .beta1 = snug_attr_float(node->attrs, "beta1"),
                          .beta2 = snug_attr_float(node->attrs, "beta2"),
                          .eps = snug_attr_float(node->attrs, "eps"),
                          .weight_decay = snug_attr_float(node->attrs, "weight_decay")};
    for (int32_t k = 0; k < outputs; k++)
        offer->in_place[k] = 1U << state_input(k);
    /* Writing back a line that was just read costs next to nothing. */
    const double flops = (plan->adam ? 6 : 2) * (double)snug_type_elements(&offer->outputs->type);
    return accept_node(node, plan->adam ? "vector adam" : "vector sgd", run_update, flops,
                       (1 + plan->moments) * (double)snug_type_bytes(&offer->outputs->type) +
                           (double)snug_type_bytes(&offer->given[GRADIENT].type));
}

const vector_kernel update_kernels[] = {
    {"standard", "sgd_update", plan_update, false},
    {"standard", "adam_update", plan_update, true},
    {"cpu", "sgd_update", plan_update, false},
    {"cpu", "adam_update", plan_update, true},
    {0},
};
