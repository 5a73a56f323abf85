/* Kernels that move elements of any type (copy, concat and unslice), and the addition to a slice. */
#include "tiles.h"

#define RUN_ELEMENTS 4096
/* A transposed tile is this wide, so that it uses whole cache lines on both sides and stays in the cache. */
#define TRANSPOSED_SIDE 64

/* Copies one input to its place in the output. */
typedef struct move {
    grid space;
    grid_strides strides[2]; /* the output's and the input's */
    int64_t offset;
} move;

typedef struct move_job {
    const move *plan;
    const vector_rows *rows;
    const snug_tensor *to, *from;
} move_job;

/* `to` has the input's shape. */
static move plan_move(const snug_tensor *to, int64_t offset, const snug_tensor *from)
{
    const int32_t rank = from->type.rank;
    move plan = {.strides = {broadcast_strides(to, rank), broadcast_strides(from, rank)}, .offset = offset};
    plan.space = merge_axes(&from->type, stride_order(to), plan.strides, 2);
    if (!cut_across(&plan.space, plan.strides, 2, 1, TRANSPOSED_SIDE, RUN_ELEMENTS))
        cut_runs(&plan.space, RUN_ELEMENTS);
    return plan;
}

static void move_tiles(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const move_job *job = argument;
    const move *plan = job->plan;
    tile at = tile_at(&plan->space, begin);
    for (int64_t index = begin; index < end; index++, next_tile(&plan->space, &at))
        copy_patch(element_at(job->to, plan->offset), tile_patch(&plan->space, &at, &plan->strides[0]), job->from->data,
                   tile_patch(&plan->space, &at, &plan->strides[1]), snug_dtype_bytes(job->to->type.dtype));
}

static snug_status run_moves(snug_host *host, const snug_launch *launch)
{
    const move *plans = launch->prepared;
    for (int32_t k = 0; k < launch->input_count; k++)
        for_ranges(host, plans[k].space.tiles, tile_elements(&plans[k].space), move_tiles,
                   &(move_job){&plans[k], rows_in(host), launch->outputs, &launch->inputs[k]});
    return SNUG_OK;
}

static snug_status run_unslice(snug_host *host, const snug_launch *launch)
{
    start_from(host, launch->outputs, NULL);
    return run_moves(host, launch);
}

static void add_tiles(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const move_job *job = argument;
    const move *plan = job->plan;
    _Alignas(64) float sum[BLOCK], scratch[BLOCK];
    tile at = tile_at(&plan->space, begin);
    for (int64_t index = begin; index < end; index++, next_tile(&plan->space, &at)) {
        patch target = tile_patch(&plan->space, &at, &plan->strides[0]);
        target.offset += plan->offset;
        const float *terms =
            read_patch(job->rows, job->from, tile_patch(&plan->space, &at, &plan->strides[1]), scratch);
        map_pair(job->rows, MAP_add, sum, read_patch(job->rows, job->to, target, sum), terms, at.rows * at.columns);
        write_patch(job->rows, job->to, target, sum);
    }
}

static snug_status run_add_to_slice(snug_host *host, const snug_launch *launch)
{
    const move *plan = launch->prepared;
    start_from(host, launch->outputs, &launch->inputs[1]);
    for_ranges(host, plan->space.tiles, tile_elements(&plan->space), add_tiles,
               &(move_job){plan, rows_in(host), launch->outputs, launch->inputs});
    return SNUG_OK;
}

static snug_status plan_copy(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    move *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    take_as_given(offer, 0);
    *plan = plan_move(offer->outputs, 0, offer->given);
    const bool strided = plan->strides[1].along[plan->space.rank - 1] != 1;
    return accept_node(node, "vector copy", run_moves, 0, bytes_touched(offer) * (strided ? 1.5 : 1));
}

static snug_status plan_concat(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const int32_t count = offer->node->inputs.count;
    const int64_t axis = snug_attr_int(node->attrs, "axis");
    move *plans = new_plan(node, count * (int64_t)sizeof *plans);
    if (!plans)
        return SNUG_OUT_OF_MEMORY;
    lay_out(offer->outputs, leading_order(offer));
    snug_tensor part = *offer->outputs;
    int64_t start = 0;
    for (int32_t k = 0; k < count; k++) {
        take_as_given(offer, k);
        part.type = offer->given[k].type;
        plans[k] = plan_move(&part, start * part.strides[axis], &offer->given[k]);
        start += part.type.shape[axis];
    }
    return accept_node(node, "vector concat", run_moves, 0, bytes_touched(offer));
}

/* A second input, if there is one, takes the place of the zeros. */
static snug_status plan_unslice(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    move *plan = new_plan(node, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    take_as_given(offer, 0);
    lay_out(offer->outputs, leading_order(offer));
    snug_tensor part = *offer->outputs;
    part.type = offer->given->type;
    int64_t offset = 0;
    for (int32_t axis = 0; axis < part.type.rank; axis++) {
        offset += snug_attr_ints(node->attrs, "starts")[axis] * part.strides[axis];
        part.strides[axis] *= part.type.shape[axis] > 1 ? snug_attr_ints(node->attrs, "steps")[axis] : 1;
    }
    *plan = plan_move(&part, offset, offer->given);
    if (offer->node->inputs.count > 1) {
        offer->inputs[1] = *offer->outputs;
        offer->in_place[0] = 1U << 1;
        cut_runs(&plan->space, BLOCK);
        return accept_node(node, "vector unslice add", run_add_to_slice, 4 * (double)snug_type_elements(&part.type),
                           3 * (double)snug_type_bytes(&part.type));
    }
    return accept_node(node, "vector unslice", run_unslice, 0,
                       bytes_touched(offer) + (double)snug_type_bytes(&part.type));
}

const vector_kernel move_kernels[] = {
    {"standard", "copy", plan_copy, 0},
    {"standard", "concat", plan_concat, 0},
    {"standard", "unslice", plan_unslice, 0},
    {"cpu", "add_to_slice", plan_unslice, 0},
    {0},
};
