/* Runs an element-wise program a block at a time, so that only its inputs and its result touch memory. */
#include "map.h"
#include "tiles.h"

/* The operands of the grid: the result, each element's row-major index, and then the inputs. */
enum { RESULT, INDEX, FIRST_INPUT };

#define CROSSING_ROWS 16 /* of a tile, if a large input is transposed */

typedef struct map_plan {
    grid space;
    int32_t step_count, input_count;
    int32_t result;      /* the value to store */
    uint32_t elementary; /* bit k: input k is read element by element, as all but a random key are */
    uint8_t scratch_slots[MAP_MAX_STEPS];
    map_step *steps;
    norm_sum_plan norms;
    grid_strides strides[];
} map_plan;

typedef struct map_job {
    const map_plan *plan;
    const vector_rows *rows;
    const snug_launch *launch;
} map_job;

static void drop_tile(const map_job *job, const map_step *step, const tile *at, float *out, const float *x)
{
    const snug_random_key *key = job->launch->inputs[step->operands[1]].data;
    const dropout_stream stream = dropout_stream_of(key, step->stream, step->rate);
    const snug_random_share share = snug_random_share_of(&job->launch->outputs->type, step->batch_axis, step->share);
    const int64_t span = share.span;

    patch indexes = tile_patch(&job->plan->space, at, &job->plan->strides[INDEX]);
    const int64_t stride = snug_max(indexes.column_stride, 1);
    if (indexes.row_stride == indexes.columns * stride) {
        indexes.columns *= indexes.rows;
        indexes.rows = 1;
    }
    for (int64_t row = 0; row < indexes.rows; row++)
        for (int64_t column = 0; column < indexes.columns;) {
            /* Positions jump where other samples, or other ranks' shares, lie between two elements. */
            const int64_t own = indexes.offset + row * indexes.row_stride + column * stride;
            const int64_t index = snug_random_whole_index(&share, own), place = row * indexes.columns + column;
            int64_t count = indexes.columns - column;
            if (span)
                count = snug_min(count, ceil_div(span - index % span, stride));
            if (share.period)
                count = snug_min(count, ceil_div(share.run - own % share.run, stride));
            job->rows->dropout(out + place, x + place, &stream, snug_random_position(key, span, index), stride, count);
            column += count;
        }
}

static void map_tiles(const void *argument, int64_t begin, int64_t end, int32_t thread)
{
    (void)thread;
    const map_job *job = argument;
    const map_plan *plan = job->plan;
    const snug_tensor *inputs = job->launch->inputs, *output = job->launch->outputs;
    _Alignas(64) float scratch_slots[MAP_MAX_VALUES][BLOCK];
    const float *values[MAP_MAX_VALUES] = {0};
    patch held[MAP_MAX_INPUTS];

    tile at = tile_at(&plan->space, begin);
    for (int64_t index = begin; index < end; index++, next_tile(&plan->space, &at)) {
        for (int32_t k = 0; k < plan->input_count; k++) {
            const patch part = tile_patch(&plan->space, &at, &plan->strides[FIRST_INPUT + k]);
            if (!(plan->elementary >> k & 1U) || (index > begin && patch_holds(held[k], part)))
                continue;
            values[k] = read_patch(job->rows, &inputs[k], part, scratch_slots[k]);
            held[k] = part;
        }
        const int64_t count = at.rows * at.columns;
        const patch result = tile_patch(&plan->space, &at, &plan->strides[RESULT]);
        for (int32_t k = 0; k < plan->step_count; k++) {
            const map_step *step = &plan->steps[k];
            const float *operands[MAP_MAX_OPERANDS];
            for (int32_t i = 0; i < MAP_MAX_OPERANDS; i++)
                operands[i] = values[step->operands[i]];
            float *out = scratch_slots[plan->scratch_slots[k]];
            if (MAP_MAX_INPUTS + k == plan->result && patch_is_run(result))
                out = row_target(output, result.offset, out);
            if (step->operation == MAP_DROPOUT)
                drop_tile(job, step, &at, out, operands[0]);
            else
                job->rows->map[step->operation](out, operands, count);
            values[MAP_MAX_INPUTS + k] = out;
        }
        write_patch(job->rows, output, result, values[plan->result]);
    }
}

static snug_status run_map(snug_host *host, const snug_launch *launch)
{
    const map_job job = {launch->prepared, rows_in(host), launch};
    for_ranges(host, job.plan->space.tiles, tile_elements(&job.plan->space), map_tiles, &job);
    return SNUG_OK;
}

/* Drops the casts that reading an input and storing the result make anyway. */
static void keep_needed_steps(map_plan *plan, const map_program *program, snug_dtype dtype)
{
    int32_t renamed[MAP_MAX_VALUES];
    for (int32_t k = 0; k < MAP_MAX_INPUTS; k++)
        renamed[k] = k;
    for (int32_t k = 0; k < program->step_count; k++) {
        map_step step = program->steps[k];
        for (int32_t i = 0; i < MAP_MAX_OPERANDS; i++)
            step.operands[i] = i < map_operand_count(step.operation) ? renamed[step.operands[i]] : step.operands[0];
        for (int32_t i = 0; i < (step.operation == MAP_DROPOUT ? 1 : MAP_MAX_OPERANDS); i++)
            plan->elementary |= 1U << step.operands[i];
        const bool stored_so = (step.operation == MAP_to_bfloat16 && dtype == SNUG_BF16) ||
                               (step.operation == MAP_to_float16 && dtype == SNUG_F16);
        const bool needed = step.operation != MAP_to_float32 && !(stored_so && k + 1 == program->step_count);
        plan->result = renamed[MAP_MAX_INPUTS + k] = needed ? MAP_MAX_INPUTS + plan->step_count : step.operands[0];
        if (needed)
            plan->steps[plan->step_count++] = step;
    }
}

