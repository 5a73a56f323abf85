/* Plans a sweep, which is a row program with no GEMM before it. */
#include "plans.h"

enum { THREADS = 256, WIDEST = THREADS * ROW_PACK };

typedef struct sweep_plan {
    rows_plan rows;
    sweep_job job;
} sweep_plan;

static snug_status run_sweep(snug_host *host, const snug_launch *launch)
{
    sweep_job job = ((const sweep_plan *)launch->prepared)->job;
    job.rows = bind_rows(launch);
    TRY(compiled_launch(host, launch, 0, (int64_t)job.tiles * job.rows.parts, &job));
    return finish_rows(host, launch);
}

/* The largest power of two, up to `most`, that divides a number. */
static int64_t even_part(int64_t number, int64_t most)
{
    return snug_min(number & -number, most);
}

static sweep_recipe make_recipe(const row_program *program, int64_t packs)
{
    sweep_recipe recipe = {.program = *program};
    for (int32_t k = 0; k < program->step_count; k++)
        recipe.has_means |= program->steps[k].operation == ROW_MEAN;
    recipe.across = recipe.has_means     ? (int32_t)round_up(packs, WARP)
                    : program->sum_count ? power_of_two(packs, WARP)
                                         : (int32_t)snug_max(power_of_two(packs, WARP), even_part(packs, THREADS));
    const int32_t threads = recipe.block.threads = (int32_t)snug_max(THREADS / recipe.across, 1) * recipe.across;
    /* Rows that take each step together hold their values in float32 meanwhile. */
    const int32_t most = recipe.has_means && program->input_count > 4 ? 2 : 4;
    for (recipe.block.resident = recipe.has_means || program->sum_count ? 512 / threads : 3;; recipe.block.resident--) {
        recipe.at_once = rows_at_once(program, REGISTERS / (threads * recipe.block.resident), most);
        if (recipe.at_once > 1 || recipe.block.resident == 1)
            break;
    }
    recipe.at_once = (int32_t)snug_max(recipe.at_once, 1);
    recipe.block.shared_bytes = program->sum_count
                                    ? threads * ROW_PACK * (int32_t)sizeof(double)
                                    : recipe.has_means * 2 * threads / WARP * recipe.at_once * (int32_t)sizeof(float);
    return recipe;
}

static snug_status accept_sweep(const cuda_offer *node, const row_program *program)
{
    enum { MOST_TURNS = 8, WAVES = 2 };
    sweep_plan *plan = node->choice->prepared;
    const row_job *rows = &plan->rows.job;
    const sweep_recipe recipe = make_recipe(program, rows->columns / ROW_PACK);
    const int64_t tiles = ceil_div(rows->columns / ROW_PACK, recipe.across);
    const int64_t batches = ceil_div(rows->rows, recipe.block.threads / recipe.across * recipe.at_once);
    const int64_t at_a_time = snug_max(node->gpu->processors * recipe.block.resident / tiles, 1);
    /* For sums there are few blocks, which take turns. Else each has a short stretch, to pay for its set-up. */
    bool sets_up = false;
    for (int32_t k = 0; k < program->input_count; k++)
        sets_up |= program->inputs[k].kind == BY_COLUMN;
    const int64_t turns = program->sum_count ? ceil_div(batches, at_a_time)
                                             : snug_min(ceil_div(batches, WAVES * at_a_time), sets_up ? MOST_TURNS : 1);
    const int64_t parts = ceil_div(batches, turns);
    plan->job = (sweep_job){.tiles = (int32_t)tiles,
                            .turns = (int32_t)turns,
                            .part_step = program->sum_count ? 1 : (int32_t)turns,
                            .turn_step = program->sum_count ? (int32_t)parts : 1};
    TRY(accept_rows(node, "sweep", program, parts, run_sweep));
    return compiled_request(node, SWEEP_SOURCE, &recipe.block, sizeof recipe);
}

static sweep_plan *new_sweep(const cuda_offer *node, const region *fused, axis_order order)
{
    sweep_plan *plan = node->choice->prepared = node->offer->allocate(node->offer, sizeof *plan);
    if (plan)
        plan_rows(node, fused, order, &plan->rows);
    return plan;
}

