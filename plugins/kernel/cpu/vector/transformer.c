/* Rotary positions and gated activations, each one pass in either direction. */
#include "kernels.h"

enum { X, COS, SIN };
enum { GATE, UP, DY };

typedef struct launch_job {
    const vector_rows *rows;
    const snug_launch *launch;
} launch_job;

/* ---- Rotary positions ---- */

static void rotate_tokens(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const launch_job *job = argument;
    const snug_tensor *x = &job->launch->inputs[X], *angles = &job->launch->inputs[COS], *y = job->launch->outputs;
    const int64_t *shape = x->type.shape, angle_rows = angles->type.shape[0] * shape[2];
    rotary_row row = {.dtype = x->type.dtype,
                      .heads = shape[1],
                      .pairs = shape[3] / 2,
                      .x_pitch = x->strides[1],
                      .out_pitch = y->strides[1],
                      .sign = *(const float *)job->launch->prepared};
    for (int64_t token = begin; token < end; token++) {
        const int64_t sample = token / shape[2], place = token % shape[2];
        row.x = element_at(x, sample * x->strides[0] + place * x->strides[2]);
        row.out = element_at(y, sample * y->strides[0] + place * y->strides[2]);
        row.cos = floats_of(&angles[0]) + token % angle_rows * row.pairs;
        row.sin = floats_of(&angles[1]) + token % angle_rows * row.pairs;
        job->rows->rotate(&row);
    }
}

static snug_status run_rotary(snug_host *host, const snug_launch *launch)
{
    const int64_t *shape = launch->inputs[X].type.shape;
    for_ranges(host, shape[0] * shape[2], shape[1] * shape[3], rotate_tokens, &(launch_job){rows_in(host), launch});
    return SNUG_OK;
}

static snug_status plan_rotary(const vector_offer *node)
{
    static const axis_order heads_inside = {{0, 2, 1, 3}};
    snug_offer *offer = node->offer;
    float *sign = new_plan(node, sizeof *sign);
    if (!sign)
        return SNUG_OUT_OF_MEMORY;
    *sign = snug_attr_int(node->attrs, "inverse") ? -1 : 1;
    const snug_tensor *x = &offer->given[X];
    if (x->strides[3] == 1)
        take_as_given(offer, X);
    if (x->strides[3] == 1 && x->strides[1] < x->strides[2])
        lay_out(offer->outputs, heads_inside);
    offer->in_place[0] = 1U << X;
    return accept_node(node, "vector rotary", run_rotary, 3 * (double)snug_type_elements(&x->type),
                       bytes_touched(offer));
}

/* ---- Gated activations ---- */

typedef struct gated_plan {
    map_operation activation;
    int64_t rows, length, pitches[DY + 1];
} gated_plan;

static void gate_rows(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const launch_job *job = argument;
    const snug_launch *launch = job->launch;
    const gated_plan *plan = launch->prepared;
    const snug_tensor *inputs = launch->inputs;
    gated_row row = {plan->activation, inputs->type.dtype, .count = plan->length};
    for (int64_t i = begin; i < end; i++) {
        row.gate = element_at(&inputs[GATE], i * plan->pitches[GATE]);
        row.up = element_at(&inputs[UP], i * plan->pitches[UP]);
        row.dy = launch->input_count > DY ? element_at(&inputs[DY], i * plan->pitches[DY]) : NULL;
        for (int32_t k = 0; k < launch->output_count; k++)
            row.out[k] = element_at(&launch->outputs[k], i * plan->length);
        job->rows->gated(&row);
    }
}

static snug_status run_gated(snug_host *host, const snug_launch *launch)
{
    const gated_plan *plan = launch->prepared;
    for_ranges(host, plan->rows, plan->length, gate_rows, &(launch_job){rows_in(host), launch});
    return SNUG_OK;
}

/* How far apart the runs along the last axis lie, as in one half of a product; or -1 if they are not even. */
static int64_t row_pitch(const snug_tensor *tensor)
{
    grid_strides strides = broadcast_strides(tensor, tensor->type.rank);
    int64_t shape[SNUG_MAX_RANK];
    const int64_t length = tensor->type.shape[tensor->type.rank - 1];
    if (merge_even_axes(&tensor->type, row_major(), &strides, 1, shape) > 2 || strides.along[1] != 1)
        return -1;
    return shape[0] == 1 ? length : shape[1] == length ? strides.along[0] : -1;
}

static snug_status plan_gated(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_type *type = &offer->outputs[0].type;
    gated_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    const snug_attr *tanh_form = snug_attr_get(node->attrs, "tanh");
    plan->activation = !tanh_form->type ? MAP_silu : tanh_form->integer ? MAP_gelu_tanh : MAP_gelu;
    plan->length = type->shape[type->rank - 1];
    plan->rows = snug_type_elements(type) / snug_max(plan->length, 1);
    const int32_t inputs = offer->node->inputs.count;
    for (int32_t i = 0; i < inputs; i++) {
        const int64_t pitch = row_pitch(&offer->given[i]);
        plan->pitches[i] = pitch < 0 ? plan->length : pitch;
        if (pitch >= 0)
            take_as_given(offer, i);
    }
    for (int32_t k = 0; k < offer->node->output_count; k++)
        offer->in_place[k] = (1U << inputs) - 1;
    return accept_node(node, inputs > DY ? "vector gated_grad" : "vector gated", run_gated,
                       (inputs > DY ? 26 : 19) * (double)snug_type_elements(type), bytes_touched(offer));
}

const vector_kernel transformer_kernels[] = {
    {"standard", "rotary", plan_rotary, 0},
    {"cpu", "gated", plan_gated, 0},
    {"cpu", "gated_grad", plan_gated, 0},
    {"cpu", "gated_with_grad", plan_gated, 0},
    {0},
};
