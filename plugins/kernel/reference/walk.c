#include "walk.h"

#include <snug/strides.h>

static bool continues_last_axis(const walk *at, const int64_t *const strides[WALK_OPERANDS], int32_t axis)
{
    if (at->rank == 0)
        return false;
    for (int k = 0; k < WALK_OPERANDS; k++)
        if (strides[k] && strides[k][axis] != at->strides[at->rank - 1][k] * at->length[at->rank - 1])
            return false;
    return true;
}

walk walk_over_all(const snug_type *shape, const int64_t *const strides[WALK_OPERANDS])
{
    walk at = {.length = {1}, .empty = snug_type_elements(shape) == 0};
    for (int32_t axis = shape->rank - 1; axis >= 0 && !at.empty; axis--) {
        if (shape->shape[axis] == 1)
            continue;
        if (continues_last_axis(&at, strides, axis)) {
            at.length[at.rank - 1] *= shape->shape[axis];
            continue;
        }
        for (int k = 0; k < WALK_OPERANDS; k++)
            at.strides[at.rank][k] = strides[k] ? strides[k][axis] : 0;
        at.length[at.rank++] = shape->shape[axis];
    }
    memcpy(at.step, at.strides[0], sizeof at.step);
    return at;
}

walk walk_over(const snug_type *shape, const int64_t *first, const int64_t *second, const int64_t *third)
{
    return walk_over_all(shape, (const int64_t *const[WALK_OPERANDS]){first, second, third, NULL});
}

bool walk_next(walk *at)
{
    if (at->count == 0) {
        at->count = at->empty ? 0 : at->length[0];
        return !at->empty;
    }
    for (int32_t axis = 1; axis < at->rank; axis++) {
        const bool inside = at->index[axis] + 1 < at->length[axis];
        const int64_t distance = inside ? 1 : -at->index[axis];
        at->index[axis] += distance;
        for (int k = 0; k < WALK_OPERANDS; k++)
            at->offset[k] += distance * at->strides[axis][k];
        if (inside)
            return true;
    }
    at->count = 0;
    return false;
}

snug_tensor broadcast_to(const snug_tensor *x, const snug_type *shape)
{
    snug_tensor view = {.type = *shape, .data = x->data};
    view.type.dtype = x->type.dtype;
    for (int32_t axis = 0; axis < x->type.rank; axis++)
        if (x->type.shape[axis] != 1)
            view.strides[shape->rank - x->type.rank + axis] = x->strides[axis];
    return view;
}

snug_tensor dense_tensor(const snug_type *type, void *data)
{
    snug_tensor dense = snug_row_major(type);
    dense.data = data;
    return dense;
}
