#include "substeps.h"

#include "layout.h"

static void lay_out_time_first(snug_tensor *tensor)
{
    if (tensor->type.rank == 3)
        lay_out(tensor, (axis_order){{1, 0, 2}});
}

recurrence_job plan_substeps(snug_offer *offer, snug_choice *choice)
{
    const snug_type *x = &offer->given[RECUR_X].type;
    const recurrence_job job = {.cell = read_recurrent_cell(offer->node->attrs),
                                .backward = snug_node_is(offer->node, "recurrence_grad"),
                                .dtype = x->dtype,
                                .samples = x->shape[0],
                                .steps = x->shape[1],
                                .width = offer->given[RECUR_WEIGHT].type.shape[1]};
    for (int32_t k = 0; k < offer->node->inputs.count; k++) {
        const snug_tensor *given = &offer->given[k];
        if (k == RECUR_WEIGHT || k == RECUR_MASK || (given->type.rank && given->strides[given->type.rank - 1] == 1))
            take_as_given(offer, k);
        else
            lay_out_time_first(&offer->inputs[k]);
    }
    for (int32_t k = 0; k < offer->node->output_count; k++)
        lay_out_time_first(&offer->outputs[k]);
    offer->in_place[job.backward ? RECUR_OUT_DX : RECUR_OUT_SUMS] = 1U << RECUR_X;
    choice->flops = 2 * (double)snug_type_elements(x) * (double)job.width;
    return job;
}

int64_t floats_between_substeps(const recurrence_job *job, int64_t pitch)
{
    return job->samples * (2 * pitch + (substeps_in_step(job) == 2 ? job->width : 0));
}

static cell_array array_of(const snug_tensor *tensor)
{
    const int32_t rank = tensor->type.rank;
    if (!tensor->type.dtype || snug_type_elements(&tensor->type) == 0)
        return (cell_array){0};
    return (cell_array){tensor->data, rank > 1 ? tensor->strides[0] : 0, rank > 2 ? tensor->strides[1] : 0};
}

void bind_substeps(recurrence_job *job, const snug_launch *launch, float *scratch, int64_t pitch)
{
    const snug_tensor *inputs = launch->inputs, *outputs = launch->outputs, *mask = &inputs[RECUR_MASK];
    cell_array *arrays = job->arrays;
    arrays[ROW_GIVEN] = array_of(&inputs[RECUR_X]);
    arrays[ROW_MADE] = array_of(&outputs[job->backward ? RECUR_OUT_DX : RECUR_OUT_SUMS]);
    arrays[ROW_Y] = array_of(job->backward ? &inputs[RECUR_DY] : &outputs[RECUR_OUT_Y]);
    arrays[ROW_SAVED] = array_of(job->backward ? &inputs[RECUR_SAVED] : &outputs[RECUR_OUT_SAVED]);
    if (job->backward) {
        arrays[ROW_BEFORE] = array_of(&inputs[RECUR_BEFORE]);
        arrays[ROW_DSAVED] = array_of(&outputs[RECUR_OUT_DSAVED]);
    }
    arrays[ROW_TERMS] = array_of(&inputs[job->backward || is_lstm(job->cell.kind) ? RECUR_PEEPHOLES : RECUR_BIAS]);
    arrays[ROW_FIRST_HIDDEN] = array_of(&inputs[RECUR_HIDDEN]);
    arrays[ROW_FIRST_CELL] = array_of(&inputs[RECUR_CELL]);
    arrays[ROW_HIDDEN] = array_of(&outputs[RECUR_OUT_HIDDEN]);
    arrays[ROW_CELL] = array_of(&outputs[RECUR_OUT_CELL]);
    arrays[ROW_FED] = (cell_array){scratch, pitch, job->samples * pitch};
    arrays[ROW_HELD] = (cell_array){scratch + 2 * job->samples * pitch, job->width, 0};
    job->mask = (cell_array){mask->type.dtype ? mask->data : NULL, mask->strides[0], mask->strides[1]};
}
