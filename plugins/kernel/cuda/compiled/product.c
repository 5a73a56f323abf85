/* Plans a GEMM with a row program as its epilogue: the TMA's tensor maps of the operands, and the shape of a tile. */
#include "plans.h"

#include <math.h>
#include <stdio.h>

enum { SHARED_BYTES = 227 << 10, BARRIER_BYTES = 256, MOST_STAGES = 8, SLICE = 16 };
/* Drivers up to 13.1 describe the windows of a smaller tensor wrongly. */
enum { FEWEST_WINDOW_ELEMENTS = 64 << 10 };

/* A block has all the registers of a multiprocessor, so the largest tiles leave the epilogue few warps. */
typedef struct tiling {
    int32_t rows, columns, threads;
} tiling;

static const tiling tilings[] = {{128, 256, 384}, {256, 128, 384}, {128, 192, 512},
                                 {128, 128, 512}, {256, 64, 512},  {128, 64, 512}};

typedef struct product_plan {
    rows_plan rows;
    int32_t term_count, tile_rows, tile_columns, blocks;
    bool convolves, has_bias;
    term_recipe terms[MOST_TERMS];
    tensor_view left[MOST_TERMS], right[MOST_TERMS];
    char job[sizeof(product_job)]; /* which wants more alignment than a plan has */
} product_plan;

static snug_status run_product(snug_host *host, const snug_launch *launch)
{
    const product_plan *plan = launch->prepared;
    product_job job;
    memcpy(&job, plan->job, sizeof job);
    job.rows = bind_rows(launch);
    job.bias = plan->has_bias ? launch->inputs[2 * plan->term_count].data : NULL;
    for (int32_t term = 0; term < plan->term_count; term++) {
        const term_recipe *kind = &plan->terms[term];
        tensor_view left = plan->left[term], right = plan->right[term];
        left.data = launch->inputs[2 * term].data;
        right.data = launch->inputs[2 * term + 1].data;
        TRY(plan->convolves ? encode_im2col_map(host, &left, &job.width, &job.height, plan->tile_rows, &job.left[term])
                            : encode_tiled_map(host, &left, kind->depth, 1, plan->tile_rows, &job.left[term]));
        TRY(encode_tiled_map(host, &right, kind->depth_major ? TILE_DEPTH : kind->depth, 2,
                             kind->depth_major ? kind->depth : plan->tile_columns, &job.right[term]));
    }
    TRY(compiled_launch(host, launch, 0, plan->blocks, &job));
    return finish_rows(host, launch);
}

/* ---- Operands ---- */

/* Axis 0 is the height. The input's gradient is a convolution with the window turned round. */
static window_axis window_of(const region *fused, const snug_type *weight, int32_t axis)
{
    const region_head *head = &fused->head;
    const int32_t taps = (int32_t)weight->shape[2 + axis], reach = (taps - 1) * head->dilations[axis];
    return (window_axis){(int32_t)fused->type.shape[2 + axis], taps,
                         head->kind == CONV_HEAD ? -head->pads[axis] : head->pads[axis] - reach, head->strides[axis],
                         head->dilations[axis]};
}

static bool is_pointwise(const window_axis *axis, int64_t length)
{
    return axis->taps == 1 && axis->corner == 0 && axis->stride == 1 && axis->results == length;
}

static bool needs_windows(const region *fused, const snug_type *left, const snug_type *right)
{
    for (int32_t axis = 0; fused->head.kind != MATMUL_HEAD && axis < 2; axis++) {
        const window_axis window = window_of(fused, right, axis);
        if (!is_pointwise(&window, left->shape[2 + axis]))
            return true;
    }
    return false;
}

bool product_suits(const snug_host *host, const region *fused, const snug_type *left, const snug_type *right)
{
    /* With few results and a long sum, the libraries do better, with split-K. */
    enum { RESULTS_WORTH_COMPILING = 2 };
    const int64_t depth = left->shape[fused->axis];
    if (!compiles_for_hopper(host, snug_type_elements(&fused->type) / RESULTS_WORTH_COMPILING) ||
        left->dtype == SNUG_F32 || depth == 0 || depth % ROW_PACK || depth > MOST_ROWS)
        return false;
    if (!needs_windows(fused, left, right))
        return true;
    for (int32_t axis = 0; axis < 2; axis++) {
        const window_axis window = window_of(fused, right, axis);
        if (!can_encode_im2col(&window, left->shape[2 + axis]))
            return false;
    }
    return snug_type_elements(left) >= FEWEST_WINDOW_ELEMENTS;
}

