/* `recurrence` and its gradient as a list of substeps, which is how tuned kernels run both.
 *
 * A substep multiplies the rows that the substep before it has fed by a part of the weight, and then does element-wise
 * work (cells.h) on the product, which feeds the next. Any samples and any units of one substep can be done apart. A
 * step is one substep, or two for a GRU that resets first. */
#ifndef KERNEL_SHARED_SUBSTEPS_H
#define KERNEL_SHARED_SUBSTEPS_H

#include "common/recurrence.h"

#include <snug/kernel.h>

#ifndef SUBSTEP_INLINE
#define SUBSTEP_INLINE static inline
#endif

/* What cells read and write. In the backward pass those marked * are gradients. */
typedef enum cell_row {
    ROW_GIVEN, /* x, or backward the sums */
    ROW_MADE,  /* the sums, or backward dx */
    ROW_Y,     /* * */
    ROW_BEFORE,
    ROW_DSAVED,
    /* The rest are always float32. */
    ROW_SAVED,
    ROW_TERMS,        /* the peepholes or the bias */
    ROW_FIRST_HIDDEN, /* * */
    ROW_FIRST_CELL,   /* * */
    ROW_HIDDEN,       /* * */
    ROW_CELL,         /* * */
    ROW_HELD,         /* from a step's first substep to its second */
    ROW_FED,
    ROW_PRODUCT,
    CELL_ROWS
} cell_row;

/* Its gates lie a layer's width apart, and their units side by side. Strides count elements. */
typedef struct cell_array {
    void *data; /* NULL if it is left out */
    int64_t sample_stride, step_stride;
} cell_array;

typedef struct recurrence_job {
    recurrent_cell cell;
    bool backward;
    snug_dtype dtype;
    int64_t samples, steps, width;
    cell_array arrays[CELL_ROWS], mask; /* the step of ROW_FED is the substep's parity */
} recurrence_job;

typedef enum substep_kind {
    SUBSTEP_OPEN, /* takes the first states, and has no product */
    SUBSTEP_FIRST,
    SUBSTEP_SECOND,
    SUBSTEP_CLOSE /* adds the last product of a backward pass to the gradient of the first hidden state */
} substep_kind;

typedef struct substep {
    substep_kind kind;
    int64_t step;
    int64_t parity; /* of the rows that it feeds; it multiplies the others */
} substep;

SUBSTEP_INLINE int32_t substeps_in_step(const recurrence_job *job)
{
    return job->cell.kind == CELL_GRU_RESET_FIRST ? 2 : 1;
}

SUBSTEP_INLINE int64_t count_substeps(const recurrence_job *job)
{
    return 1 + job->steps * substeps_in_step(job) + job->backward;
}

SUBSTEP_INLINE substep substep_at(const recurrence_job *job, int64_t index)
{
    const bool halved = substeps_in_step(job) == 2;
    const int64_t done = halved ? (index - 1) / 2 : index - 1;
    substep found = {halved && index % 2 == 0 ? SUBSTEP_SECOND : SUBSTEP_FIRST,
                     job->cell.reverse != job->backward ? job->steps - 1 - done : done, index % 2};
    if (index == 0 || done == job->steps) {
        found.kind = index ? SUBSTEP_CLOSE : SUBSTEP_OPEN;
        found.step = 0;
    }
    return found;
}

/* A substep's product: [samples, depth] times [depth, gates * width]. That is the weight from `first_row` on, or
 * forward its transpose. */
typedef struct substep_product {
    int64_t first_row, depth, gates;
} substep_product;

SUBSTEP_INLINE substep_product product_of_substep(const recurrence_job *job, bool second)
{
    const int64_t gates = substeps_in_step(job) == 1 ? job->cell.gates : second ? 1 : (int64_t)GRU_CANDIDATE;
    const substep_product shape = {second ? GRU_CANDIDATE * job->width : 0, job->width * (job->backward ? gates : 1),
                                   job->backward ? 1 : gates};
    return shape;
}

/* Chooses the layouts, with the weight as it is given, and counts the arithmetic. */
recurrence_job plan_substeps(snug_offer *offer, snug_choice *choice);
/* The scratch that the rows between substeps take, where one sample's lie `pitch` apart. That is at least a product's
 * depth. */
int64_t floats_between_substeps(const recurrence_job *job, int64_t pitch);
/* Points the job at a launch's tensors and at that scratch, which leaves ROW_PRODUCT. */
void bind_substeps(recurrence_job *job, const snug_launch *launch, float *scratch, int64_t pitch);

#endif
