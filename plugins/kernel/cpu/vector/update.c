/* The optimizers' updates: one pass over a weight, its gradient and its moments, all in place. */
#include "common/dynamic_map.h"
#include "kernels.h"

#include <math.h>

enum { WEIGHT, GRADIENT, LR, GRADIENT_SCALE, APPLY, FIRST_MOMENT };
enum { SGD, ADAM, ADAMW_8BIT };

typedef struct update_plan {
    int32_t kind;
    bool nesterov, decoupled;
    int32_t moments; /* with any absmax; they come before the step count, among both the inputs and the outputs */
    double momentum, dampening, beta1, beta2, eps, weight_decay;
} update_plan;

typedef struct update_job {
    const update_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
    sgd_factors sgd;
    adam_factors adam;
} update_job;

static int32_t state_input(int32_t output)
{
    return output == 0 ? WEIGHT : FIRST_MOMENT + output - 1;
}

static void update_floats(const update_job *job, int64_t begin, int64_t count, const float *gradient)
{
    update_row row = {.gradient = gradient, .count = count};
    for (int32_t k = 0; k <= job->plan->moments; k++) {
        row.old[k] = (const float *)job->launch->inputs[state_input(k)].data + begin;
        row.fresh[k] = (float *)job->launch->outputs[k].data + begin;
    }
    if (job->plan->kind == ADAM)
        job->rows->adam(&row, &job->adam);
    else
        job->rows->sgd(&row, &job->sgd);
}

static void update_codes(const update_job *job, int64_t begin, int64_t count, const float *gradient)
{
    const snug_tensor *inputs = job->launch->inputs, *outputs = job->launch->outputs;
    update_row_8bit row = {.gradient = gradient,
                           .old_weight = (const float *)inputs[WEIGHT].data + begin,
                           .weight = (float *)outputs->data + begin,
                           .count = count};
    for (int32_t k = 0; k < 2; k++) {
        row.old_codes[k] = (const uint8_t *)inputs[state_input(1 + k)].data + begin;
        row.codes[k] = (uint8_t *)outputs[1 + k].data + begin;
        row.old_absmax[k] = (const float *)inputs[state_input(3 + k)].data + begin / DYNAMIC_BLOCK;
        row.absmax[k] = (float *)outputs[3 + k].data + begin / DYNAMIC_BLOCK;
    }
    job->rows->adamw8bit(&row, &job->adam);
}

/* The range counts the blocks of 8-bit moments, whatever the update. */
static void update_range(const void *argument, int64_t first_block, int64_t end_block, int32_t thread)
{
    (void)thread;
    _Static_assert(BLOCK % DYNAMIC_BLOCK == 0, "a run holds whole blocks");
    const update_job *job = argument;
    const snug_tensor *gradient = &job->launch->inputs[GRADIENT];
    const int64_t begin = first_block * DYNAMIC_BLOCK;
    const int64_t end = snug_min(end_block * DYNAMIC_BLOCK, snug_type_elements(&gradient->type));
    const int64_t run = gradient->type.dtype == SNUG_F32 ? end - begin : BLOCK;
    _Alignas(64) float scratch[BLOCK];
    for (int64_t start = begin; start < end; start += run) {
        const int64_t count = snug_min(run, end - start);
        (job->plan->kind == ADAMW_8BIT ? update_codes : update_floats)(
            job, start, count, read_row(job->rows, gradient, start, count, scratch));
    }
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
    if (!integer_at(&inputs[APPLY], 0)) {
        for (int32_t k = 0; k < launch->output_count; k++)
            start_from(host, &launch->outputs[k], &inputs[state_input(k)]);
        return SNUG_OK;
    }
    update_job job = {.plan = plan, .rows = rows_in(host), .launch = launch};
    if (plan->kind != SGD)
        job.adam = adam_factors_of(plan, lr, scale, steps_done);
    else
        job.sgd = sgd_factors_of(plan, lr, scale, steps_done);
    for_ranges(host, ceil_div(snug_type_elements(&inputs[WEIGHT].type), DYNAMIC_BLOCK), DYNAMIC_BLOCK, update_range,
               &job);
    if (plan->moments)
        *(float *)launch->outputs[plan->moments + 1].data = steps_done + 1;
    return SNUG_OK;
}

static snug_status plan_update(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const int32_t outputs = offer->node->output_count;
    update_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    *plan = (update_plan){.kind = node->variant,
                          .nesterov = snug_attr_int(node->attrs, "nesterov"),
                          .decoupled = node->variant == ADAMW_8BIT || snug_attr_int(node->attrs, "decoupled"),
                          .moments = outputs > 1 ? outputs - 2 : 0,
                          .momentum = snug_attr_float(node->attrs, "momentum"),
                          .dampening = snug_attr_float(node->attrs, "dampening"),
                          .beta1 = snug_attr_float(node->attrs, "beta1"),
                          .beta2 = snug_attr_float(node->attrs, "beta2"),
                          .eps = snug_attr_float(node->attrs, "eps"),
                          .weight_decay = snug_attr_float(node->attrs, "weight_decay")};
    for (int32_t k = 0; k < outputs; k++)
        offer->in_place[k] = 1U << state_input(k);
    static const struct {
        const char *name;
        double operations;
    } kinds[] = {{"vector sgd", 2}, {"vector adam", 6}, {"vector adamw8bit", 30}};
    /* Writing back a line that was just read costs next to nothing. */
    double bytes = (double)snug_type_bytes(&offer->given[GRADIENT].type);
    for (int32_t k = 0; k <= plan->moments; k++)
        bytes += (double)snug_type_bytes(&offer->outputs[k].type);
    return accept_node(node, kinds[plan->kind].name, run_update,
                       kinds[plan->kind].operations * (double)snug_type_elements(&offer->outputs->type), bytes);
}

const vector_kernel update_kernels[] = {
    {"standard", "sgd_update", plan_update, SGD},
    {"standard", "adam_update", plan_update, ADAM},
    {"standard", "adamw8bit_update", plan_update, ADAMW_8BIT},
    {"standard", "adafactor_update", plan_adafactor, 0},
    {"cpu", "sgd_update", plan_update, SGD},
    {"cpu", "adam_update", plan_update, ADAM},
    {0},
};
