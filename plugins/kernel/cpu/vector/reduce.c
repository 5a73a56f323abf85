/* Sums, products, extremes and the L2 norm, over any axes of a tensor with any strides. */
#include "tiles.h"

#include <math.h>

/* Float32 results are moved to float64 totals after this many terms. */
#define FLOAT32_TERMS 128
#define DENSE_RUN 16384
#define WIDE_GROUP 1024                 /* the most results that are computed side by side */
#define ALONG_ELEMENTS (4 * WIDE_GROUP) /* in a group of short lines */
#define SHORTEST_LINE 64

typedef enum reduction { SUM, PRODUCT, MAXIMUM, MINIMUM, NORM } reduction;

static const struct {
    const char *name;
    map_operation operation;
    float identity;
} reductions[] = {
    [SUM] = {"vector sum", MAP_add, 0},
    [PRODUCT] = {"vector prod", MAP_mul, 1},
    [MAXIMUM] = {"vector max", MAP_maximum, -INFINITY},
    [MINIMUM] = {"vector min", MAP_minimum, INFINITY},
    [NORM] = {"vector norm", MAP_add, 0},
};

/* A tile of `kept` is a group of results that are computed side by side, and the tiles of `reduced` are its terms. */
typedef struct reduce_plan {
    reduction kind;
    bool across;    /* a kept axis is innermost, so vectors run across results and not along terms */
    bool by_lines;  /* and those are long runs that are summed */
    bool long_runs; /* of terms, which are read where they lie and need no scratch */
    grid kept, reduced;
    grid_strides kept_strides[2], reduced_strides; /* the input's, and for `kept` also the output's */
    int64_t results, terms;
    int64_t parts; /* above 1, each part of the terms leaves its totals in the workspace */
} reduce_plan;

typedef struct reduce_job {
    const reduce_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
} reduce_job;

static double combine(reduction kind, double a, double b)
{
    switch (kind) {
    case PRODUCT: return a * b;
    case MAXIMUM: return a > b || isnan(a) ? a : b;
    case MINIMUM: return a < b || isnan(a) ? a : b;
    default: return a + b;
    }
}

static double reduce_row(const vector_rows *rows, reduction kind, const float *row, int64_t count)
{
    double product = 1;
    switch (kind) {
    case SUM: return rows->sum(row, count);
    case MAXIMUM: return rows->max(row, count);
    case MINIMUM: return rows->min(row, count);
    case NORM: return rows->squares(row, SNUG_F32, count);
    default:
        for (int64_t i = 0; i < count; i++)
            product *= row[i];
        return product;
    }
}

static void reduce_along(const reduce_job *job, patch group, int64_t begin, int64_t end, double *totals)
{
    const reduce_plan *plan = job->plan;
    const snug_tensor *x = job->launch->inputs;
    _Alignas(64) float scratch[BLOCK];
    tile at = tile_at(&plan->reduced, begin);
    for (int64_t index = begin; index < end; index++, next_tile(&plan->reduced, &at)) {
        patch terms = tile_patch(&plan->reduced, &at, &plan->reduced_strides);
        terms.offset += group.offset;
        if (plan->kind == SUM && !plan->long_runs && x->type.dtype == SNUG_F32 && patch_is_run(terms)) {
            job->rows->sum_each(totals, floats_of(x) + terms.offset, group.column_stride, group.columns,
                                terms.rows * terms.columns);
            continue;
        }
        for (int64_t k = 0; k < group.columns; k++, terms.offset += group.column_stride) {
            const int64_t count = at.rows * at.columns;
            const double part =
                plan->kind == NORM && plan->long_runs
                    ? job->rows->squares(element_at(x, terms.offset), x->type.dtype, count)
                    : reduce_row(job->rows, plan->kind, read_patch(job->rows, x, terms, scratch), count);
            totals[k] = combine(plan->kind, totals[k], part);
        }
    }
}