/* As a matrix with that axis innermost. Its rows may lie apart. */
static tensor_view view_matrix(snug_offer *offer, int32_t input, int32_t axis)
{
    const snug_type *type = &offer->given[input].type;
    const axis_order order = with_axis_innermost(type->rank, axis);
    const int64_t columns = type->shape[axis], rows = snug_type_elements(type) / columns;
    int64_t row_stride = 0;
    if (given_kind(&offer->given[input], type, order, &row_stride) == BY_ELEMENT && row_stride >= columns) {
        take_as_given(offer, input);
    } else {
        lay_out(&offer->inputs[input], order);
        row_stride = columns;
    }
    return (tensor_view){NULL, {columns, rows, 1, 1}, {1, row_stride}};
}

static void view_windows(snug_offer *offer, product_plan *plan, product_job *job)
{
    const int64_t *x = offer->given[0].type.shape, *w = offer->given[1].type.shape, taps = w[2] * w[3];
    lay_out(&offer->inputs[0], with_axis_innermost(4, 1));
    lay_out(&offer->inputs[1], with_axis_innermost(4, 1));
    *plan->left = (tensor_view){NULL, {x[1], x[3], x[2], x[0]}, {1, x[1], x[1] * x[3], x[1] * x[3] * x[2]}};
    *plan->right = (tensor_view){NULL, {w[1], taps, w[0], 1}, {1, w[1], w[1] * taps}};
    /* Few channels would leave most of a line empty, so a whole row of the window counts as one pixel. */
    window_axis *width = &job->width;
    if (job->flips || x[1] * w[3] > TILE_DEPTH || width->dilation != 1 || width->corner != 0 ||
        (width->results - 1) * width->stride + w[3] > x[3])
        return;
    plan->left->lengths[0] = plan->right->lengths[0] = plan->right->strides[1] = x[1] * w[3];
    plan->left->lengths[1] = x[3] - w[3] + 1;
    plan->right->lengths[1] = w[2];
    width->taps = 1;
}

static void view_operands(snug_offer *offer, const region *fused, product_plan *plan, product_job *job)
{
    const region_head *head = &fused->head;
    plan->convolves = needs_windows(fused, &offer->given[0].type, &offer->given[1].type);
    job->height.taps = job->width.taps = 1;
    if (plan->convolves) {
        job->height = window_of(fused, &offer->given[1].type, 0);
        job->width = window_of(fused, &offer->given[1].type, 1);
        job->flips = head->kind == CONV_GRAD_INPUT_HEAD;
        view_windows(offer, plan, job);
    }
    for (int32_t term = 0; term < head->term_count; term++) {
        if (!plan->convolves) {
            plan->left[term] = view_matrix(offer, 2 * term, fused->axis);
            const tensor_view right = view_matrix(offer, 2 * term + 1, 1);
            plan->right[term] =
                (tensor_view){NULL, {right.lengths[0], 1, right.lengths[1], 1}, {1, 0, right.strides[1]}};
        }
        const int32_t slices = (int32_t)ceil_div(snug_min(plan->left[term].lengths[0], TILE_DEPTH), SLICE);
        plan->terms[term] = (term_recipe){
            head->depth_major[term], plan->convolves ? TILE_DEPTH : power_of_two(slices * SLICE, TILE_DEPTH), slices};
        job->depth_tiles[term] = (int32_t)ceil_div(plan->left[term].lengths[0], TILE_DEPTH);
    }
}

/* ---- Tiles ---- */

/* The rows of a tile that a thread of the epilogue takes. */
static int64_t epilogue_rows(const tiling *tile)
{
    return ceil_div(tile->rows, (tile->threads - 2 * WARPGROUP_THREADS - WARP) / (tile->columns / ROW_PACK));
}

static int64_t epilogue_batches(const tiling *tile, const row_program *program)
{
    return ceil_div(epilogue_rows(tile), snug_max(rows_at_once(program, REGISTERS / tile->threads, 8), 1));
}

/* For sums, a block keeps to one tile of columns. */
static int64_t blocks_for(int64_t most, const row_program *program, int64_t row_tiles, int64_t column_tiles)
{
    return snug_min(row_tiles * column_tiles,
                    program->sum_count ? snug_max(most / column_tiles, 1) * column_tiles : most);
}

