/* Reductions and running sums. */
#include "common/match.h"
#include "elements.h"
#include "reference.h"

#include <math.h>

typedef struct reduction {
    uint32_t axes;  /* a bit for each */
    bool backwards; /* argmax takes the last maximum, and cumsum runs from the end */
} reduction;

/* Walks the axes that are kept, in y (operand 0) and x (operand 1). */
static walk walk_kept(const snug_tensor *x, const snug_tensor *y, uint32_t axes)
{
    snug_type kept = x->type;
    int64_t y_strides[SNUG_MAX_RANK] = {0};
    for (int32_t axis = 0, y_axis = 0; axis < x->type.rank; axis++) {
        const bool reduced = axes >> axis & 1;
        if (reduced)
            kept.shape[axis] = 1;
        if (!reduced || y->type.rank == x->type.rank)
            y_strides[axis] = y->strides[y_axis++];
    }
    return walk_over(&kept, y_strides, x->strides, NULL);
}

static walk walk_reduced(const snug_tensor *x, uint32_t axes)
{
    snug_type reduced = x->type;
    for (int32_t axis = 0; axis < x->type.rank; axis++)
        if (!(axes >> axis & 1))
            reduced.shape[axis] = 1;
    return walk_over(&reduced, x->strides, NULL, NULL);
}

static snug_status reduce(const snug_launch *launch, const combiner *combine, double identity)
{
    const uint32_t axes = ((const reduction *)launch->prepared)->axes;
    const snug_tensor *x = launch->inputs, *y = launch->outputs;
    const bool real = holds_reals(x);
    walk inner = walk_reduced(x, axes);
    for (walk outer = walk_kept(x, y, axes); walk_next(&outer);)
        for (int64_t i = 0; i < outer.count; i++) {
            const int64_t to = walk_place(&outer, 0, i), from = walk_place(&outer, 1, i);
            if (real) {
                double total = identity;
                while (walk_next(&inner))
                    for (int64_t j = 0; j < inner.count; j++)
                        total = combine->real(total, get_real(x, from + walk_place(&inner, 0, j)));
                set_real(y, to, total);
            } else {
                /* Storing turns an infinite identity into the end of the dtype's range. */
                set_real(y, to, y->type.dtype == SNUG_BOOL ? identity > 0 : identity);
                int64_t total = get_integer(y, to);
                while (walk_next(&inner))
                    for (int64_t j = 0; j < inner.count; j++)
                        total = combine->integer(total, get_integer(x, from + walk_place(&inner, 0, j)));
                set_integer(y, to, total);
            }
        }
    return SNUG_OK;
}

static snug_status run_sum(snug_host *host, const snug_launch *launch)
{
    (void)host;
    return reduce(launch, &combine_add, 0);
}

static snug_status run_prod(snug_host *host, const snug_launch *launch)
{
    (void)host;
    return reduce(launch, &combine_mul, 1);
}

static snug_status run_max(snug_host *host, const snug_launch *launch)
{
    (void)host;
    return reduce(launch, &combine_max, -INFINITY);
}

static snug_status run_min(snug_host *host, const snug_launch *launch)
{
    (void)host;
    return reduce(launch, &combine_min, INFINITY);
}

static snug_status run_argmax(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const reduction *how = launch->prepared;
    const snug_tensor *x = launch->inputs, *y = launch->outputs;
    walk axis = walk_reduced(x, how->axes);
    walk_next(&axis); /* one axis is one run */
    for (walk outer = walk_kept(x, y, how->axes); walk_next(&outer);)
        for (int64_t i = 0; i < outer.count; i++) {
            const int64_t from = walk_place(&outer, 1, i);
            int64_t best = 0;
            for (int64_t j = 1; j < axis.count; j++) {
                const int64_t here = from + j * axis.step[0], there = from + best * axis.step[0];
                if (how->backwards ? !ranks_above(x, there, here) : ranks_above(x, here, there))
                    best = j;
            }
            set_integer(y, walk_place(&outer, 0, i), best);
        }
    return SNUG_OK;
}

static snug_status run_cumsum(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const reduction *how = launch->prepared;
    const snug_tensor *x = launch->inputs, *y = launch->outputs;
    int32_t axis = 0;
    while (!(how->axes >> axis & 1))
        axis++;
    const int64_t length = x->type.shape[axis];
    for (walk outer = walk_kept(x, y, how->axes); walk_next(&outer);)
        for (int64_t i = 0; i < outer.count; i++) {
            double real_total = 0;
            int64_t integer_total = 0;
            for (int64_t step = 0; step < length; step++) {
                const int64_t j = how->backwards ? length - 1 - step : step;
                const int64_t to = walk_place(&outer, 0, i) + j * y->strides[axis];
                const int64_t from = walk_place(&outer, 1, i) + j * x->strides[axis];
                if (holds_reals(x)) {
                    real_total += get_real(x, from);
                    set_real(y, to, real_total);
                } else {
                    integer_total = wrapping_add(integer_total, get_integer(x, from));
                    set_integer(y, to, integer_total);
                }
            }
        }
    return SNUG_OK;
}

/* The square of any float32 fits in a double, so nothing needs rescaling. */
static snug_status run_norm(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const snug_tensor *x = launch->inputs;
    double squares = 0;
    for (walk at = walk_over(&x->type, x->strides, NULL, NULL); walk_next(&at);) {
        const line run = {x, at.offset[0], at.step[0]};
        squares += dot_product(run, run, at.count);
    }
    set_real(launch->outputs, 0, sqrt(squares));
    return SNUG_OK;
}

static void plan_reduce(snug_offer *offer, snug_choice *choice)
{
    *(reduction *)choice->prepared = (reduction){.axes = reduced_axes(offer->node)};
}

static void plan_argmax(snug_offer *offer, snug_choice *choice)
{
    const snug_attrs attrs = offer->node->attrs;
    *(reduction *)choice->prepared = (reduction){1U << snug_attr_int(attrs, "axis"), snug_attr_int(attrs, "last")};
}

static void plan_cumsum(snug_offer *offer, snug_choice *choice)
{
    const snug_attrs attrs = offer->node->attrs;
    *(reduction *)choice->prepared = (reduction){1U << snug_attr_int(attrs, "axis"), snug_attr_int(attrs, "reverse")};
    offer->in_place[0] = 1;
}

const reference_kernel reduction_kernels[] = {
    {"sum", run_sum, plan_reduce, sizeof(reduction)},
    {"prod", run_prod, plan_reduce, sizeof(reduction)},
    {"max", run_max, plan_reduce, sizeof(reduction)},
    {"min", run_min, plan_reduce, sizeof(reduction)},
    {"argmax", run_argmax, plan_argmax, sizeof(reduction)},
    {"cumsum", run_cumsum, plan_cumsum, sizeof(reduction)},
    {"norm", run_norm, NULL, 0},
    {0},
};