/* A narrow group takes several terms at once, to fill the vectors. */
static void reduce_across(const reduce_job *job, patch group, int64_t begin, int64_t end, double *totals)
{
    const reduce_plan *plan = job->plan;
    const int64_t depth = tile_elements(&plan->reduced);
    _Alignas(64) float scratch[BLOCK], running[BLOCK];
    tile at = tile_at(&plan->reduced, begin);
    for (int64_t index = begin; index < end;) {
        job->rows->fill(running, reductions[plan->kind].identity, depth * group.columns);
        for (const int64_t pause = snug_min(index + FLOAT32_TERMS, end); index < pause; index++) {
            const patch terms = tile_patch(&plan->reduced, &at, &plan->reduced_strides);
            const patch part = {group.offset + terms.offset, terms.columns, terms.column_stride, group.columns,
                                group.column_stride};
            map_pair(job->rows, reductions[plan->kind].operation, running, running,
                     read_patch(job->rows, job->launch->inputs, part, scratch), part.rows * part.columns);
            next_tile(&plan->reduced, &at);
        }
        for (int64_t row = 0; row < depth; row++)
            for (int64_t k = 0; k < group.columns; k++)
                totals[k] = combine(plan->kind, totals[k], running[row * group.columns + k]);
    }
}

/* As for the gradient of a bias: a tile of terms is lines, which are summed where they lie. */
static void sum_lines(const reduce_job *job, patch group, int64_t begin, int64_t end, double *totals)
{
    const reduce_plan *plan = job->plan;
    const snug_tensor *x = job->launch->inputs;
    _Alignas(64) float running[WIDE_GROUP];
    tile at = tile_at(&plan->reduced, begin);
    for (int64_t index = begin; index < end; index++, next_tile(&plan->reduced, &at)) {
        const patch terms = tile_patch(&plan->reduced, &at, &plan->reduced_strides);
        job->rows->fill(running, 0, group.columns);
        job->rows->add_lines(running, element_at(x, group.offset + terms.offset), x->type.dtype, terms.column_stride,
                             terms.columns, group.columns);
        job->rows->add_to_totals(totals, running, group.columns);
    }
}

static void write_totals(const reduce_job *job, int64_t offset, const double *totals, int64_t count)
{
    float results[WIDE_GROUP];
    for (int64_t k = 0; k < count; k++)
        results[k] = (float)(job->plan->kind == NORM ? sqrt(totals[k]) : totals[k]);
    write_row(job->rows, job->launch->outputs, offset, count, results);
}

static void reduce_groups(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const reduce_job *job = argument;
    const reduce_plan *plan = job->plan;
    double scratch[WIDE_GROUP];
    for (int64_t item = begin; item < end; item++) {
        const int64_t part = item / plan->kept.tiles;
        const tile at = tile_at(&plan->kept, item % plan->kept.tiles);
        const int64_t offset = tile_offset(&plan->kept, &at, &plan->kept_strides[1]);
        double *totals = plan->parts > 1 ? (double *)job->launch->workspace + part * plan->results + offset : scratch;
        for (int64_t k = 0; k < at.columns; k++)
            totals[k] = reductions[plan->kind].identity;
        (plan->by_lines ? sum_lines
         : plan->across ? reduce_across
                        : reduce_along)(job, tile_patch(&plan->kept, &at, &plan->kept_strides[0]),
                                        plan->reduced.tiles * part / plan->parts,
                                        plan->reduced.tiles * (part + 1) / plan->parts, totals);
        if (plan->parts == 1)
            write_totals(job, offset, totals, at.columns);
    }
}

static void join_parts(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const reduce_job *job = argument;
    const reduce_plan *plan = job->plan;
    double *totals = job->launch->workspace;
    for (int64_t part = 1; part < plan->parts; part++)
        for (int64_t k = begin; k < end; k++)
            totals[k] = combine(plan->kind, totals[k], totals[part * plan->results + k]);
    for (int64_t k = begin; k < end; k += BLOCK)
        write_totals(job, k, totals + k, snug_min(end - k, BLOCK));
}

static snug_status run_reduce(snug_host *host, const snug_launch *launch)
{
    const reduce_plan *plan = launch->prepared;
    const reduce_job job = {plan, rows_in(host), launch};
    for_ranges(host, plan->parts * plan->kept.tiles, tile_elements(&plan->kept) * (plan->terms / plan->parts + 8),
               reduce_groups, &job);
    if (plan->parts > 1)
        for_ranges(host, plan->results, plan->parts, join_parts, &job);
    return SNUG_OK;
}