/* A step writes over an earlier one's result that it is the last to read, to use less of the cache. */
static void reuse_scratch(map_plan *plan)
{
    int32_t last_reader[MAP_MAX_VALUES] = {0};
    for (int32_t k = 0; k < plan->step_count; k++)
        for (int32_t i = 0; i < MAP_MAX_OPERANDS; i++)
            last_reader[plan->steps[k].operands[i]] = k;
    last_reader[plan->result] = plan->step_count;
    for (int32_t k = 0; k < plan->step_count; k++) {
        plan->scratch_slots[k] = (uint8_t)(MAP_MAX_INPUTS + k);
        for (int32_t i = 0; i < MAP_MAX_OPERANDS; i++) {
            const int32_t operand = plan->steps[k].operands[i];
            if (operand >= MAP_MAX_INPUTS && last_reader[operand] == k)
                plan->scratch_slots[k] = plan->scratch_slots[operand - MAP_MAX_INPUTS];
        }
    }
}

static void plan_grid(map_plan *plan, snug_offer *offer)
{
    snug_tensor *output = offer->outputs;
    const int32_t rank = output->type.rank;
    const axis_order order = leading_order(offer);
    for (int32_t k = 0; k < plan->step_count; k++)
        if (plan->steps[k].operation == MAP_DROPOUT)
            plan->strides[INDEX] = broadcast_strides(output, rank);
    lay_out(output, order);
    plan->strides[RESULT] = broadcast_strides(output, rank);
    for (int32_t k = 0; k < plan->input_count; k++) {
        if (!(plan->elementary >> k & 1U))
            continue;
        take_as_given(offer, k);
        plan->strides[FIRST_INPUT + k] = broadcast_strides(&offer->given[k], rank);
        offer->in_place[0] |= 1U << k;
    }
    plan->space = merge_axes(&output->type, order, plan->strides, FIRST_INPUT + plan->input_count);
    for (int32_t k = 0; k < plan->input_count; k++)
        if (distinct_elements(&offer->given[k]) * CROSSING_ROWS >= snug_type_elements(&output->type) &&
            cut_across(&plan->space, plan->strides, FIRST_INPUT + plan->input_count, FIRST_INPUT + k, CROSSING_ROWS,
                       BLOCK))
            return;
    cut_runs(&plan->space, BLOCK);
}

/* In operations an element. */
static double step_cost(int32_t operation)
{
    static const uint16_t costs[MAP_OPERATION_COUNT] = {
        [MAP_normalize] = 3,  [MAP_div] = 6,        [MAP_reciprocal] = 6, [MAP_sqrt] = 8,     [MAP_rsqrt] = 14,
        [MAP_exp] = 14,       [MAP_sigmoid] = 18,   [MAP_silu] = 18,      [MAP_log] = 24,     [MAP_silu_grad] = 24,
        [MAP_gelu_tanh] = 24, [MAP_tanh] = 28,      [MAP_softplus] = 28,  [MAP_DROPOUT] = 28, [MAP_gelu_tanh_grad] = 32,
        [MAP_gelu] = 36,      [MAP_gelu_grad] = 38, [MAP_erf] = 40,       [MAP_pow] = 40,     [MAP_sin] = 20,
        [MAP_cos] = 20,       [MAP_tan] = 400,      [MAP_asin] = 400,     [MAP_acos] = 400,   [MAP_atan] = 400,
        [MAP_mod] = 400,      [MAP_fmod] = 400};
    return costs[operation] ? costs[operation] : 1;
}

snug_status plan_map(const vector_offer *node)
{
    snug_offer *offer = node->offer;
    const snug_type *type = &offer->outputs->type;
    int32_t input_count = offer->node->inputs.count;
    map_program program;
    if (input_count == 0 || !map_program_of(offer->node, offer->given->type.dtype, type->dtype, &program))
        return SNUG_OK;
    while (!offer->given[input_count - 1].type.dtype)
        input_count--;

    map_plan *plan = new_plan(node, (int64_t)(sizeof *plan + (FIRST_INPUT + input_count) * sizeof(grid_strides)));
    map_step *steps = offer->allocate(offer, program.step_count * (int64_t)sizeof *steps);
    const char *name = map_program_name(offer, "vector", &program);
    if (!plan || !steps || !name)
        return SNUG_OUT_OF_MEMORY;
    plan->steps = steps;
    plan->input_count = input_count;
    keep_needed_steps(plan, &program, type->dtype);
    reuse_scratch(plan);
    plan_grid(plan, offer);

    double cost = 0;
    for (int32_t k = 0; k < plan->step_count; k++)
        cost += step_cost(steps[k].operation);
    const bool norms =
        match_norm_sum(offer, steps, plan->result, &plan->space, &plan->strides[FIRST_INPUT], &plan->norms);
    if (norms)
        node->choice->prepared = &plan->norms;
    return accept_node(node, name, norms ? run_norm_sum : run_map, cost * (double)snug_type_elements(type),
                       bytes_touched(offer));
}
