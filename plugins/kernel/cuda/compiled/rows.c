/* Lays out and binds a row program's tensors, for sweeps and epilogues alike. */
#include "plans.h"

#include <stdio.h>

int32_t given_kind(const snug_tensor *given, const snug_type *type, axis_order order, int64_t *out_row_stride)
{
    const grid_strides strides = broadcast_strides(given, type->rank);
    const int64_t column_stride = strides.along[order.axes[type->rank - 1]];
    int64_t rows = 1;
    *out_row_stride = 0;
    for (int32_t place = type->rank - 2; place >= 0; place--) {
        const int32_t axis = order.axes[place];
        if (rows == 1)
            *out_row_stride = strides.along[axis];
        else if (type->shape[axis] > 1 && strides.along[axis] != rows * *out_row_stride)
            return -1;
        rows *= type->shape[axis];
    }
    if (!snug_dtype_is_float(given->type.dtype) || column_stride > 1 || (column_stride && *out_row_stride % ROW_PACK))
        return -1;
    return (column_stride ? BY_COLUMN : 0) | (*out_row_stride || (rows == 1 && column_stride) ? BY_ROW : 0);
}

/* A region's other inputs may have any shape with the right count of elements. */
static int64_t lay_out_input(snug_offer *offer, int32_t input, int32_t kind, const snug_type *type, axis_order order)
{
    int64_t row_stride = 0;
    if (kind != DROPOUT_KEY && offer->given[input].type.rank <= type->rank &&
        given_kind(&offer->given[input], type, order, &row_stride) == kind &&
        (kind != BY_ROW || offer->given[input].type.rank == type->rank)) {
        take_as_given(offer, input);
        return row_stride;
    }
    if (kind != BY_ELEMENT)
        return kind == BY_ROW;
    lay_out(&offer->inputs[input], order);
    return type->shape[order.axes[type->rank - 1]];
}

void plan_rows(const cuda_offer *node, const region *fused, axis_order order, rows_plan *out_plan)
{
    snug_offer *offer = node->offer;
    const row_program *program = &fused->program;
    const int64_t columns = fused->type.shape[fused->axis];
    *out_plan = (rows_plan){.job = {(int32_t)(snug_type_elements(&fused->type) / columns), (int32_t)columns},
                            .first_input = first_program_input(&fused->head),
                            .input_count = program->input_count,
                            .store_count = program->store_count,
                            .sum_count = program->sum_count,
                            .moments = -1,
                            .epsilon = fused->epsilon};
    memcpy(out_plan->job.dropouts, fused->dropouts, sizeof fused->dropouts);
    uint32_t overwritable = 0;
    for (int32_t k = fused->head.kind != NO_HEAD; k < program->input_count; k++) {
        const int32_t input = out_plan->first_input + k, kind = program->inputs[k].kind;
        if (kind == ANGLE) {
            const snug_type *angles = &offer->given[input].type;
            out_plan->job.angle_columns = (int32_t)angles->shape[3];
            out_plan->job.angle_rows = (int32_t)(angles->shape[0] * angles->shape[2]);
            continue;
        }
        out_plan->job.row_strides[k] = lay_out_input(offer, input, kind, &fused->type, order);
        overwritable |= (uint32_t)(kind == BY_ELEMENT) << input;
    }
    for (int32_t k = 0; k < program->store_count; k++)
        if (program->stores[k].kind == BY_ELEMENT) {
            lay_out(&offer->outputs[k], order);
            offer->in_place[k] = overwritable;
        }
    for (int32_t k = 0; k < program->sum_count; k++)
        out_plan->moments = program->sums[k].moments ? k : out_plan->moments;
}

snug_status accept_rows(const cuda_offer *node, const char *prefix, const row_program *program, int64_t parts,
                        snug_status (*run)(snug_host *, const snug_launch *))
{
    enum { LONGEST_WORD = 16 };
    rows_plan *plan = node->choice->prepared;
    const size_t bytes = strlen(prefix) + 1 + (size_t)(program->step_count + program->sum_count) * LONGEST_WORD;
    char *name = node->offer->allocate(node->offer, (int64_t)bytes);
    if (!name)
        return SNUG_OUT_OF_MEMORY;
    size_t length = (size_t)snprintf(name, bytes, "%s", prefix);
    for (const row_step *step = program->steps; step < program->steps + program->step_count; step++)
        length += (size_t)snprintf(name + length, bytes - length, " %s",
                                   step->operation == ROW_MEAN     ? "mean"
                                   : step->operation == ROW_ROTATE ? "rotary"
                                                                   : map_operation_name(step->operation));
    for (int32_t k = 0; k < program->sum_count; k++)
        length += (size_t)snprintf(name + length, bytes - length, k == plan->moments ? " moments" : " sum");
    plan->job.parts = (int32_t)parts;
    reserve_workspace(node, 2 * parts * program->sum_count * plan->job.columns * (int64_t)sizeof(double));
    return accept_node(node, name, run, 1 + (program->sum_count > 0));
}

int32_t rows_at_once(const row_program *program, int32_t registers, int32_t most)
{
    enum { FOR_ARITHMETIC = 40 };
    int32_t each = 0;
    registers -= FOR_ARITHMETIC;
    for (const row_input *input = program->inputs; input < program->inputs + program->input_count; input++) {
        registers -= input->kind == BY_COLUMN ? ROW_PACK : 0;
        each += input->kind == ANGLE ? ROW_PACK + ROW_PACK / 4
                : input->kind == BY_ELEMENT || input->kind == PRODUCT_RESULT
                    ? (int32_t)snug_dtype_bytes(input->dtype) * ROW_PACK / 4
                    : input->kind == BY_ROW;
    }
    for (int32_t k = 0; k < program->sum_count; k++)
        registers -= program->sums[k].moments ? 3 * ROW_PACK : ROW_PACK;
    return (int32_t)(each ? snug_min(snug_max(registers, 0) / each, most) : most);
}

row_job bind_rows(const snug_launch *launch)
{
    const rows_plan *plan = launch->prepared;
    row_job job = plan->job;
    for (int32_t k = 0; k < plan->input_count; k++)
        job.inputs[k] = launch->inputs[plan->first_input + k].data;
    for (int32_t k = 0; k < plan->store_count; k++)
        job.stores[k] = launch->outputs[k].data;
    job.partials = launch->workspace;
    return job;
}
