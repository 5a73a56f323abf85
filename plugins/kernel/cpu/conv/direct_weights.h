/* The tasks of the weights' gradient by the direct route, which vectors and AMX sum each in their way. */
#ifndef CPU_CONV_DIRECT_WEIGHTS_H
#define CPU_CONV_DIRECT_WEIGHTS_H

#include "conv.h"

typedef struct gradient_job {
    const direct_route *plan;
    const block_kernels *blocks;
    const conv_data *data;
} gradient_job;

typedef struct gradient_task {
    int64_t group, input, output, part;
    int64_t first_box, end_box;
    pixel_box x, dy;
    bool bias; /* it also multiplies a band of ones, which follows the other */
} gradient_task;

/* One box of x as a band, and of dy as panels. Integers have a second band, with the scales at each tap. */
typedef struct staged_box {
    float *band, *panels;
    int32_t *step_offsets;
} staged_box;

typedef struct gradient_method {
    snug_work_fn *sum_block; /* takes a gradient_job */
    int64_t (*scratch_floats)(const direct_route *plan);
    double (*box_flops)(const direct_route *plan); /* that vectors do in the time of one box */
} gradient_method;

extern const gradient_method vector_gradient, amx_gradient;

gradient_task gradient_task_at(const gradient_job *job, int64_t number);
/* `scratch` may be NULL when only the size is wanted. */
staged_box take_staged_box(const direct_route *plan, float *scratch, int64_t *used);
void stage_ones(const direct_route *plan, const staged_box *scratch);
/* Returns the depth. */
int64_t stage_box(const direct_route *plan, const gradient_task *task, const staged_box *scratch, int64_t number);
void list_box_after(const direct_route *plan, const gradient_task *task, int64_t number, prefetch_list *list);
/* Where a task's sums go: a row for each output channel, with the taps innermost. */
matrix gradient_results(const gradient_job *job, const gradient_task *task, float **out_biases);

static inline int64_t box_steps(const direct_route *plan)
{
    return box_places(&plan->grid) / plan->kernels->word_terms + quantizes(plan->kernels);
}

static inline int64_t panel_stride(const direct_route *plan)
{
    return box_steps(plan) * panel_pitch(plan->kernels, plan->columns) + LINE_FLOATS;
}

#endif
