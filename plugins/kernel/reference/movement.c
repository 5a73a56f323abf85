/* Kernels that put elements in other places, or in another dtype. */
#include "elements.h"
#include "reference.h"

static void plan_copy(snug_offer *offer, snug_choice *choice)
{
    choice->flops = 0;
    offer->in_place[0] = 1;
}

static snug_status run_copy(snug_host *host, const snug_launch *launch)
{
    (void)host;
    copy_tensor(launch->outputs, 0, launch->inputs);
    return SNUG_OK;
}

static void plan_concat(snug_offer *offer, snug_choice *choice)
{
    *(int64_t *)choice->prepared = snug_attr_int(offer->node->attrs, "axis");
    choice->flops = 0;
}

static snug_status run_concat(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const int64_t axis = *(const int64_t *)launch->prepared;
    const snug_tensor *y = launch->outputs;
    int64_t start = 0;
    for (int32_t k = 0; k < launch->input_count; k++) {
        copy_tensor(y, start * y->strides[axis], &launch->inputs[k]);
        start += launch->inputs[k].type.shape[axis];
    }
    return SNUG_OK;
}

typedef struct slice {
    int64_t starts[SNUG_MAX_RANK], steps[SNUG_MAX_RANK];
} slice;

static void plan_unslice(snug_offer *offer, snug_choice *choice)
{
    slice *place = choice->prepared;
    const int64_t *starts = snug_attr_ints(offer->node->attrs, "starts");
    const int64_t *steps = snug_attr_ints(offer->node->attrs, "steps");
    for (int32_t axis = 0; axis < offer->given->type.rank; axis++) {
        place->starts[axis] = starts[axis];
        /* A step that is never taken may be of any size. */
        place->steps[axis] = steps && offer->given->type.shape[axis] > 1 ? steps[axis] : 1;
    }
    choice->flops = 0;
}

static snug_status run_unslice(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const slice *place = launch->prepared;
    snug_tensor window = *launch->outputs;
    zero_tensor(&window);
    if (snug_type_elements(&launch->inputs->type) == 0)
        return SNUG_OK;
    int64_t offset = 0;
    for (int32_t axis = 0; axis < window.type.rank; axis++) {
        offset += place->starts[axis] * window.strides[axis];
        window.strides[axis] *= place->steps[axis];
    }
    copy_tensor(&window, offset, launch->inputs);
    return SNUG_OK;
}

const reference_kernel movement_kernels[] = {
    {"copy", run_copy, plan_copy, 0},
    {"cast", run_copy, plan_copy, 0},
    {"concat", run_concat, plan_concat, sizeof(int64_t)},
    {"unslice", run_unslice, plan_unslice, sizeof(slice)},
    {0},
};