snug_status plan_sweep_region(const cuda_offer *node)
{
    const region *fused = region_of(node->offer->node);
    return new_sweep(node, fused, with_axis_innermost(fused->type.rank, fused->axis))
               ? accept_sweep(node, &fused->program)
               : SNUG_OUT_OF_MEMORY;
}

/* Axes of length 1 go outside, so that the innermost has the columns. */
static axis_order order_for_rows(const snug_offer *offer)
{
    const axis_order leading = leading_order(offer);
    const snug_type *type = &offer->outputs->type;
    axis_order order = row_major();
    for (int32_t placed = 0, long_ones = 0; long_ones < 2; long_ones++)
        for (int32_t place = 0; place < type->rank; place++)
            if ((type->shape[leading.axes[place]] > 1) == long_ones)
                order.axes[placed++] = leading.axes[place];
    return order;
}

/* If every input is a scalar or lies as the result will, the tensors may be cut into rows of any length. */
static bool is_flat(const snug_offer *offer, const row_program *program, axis_order order)
{
    for (int32_t k = 0; k < program->input_count; k++)
        if (program->inputs[k].kind != DROPOUT_KEY && distinct_elements(&offer->given[k]) > 1 &&
            !lies_densely(&offer->given[k], &offer->outputs->type, order))
            return false;
    return snug_type_elements(&offer->outputs->type) % ROW_PACK == 0;
}

static bool classify_inputs(const snug_offer *offer, bool flat, axis_order order, row_program *program)
{
    for (int32_t k = 0; k < program->input_count; k++) {
        const snug_tensor *given = &offer->given[k];
        int64_t row_stride = 0;
        if (program->inputs[k].kind == DROPOUT_KEY)
            continue;
        program->inputs[k] = (row_input){!flat ? given_kind(given, &offer->outputs->type, order, &row_stride)
                                         : distinct_elements(given) > 1 ? BY_ELEMENT
                                                                        : SCALAR,
                                         given->type.dtype};
        if (program->inputs[k].kind < 0 || !snug_dtype_is_float(given->type.dtype))
            return false;
    }
    return true;
}

snug_status plan_sweep(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_type *type = &offer->outputs->type;
    const int64_t elements = snug_type_elements(type);
    map_program steps;
    if (offer->node->inputs.count == 0 || type->rank == 0 || !compiles(node->host, elements) ||
        !snug_dtype_is_float(type->dtype) ||
        !map_program_of(offer->node, offer->given->type.dtype, type->dtype, &steps))
        return SNUG_OK;
    const axis_order order = order_for_rows(offer);
    region fused = {*type, .axis = order.axes[type->rank - 1]};
    row_program *program = &fused.program;
    int32_t sources[MAP_MAX_INPUTS];
    for (; program->input_count < offer->node->inputs.count && offer->given[program->input_count].type.dtype;
         program->input_count++)
        sources[program->input_count] = program->input_count;
    program->stores[program->store_count++] = (row_store){append_map(&fused, &steps, sources), BY_ELEMENT, type->dtype};
    bool regular = program->stores->value >= 0;
    for (const row_step *step = program->steps; regular && step < program->steps + program->step_count; step++)
        if (step->operation == MAP_DROPOUT) {
            program->inputs[step->operands[1]].kind = DROPOUT_KEY;
            const snug_tensor plain = *offer->outputs;
            regular = lies_densely(&plain, type, order) && type->shape[fused.axis] % ROW_PACK == 0;
        }
    const bool flat = is_flat(offer, program, order);
    const int64_t columns = flat ? even_part(elements, WIDEST) : type->shape[fused.axis];
    if (!regular || columns % ROW_PACK || snug_max(elements / columns, columns) > MOST_ROWS ||
        !classify_inputs(offer, flat, order, program))
        return SNUG_OK;

    sweep_plan *plan = new_sweep(node, &fused, order);
    if (!plan)
        return SNUG_OUT_OF_MEMORY;
    plan->rows.job.rows = (int32_t)(elements / columns);
    plan->rows.job.columns = (int32_t)columns;
    for (int32_t k = 0; flat && k < program->input_count; k++) {
        take_as_given(offer, k);
        plan->rows.job.row_strides[k] = program->inputs[k].kind == BY_ELEMENT ? columns : 0;
    }
    return accept_sweep(node, program);
}
