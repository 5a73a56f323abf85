/* The programs that end most layers of a convolutional network: a norm, plus perhaps another or a shortcut, and perhaps
 * a ReLU. They run in registers, where any other program passes each step's block through the cache. */
#include "map.h"

#define UNCACHED_BYTES (2 << 20) /* of a result, for each thread */

typedef struct matcher {
    const map_step *steps;
    const grid_strides *strides;
    const snug_offer *offer;
    int64_t channels;
} matcher;

static const map_step *step_of(const matcher *at, int32_t value, int32_t operation)
{
    const map_step *step = value >= MAP_MAX_INPUTS ? &at->steps[value - MAP_MAX_INPUTS] : NULL;
    return step && step->operation == operation ? step : NULL;
}

static bool is_input(const matcher *at, int32_t value, snug_dtype dtype, int64_t row_stride)
{
    return value < MAP_MAX_INPUTS && at->offer->given[value].type.dtype == dtype &&
           at->strides[value].along[0] == row_stride && at->strides[value].along[1] == 1;
}

static bool match_term(const matcher *at, int32_t value, int32_t out_inputs[NORM_OPERANDS])
{
    const map_step *norm = step_of(at, value, MAP_normalize);
    for (int32_t k = 0; k < NORM_OPERANDS; k++) {
        out_inputs[k] = norm ? norm->operands[k] : k == 0 ? value : -1;
        if (norm && k > 0 && !is_input(at, out_inputs[k], SNUG_F32, 0))
            return false;
    }
    return is_input(at, out_inputs[0], at->offer->outputs->type.dtype, at->channels);
}

bool match_norm_sum(const snug_offer *offer, const map_step *steps, int32_t result, const grid *space,
                    const grid_strides *input_strides, norm_sum_plan *out_plan)
{
    const matcher at = {steps, input_strides, offer, space->shape[1]};
    /* Narrower rows would leave much of each vector idle. */
    if (space->rank != 2 || at.channels < 16 || !snug_dtype_is_float(offer->outputs->type.dtype))
        return false;
    const map_step *relu = step_of(&at, result, MAP_relu);
    const int32_t total = relu ? relu->operands[0] : result;
    const map_step *add = step_of(&at, total, MAP_add);
    const int32_t second = add && step_of(&at, add->operands[0], MAP_normalize);
    const int32_t norm = add ? add->operands[1 - second] : total;
    *out_plan = (norm_sum_plan){space->shape[0], at.channels, {{0}, {-1, -1, -1, -1}}, relu != NULL};
    return step_of(&at, norm, MAP_normalize) && match_term(&at, norm, out_plan->inputs[0]) &&
           (!add || match_term(&at, add->operands[second], out_plan->inputs[1]));
}

typedef struct norm_sum_job {
    const vector_rows *rows;
    norm_sum sum;
} norm_sum_job;

static void sum_rows(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const norm_sum_job *job = argument;
    job->rows->sum_norms(&job->sum, begin, end);
}

static norm_term term_of(const snug_launch *launch, const int32_t inputs[NORM_OPERANDS])
{
    const void *data[NORM_OPERANDS];
    for (int32_t k = 0; k < NORM_OPERANDS; k++)
        data[k] = inputs[k] < 0 ? NULL : launch->inputs[inputs[k]].data;
    return (norm_term){data[0], data[1], data[2], data[3]};
}

/* A large result that does not replace an input is mostly one that is kept for the backward pass, in memory that no
 * cache holds. Plain stores would read that first. */
static bool bypasses_cache(const snug_host *host, const snug_launch *launch)
{
    const norm_sum_plan *plan = launch->prepared;
    const snug_tensor *out = launch->outputs;
    for (int32_t k = 0; k < launch->input_count; k++)
        if (launch->inputs[k].data == out->data)
            return false;
    return snug_type_bytes(&out->type) / host->threads >= UNCACHED_BYTES && plan->channels % 16 == 0 &&
           (uintptr_t)out->data % 64 == 0;
}

snug_status run_norm_sum(snug_host *host, const snug_launch *launch)
{
    const norm_sum_plan *plan = launch->prepared;
    const norm_sum sum = {launch->outputs->data, launch->outputs->type.dtype,
                          plan->channels,        {term_of(launch, plan->inputs[0]), term_of(launch, plan->inputs[1])},
                          plan->fused_relu,      bypasses_cache(host, launch)};
    for_ranges(host, plan->rows, plan->channels, sum_rows, &(norm_sum_job){rows_in(host), sum});
    return SNUG_OK;
}