/* Splits the input's axes between the two grids, and gives the output the input's order. */
static void plan_grids(reduce_plan *plan, const snug_tensor *x, uint32_t axes, snug_tensor *y)
{
    const int32_t rank = x->type.rank;
    const axis_order order = stride_order(x);
    snug_tensor kept = *x, reduced = *x;
    for (int32_t place = 0; place < rank; place++) {
        const int32_t axis = order.axes[place];
        (axes >> axis & 1U ? &kept : &reduced)->type.shape[axis] = 1;
        if (x->type.shape[axis] != 1)
            plan->across = !(axes >> axis & 1U);
    }
    plan->results = snug_type_elements(&kept.type);
    plan->terms = snug_type_elements(&reduced.type);
    plan->reduced_strides = broadcast_strides(&reduced, rank);
    plan->kept_strides[0] = broadcast_strides(&kept, rank);
    lay_out(&kept, order);
    plan->kept_strides[1] = broadcast_strides(&kept, rank);
    for (int32_t axis = 0, y_axis = 0; axis < rank; axis++)
        if (y->type.rank == rank || !(axes >> axis & 1U))
            y->strides[y_axis++] = kept.strides[axis];
    plan->kept = merge_axes(&kept.type, order, plan->kept_strides, 2);
    plan->reduced = merge_axes(&reduced.type, order, &plan->reduced_strides, 1);
}

/* Where the lines are too few for all threads, narrower groups make more tasks. */
static int64_t line_group(const snug_host *host, const reduce_plan *plan)
{
    int64_t width = WIDE_GROUP;
    while (width > 2 * SHORTEST_LINE &&
           ceil_div(plan->results, width) * ceil_div(plan->terms, FLOAT32_TERMS) < host->threads)
        width /= 2;
    return width;
}

static snug_status plan_reduce(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_tensor *x = offer->given;
    if (!snug_dtype_is_float(x->type.dtype))
        return decline_node(node, "it reduces floating-point tensors only");
    reduce_plan *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    plan->kind = (reduction)node->variant;
    const uint32_t axes = plan->kind == NORM ? UINT32_MAX : reduced_axes(offer->node);
    take_as_given(offer, 0);
    plan_grids(plan, x, axes, offer->outputs);

    const int32_t column = plan->reduced.rank - 1;
    const int32_t last = plan->kept.rank - 1;
    plan->by_lines = plan->kind == SUM && plan->across && plan->kept_strides[0].along[last] == 1 &&
                     plan->kept.shape[last] >= SHORTEST_LINE;
    plan->long_runs = !plan->across && (x->type.dtype == SNUG_F32 || plan->kind == NORM) &&
                      plan->reduced_strides.along[column] == 1 && plan->reduced.shape[column] > BLOCK;
    cut_tiles(&plan->kept, 1,
              plan->by_lines ? line_group(node->host, plan)
              : plan->across ? BLOCK
                             : ALONG_ELEMENTS / snug_max(plan->terms, 4));
    if (plan->by_lines)
        cut_tiles(&plan->reduced, 1, FLOAT32_TERMS);
    else if (plan->across)
        cut_tiles(&plan->reduced, 1, BLOCK / tile_elements(&plan->kept));
    else if (plan->long_runs)
        cut_tiles(&plan->reduced, 1, DENSE_RUN);
    else
        cut_runs(&plan->reduced, BLOCK);
    plan->parts = parts_of_sum(node->host, plan->kept.tiles, plan->terms * tile_elements(&plan->kept));
    plan->parts = snug_min(plan->parts, snug_max(plan->reduced.tiles, 1));
    if (plan->parts > 1)
        node->choice->workspace_bytes = plan->parts * plan->results * (int64_t)sizeof(double);
    return accept_node(node, reductions[plan->kind].name, run_reduce, (double)snug_type_elements(&x->type),
                       bytes_touched(offer));
}

const vector_kernel reduce_kernels[] = {
    {"standard", "sum", plan_reduce, SUM},     {"standard", "prod", plan_reduce, PRODUCT},
    {"standard", "max", plan_reduce, MAXIMUM}, {"standard", "min", plan_reduce, MINIMUM},
    {"standard", "norm", plan_reduce, NORM},   {0},
};
