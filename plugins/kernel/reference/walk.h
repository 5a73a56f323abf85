/* Visits the places of a shape in row-major order, a run at a time, in several tensors at once:
 *
 *     for (walk at = walk_over(&y->type, x->strides, y->strides, NULL); walk_next(&at);)
 *         for (int64_t i = 0; i < at.count; i++)
 *             ... x[walk_place(&at, 0, i)] ... y[walk_place(&at, 1, i)] ...
 */
#ifndef REFERENCE_WALK_H
#define REFERENCE_WALK_H

#include <snug/kernel.h>

enum { WALK_OPERANDS = 4 };

typedef struct walk {
    /* The current run: its length, and where it lies in each operand. */
    int64_t count;
    int64_t offset[WALK_OPERANDS], step[WALK_OPERANDS];

    /* The axes, innermost first, with neighbours merged where every operand allows it. */
    int32_t rank;
    bool empty;
    int64_t length[SNUG_MAX_RANK], index[SNUG_MAX_RANK];
    int64_t strides[SNUG_MAX_RANK][WALK_OPERANDS];
} walk;

/* Each operand is given by its strides along `shape`'s axes; NULL leaves it out. */
walk walk_over_all(const snug_type *shape, const int64_t *const strides[WALK_OPERANDS]);
walk walk_over(const snug_type *shape, const int64_t *first, const int64_t *second, const int64_t *third);
/* Moves to the next run. After the last it returns false, and the walk may be taken again. */
bool walk_next(walk *at);

/* Where element i of the current run lies in an operand. */
static inline int64_t walk_place(const walk *at, int operand, int64_t i)
{
    return at->offset[operand] + i * at->step[operand];
}

/* The view of `x` that NumPy's broadcasting gives it in `shape`. */
snug_tensor broadcast_to(const snug_tensor *x, const snug_type *shape);
/* A dense row-major tensor over `data`. */
snug_tensor dense_tensor(const snug_type *type, void *data);

#endif