/* A model in clock cycles of a multiprocessor, with figures from an H100. */
static double cycles_for(const cuda_offer *node, const tiling *tile, const row_program *program, const row_job *size,
                         int64_t depth)
{
    const double PRODUCTS = 2048, CACHE_BYTES = 42, MEMORY_BYTES = 12, LATENCY = 700, STEP = 30;
    const double elements = (double)tile->rows * tile->columns;
    double bytes = 0, waits = 0;
    for (const row_input *input = program->inputs; input < program->inputs + program->input_count; input++)
        if (input->kind == ANGLE) {
            waits = (double)epilogue_batches(tile, program);
        } else if (input->kind == BY_ELEMENT) {
            bytes += elements * (double)snug_dtype_bytes(input->dtype);
            waits = (double)epilogue_batches(tile, program);
        }
    for (int32_t k = 0; k < program->store_count; k++)
        bytes += elements * (double)snug_dtype_bytes(program->stores[k].dtype);
    const double steps = 2 + program->step_count + 2 * program->sum_count;
    const double epilogue = fmax(bytes / MEMORY_BYTES, waits * LATENCY + (double)epilogue_rows(tile) * steps * STEP);
    const double sums = (double)depth * fmax(elements / PRODUCTS, 2 * (tile->rows + tile->columns) / CACHE_BYTES);
    const int64_t row_tiles = ceil_div(size->rows, tile->rows), column_tiles = ceil_div(size->columns, tile->columns);
    const int64_t most = node->gpu->processors;
    const int64_t waves =
        ceil_div(row_tiles * column_tiles, snug_min(blocks_for(most, program, row_tiles, column_tiles), most));
    return (double)(waves - 1) * fmax(sums, epilogue) + sums + fmax(bytes / MEMORY_BYTES, epilogue / 3);
}

static const tiling *choose_tiling(const cuda_offer *node, const row_program *program, const row_job *size,
                                   int64_t depth)
{
    const tiling *best = tilings;
    for (const tiling *tile = tilings; tile < tilings + sizeof tilings / sizeof *tilings; tile++)
        if (tile->columns % snug_max(2 * size->angle_columns, 1) == 0 &&
            cycles_for(node, tile, program, size, depth) < cycles_for(node, best, program, size, depth))
            best = tile;
    return best;
}

static product_recipe make_recipe(const product_plan *plan, const region *fused, const tiling *tile)
{
    const int32_t result_bytes = 2 * tile->rows * tile->columns,
                  stage_bytes = (tile->rows + tile->columns) * LINE_BYTES;
    const int32_t stages = (int32_t)snug_min((SHARED_BYTES - BARRIER_BYTES - result_bytes) / stage_bytes, MOST_STAGES);
    product_recipe recipe = {.block = {tile->threads, 1, stages * stage_bytes + result_bytes + BARRIER_BYTES},
                             .dtype = fused->type.dtype,
                             .tile_rows = tile->rows,
                             .tile_columns = tile->columns,
                             .stages = stages,
                             .at_once = (int32_t)ceil_div(epilogue_rows(tile), epilogue_batches(tile, &fused->program)),
                             .has_bias = plan->has_bias,
                             .convolves = plan->convolves,
                             .term_count = plan->term_count,
                             .program = fused->program};
    memcpy(recipe.terms, plan->terms, sizeof plan->terms);
    return recipe;
}

snug_status plan_product_region(const cuda_offer *node)
{
    /* Of the right operand: what stays in the cache while the left one passes. */
    enum { BAND_COLUMNS = 2048 };
    const region *fused = region_of(node->offer->node);
    const row_program *program = &fused->program;
    product_plan *plan = node->choice->prepared = node->offer->allocate(node->offer, sizeof *plan);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    product_job job = {0};
    plan->term_count = fused->head.term_count;
    plan->has_bias = fused->head.has_bias;
    plan_rows(node, fused, with_axis_innermost(fused->type.rank, fused->axis), &plan->rows);
    view_operands(node->offer, fused, plan, &job);
    int64_t depth = 0;
    for (int32_t term = 0; term < plan->term_count; term++)
        depth += plan->left[term].lengths[0] * job.height.taps * job.width.taps;

    const tiling *tile = choose_tiling(node, program, &plan->rows.job, depth);
    plan->tile_rows = tile->rows;
    plan->tile_columns = tile->columns;
    job.row_tiles = (int32_t)ceil_div(plan->rows.job.rows, tile->rows);
    job.column_tiles = (int32_t)ceil_div(plan->rows.job.columns, tile->columns);
    job.band = program->sum_count ? job.column_tiles
                                  : (int32_t)ceil_div(job.column_tiles, ceil_div(plan->rows.job.columns, BAND_COLUMNS));
    plan->blocks = (int32_t)blocks_for(node->gpu->processors, program, job.row_tiles, job.column_tiles);
    memcpy(plan->job, &job, sizeof job);

    char prefix[100];
    snprintf(prefix, sizeof prefix, "%s %dx%d", plan->convolves ? "implicit product" : "product", tile->rows,
             tile->columns);
    TRY(accept_rows(node, prefix, program, plan->blocks / job.column_tiles, run_product));
    node->choice->flops = 2 * (double)snug_type_elements(&fused->type) * (double)depth;
    node->choice->seconds = fmax(node->choice->seconds, node->choice->flops / (node->gpu->flops * HALF_SPEEDUP));
    const product_recipe recipe = make_recipe(plan, fused, tile);
    return compiled_request(node, PRODUCT_SOURCE, &recipe.block, sizeof recipe);
}
