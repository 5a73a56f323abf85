/* Runs any element-wise program in one pass, with nothing compiled at run time.
 *
 * Each thread interprets the program on a pack of elements at a time. It first starts copies of all that it will read
 * into its own part of shared memory, so that many loads are under way at no cost in registers. A step's result stays
 * in registers for the next step, and goes to shared memory only if a later one reads it. */
#include "device/dropout.cuh"
#include "device/elements.cuh"
#include "device/formulas.cuh"
#include "device/indexes.cuh"

/* Shared memory is cut into planes, which hold 16 bytes for each thread: a 16-bit pack, or half a float32 one. */
constexpr int MAP_THREADS = 128, WIDE_PLANES = 2, MAX_ROUNDS = 4;
/* So many planes of inputs keep the memory busy and still leave room for eight blocks on a multiprocessor. */
constexpr int BUSY_PLANES = 8;
/* The strides are those of the result, of each element's row-major index, and then of the inputs. */
enum { RESULT, INDEX, FIRST_INPUT };

enum value_home : uint8_t { NOWHERE, LAST_RESULT, INPUT_PLANES, SPARE_PLANES };

struct value_place {
    value_home home;
    uint8_t plane, dtype;
};

struct instruction {
    int operation;
    value_place operands[MAP_MAX_OPERANDS], result;
    int key; /* the input that a dropout's key is */
    dropout_rule dropout;
};

struct map_job {
    row_space space;
    int64_t count;  /* of the elements */
    uint32_t dense; /* bit k: pack p of operand k starts at element p * PACK, which spares the divisions */
    int input_count, step_count;
    int rounds;       /* how many packs each thread takes */
    int round_planes; /* of all the inputs for one pack */
    elements output, inputs[MAP_MAX_INPUTS];
    value_place input_places[MAP_MAX_INPUTS];
    grid_strides strides[FIRST_INPUT + MAP_MAX_INPUTS];
    instruction steps[MAP_MAX_STEPS];
};

struct map_plan {
    map_job job;
    launch_shape shape;
};

/* One pack of the result. Past the end of the tensor it has no elements. */
struct pack_site {
    int64_t number;
    int count, round;
};

DEVICE pack_site site_of(const map_job &job, int round)
{
    const int64_t number = (int64_t)blockIdx.x * (job.rounds * blockDim.x) + (round * blockDim.x + threadIdx.x);
    if (number >= job.space.count)
        return {number, 0, round};
    int64_t row = number;
    const int64_t left =
        job.dense ? job.count - number * PACK : job.space.columns - take_remainder(row, job.space.pieces) * PACK;
    return {number, pack_count(left), round};
}

DEVICE int64_t column_stride(const map_job &job, int operand)
{
    return job.strides[operand].along[job.space.rows.rank];
}

DEVICE int64_t offset_at(const map_job &job, int operand, const pack_site &site)
{
    if (job.dense >> operand & 1)
        return site.number * PACK;
    int64_t row = site.number;
    const int64_t column = take_remainder(row, job.space.pieces) * PACK;
    return offset_of(job.space.rows, job.strides[operand], row) + column * column_stride(job, operand);
}

DEVICE uint4 *planes_of(const map_job &job, value_place place, int round)
{
    const int first = (place.home == INPUT_PLANES ? round : job.rounds) * job.round_planes;
    return shared_memory<uint4>() + (first + place.plane) * blockDim.x + threadIdx.x;
}

DEVICE void stage_input(const map_job &job, int input, const pack_site &site)
{
    const elements x = job.inputs[input];
    const value_place place = job.input_places[input];
    const int64_t offset = offset_at(job, FIRST_INPUT + input, site), stride = column_stride(job, FIRST_INPUT + input);
    const bool wide = place.dtype == SNUG_F32;
    uint4 *planes = planes_of(job, place, site.round);
    if (stride == 1 && site.count == PACK && is_float(x.dtype)) {
        const char *from = static_cast<const char *>(x.data) + offset * (wide ? 4 : 2);
        if (is_aligned(from)) {
            cp_async(planes, from);
            if (wide)
                cp_async(planes + blockDim.x, from + RUN_BYTES);
            return;
        }
    }
    /* Elements past the pack's end repeat its last. Bits move as they are, as in a copy, even those of a NaN. */
    uint32_t words[PACK] = {};
    const auto at = [&](int i) { return offset + min_of(i, site.count - 1) * stride; };
    if (!wide) {
        EACH_OF_PACK (i)
            words[i / 2] |= uint32_t{static_cast<const uint16_t *>(x.data)[at(i)]} << i % 2 * 16;
    } else if (x.dtype == SNUG_F32) {
        EACH_OF_PACK (i)
            words[i] = static_cast<const uint32_t *>(x.data)[at(i)];
    } else {
        EACH_OF_PACK (i)
            words[i] = __float_as_uint((float)load_integer(x, at(i)));
    }
    write_words(planes, words);
    if (wide)
        write_words(planes + blockDim.x, words + 4);
}

DEVICE pack read_value(const map_job &job, value_place place, int round, const pack &last)
{
    if (place.home == LAST_RESULT)
        return last;
    const uint4 *planes = planes_of(job, place, round);
    raw_pack raw = {};
    read_words(raw.words, planes);
    if (place.dtype == SNUG_F32)
        read_words(raw.words + 4, planes + blockDim.x);
    return unpack(raw, place.dtype);
}

DEVICE void keep_value(const map_job &job, value_place place, const pack &values)
{
    uint32_t words[PACK];
    EACH_OF_PACK (i)
        words[i] = __float_as_uint(values.at[i]);
    write_words(planes_of(job, place, 0), words);
    write_words(planes_of(job, place, 0) + blockDim.x, words + 4);
}

DEVICE uint32_t kept_of_pack(const map_job &job, const instruction &step, const pack_site &site)
{
    const auto *key = static_cast<const snug_random_key *>(job.inputs[step.key].data);
    const int64_t index = offset_at(job, INDEX, site), stride = column_stride(job, INDEX);
    /* Positions only ever jump ahead, so they are consecutive if the last is where it would then be. */
    const uint64_t last = dropout_position(step.dropout, key, index + (site.count - 1) * stride);
    uint32_t bits = 0;
    ROLLED (int done = 0, run; done < site.count; done += run) {
        const uint64_t position = dropout_position(step.dropout, key, index + done * stride);
        run = last - position == (uint64_t)(site.count - 1 - done) ? site.count - done : 1;
        bits |= (kept_bits<PACK>(step.dropout, key, position, run) & ((1U << run) - 1)) << done;
    }
    return bits;
}

/* Registers cannot be indexed, so the packs rotate past one copy of the code. */
DEVICE void apply_rare(int operation, pack &first, pack second)
{
    ROLLED (int turn = 0; turn < PACK; turn++) {
        const float result = rare_function(operation, first.at[0], second.at[0]);
        UNROLLED (int i = 1; i < PACK; i++) {
            first.at[i - 1] = first.at[i];
            second.at[i - 1] = second.at[i];
        }
        first.at[PACK - 1] = result;
    }
}

#define FORMULA(name, formula)                                     \
    case MAP_##name:                                               \
        EACH_OF_PACK (i) {                                         \
            [[maybe_unused]] const float a = x.at[i], b = y.at[i]; \
            x.at[i] = formula;                                     \
        }                                                          \
        break;

DEVICE pack run_step(const map_job &job, const instruction &step, const pack_site &site, const pack &last)
{
    pack x = read_value(job, step.operands[0], site.round, last);
    const pack y = read_value(job, step.operands[1], site.round, last);
    switch (step.operation) {
        COMMON_FORMULAS(FORMULA)
    case MAP_where: {
        const pack no = read_value(job, step.operands[2], site.round, last);
        EACH_OF_PACK (i)
            x.at[i] = x.at[i] != 0 ? y.at[i] : no.at[i];
        break;
    }
    case MAP_normalize: {
        const pack gain = read_value(job, step.operands[2], site.round, last);
        const pack bias = read_value(job, step.operands[3], site.round, last);
        EACH_OF_PACK (i)
            x.at[i] = normalized(x.at[i], y.at[i], gain.at[i], bias.at[i]);
        break;
    }
    case MAP_DROPOUT: {
        const uint32_t kept = kept_of_pack(job, step, site);
        EACH_OF_PACK (i)
            x.at[i] = kept >> i & 1 ? x.at[i] * step.dropout.scale : 0;
        break;
    }
    default: apply_rare(step.operation, x, y);
    }
    return x;
}

DEVICE void store_result(const map_job &job, const pack_site &site, const pack &values)
{
    const int64_t offset = offset_at(job, RESULT, site);
    if (job.output.dtype != SNUG_BOOL) {
        store_pack(job.output, offset, site.count, values);
        return;
    }
    EACH_OF_PACK (i)
        if (i < site.count)
            static_cast<uint8_t *>(job.output.data)[offset + i] = values.at[i] != 0;
}

KERNEL(MAP_THREADS) map_kernel(JOB map_job job)
{
    ROLLED (int round = 0; round < job.rounds; round++) {
        const pack_site site = site_of(job, round);
        ROLLED (int input = 0; site.count > 0 && input < job.input_count; input++)
            if (job.input_places[input].home != NOWHERE)
                stage_input(job, input, site);
    }
    cp_async_wait_all();
    ROLLED (int round = 0; round < job.rounds; round++) {
        const pack_site site = site_of(job, round);
        if (site.count == 0)
            break;
        pack last = {};
        ROLLED (int k = 0; k < job.step_count; k++) {
            last = run_step(job, job.steps[k], site, last);
            if (job.steps[k].result.home != NOWHERE)
                keep_value(job, job.steps[k].result, last);
        }
        store_result(job, site, last);
    }
}

static snug_status run_map(snug_host *host, const snug_launch *launch)
{
    map_plan plan = plan_of<map_plan>(launch);
    plan.job.output = elements_of(launch->outputs[0]);
    for (int k = 0; k < plan.job.input_count; k++)
        plan.job.inputs[k] = elements_of(launch->inputs[k]);
    return launch_kernel(host, launch, map_kernel, plan.shape, plan.job);
}

/* A dropout's key is not read element by element. */
static int elementary_operands(const map_step &step)
{
    return step.operation == MAP_DROPOUT ? 1 : map_operand_count(step.operation);
}

static void place_inputs(map_job &job, const map_program &program, const snug_offer *offer)
{
    for (const map_step *step = program.steps; step < program.steps + program.step_count; step++)
        for (int i = 0; i < elementary_operands(*step); i++) {
            const int input = step->operands[i];
            if (input >= MAP_MAX_INPUTS || job.input_places[input].home != NOWHERE)
                continue;
            const snug_dtype given = offer->given[input].type.dtype;
            const bool half = given == SNUG_BF16 || given == SNUG_F16;
            job.input_places[input] = {INPUT_PLANES, (uint8_t)job.round_planes, (uint8_t)(half ? given : SNUG_F32)};
            job.round_planes += half ? 1 : WIDE_PLANES;
        }
}

/* Returns how many spare planes the results need. */
static int compile_steps(map_job &job, const map_program &program, const snug_type &type)
{
    int last_readers[MAP_MAX_VALUES] = {}, held_until[MAP_MAX_STEPS] = {}, spares = 0;
    for (int k = 0; k < program.step_count; k++)
        for (int i = 0; i < elementary_operands(program.steps[k]); i++)
            last_readers[program.steps[k].operands[i]] = k;
    for (int k = 0; k < program.step_count; k++) {
        const map_step &step = program.steps[k];
        instruction &made = job.steps[job.step_count++];
        made.operation = step.operation;
        for (int i = 0; i < MAP_MAX_OPERANDS; i++) {
            const int value = step.operands[i];
            made.operands[i] = i >= elementary_operands(step) || (k > 0 && value == MAP_MAX_INPUTS + k - 1)
                                   ? value_place{LAST_RESULT, 0, 0}
                               : value < MAP_MAX_INPUTS ? job.input_places[value]
                                                        : job.steps[value - MAP_MAX_INPUTS].result;
        }
        if (step.operation == MAP_DROPOUT) {
            made.key = step.operands[1];
            made.dropout =
                make_dropout_rule(step.rate, step.stream, snug_random_share_of(&type, step.batch_axis, step.share));
        }
        if (last_readers[MAP_MAX_INPUTS + k] <= k + 1)
            continue;
        int spare = 0;
        while (held_until[spare] > k)
            spare++;
        held_until[spare] = last_readers[MAP_MAX_INPUTS + k];
        made.result = {SPARE_PLANES, (uint8_t)(spare * WIDE_PLANES), SNUG_F32};
        spares = max_of(spares, spare + 1);
    }
    return spares * WIDE_PLANES;
}

static void plan_space(map_job &job, snug_offer *offer)
{
    snug_tensor *output = offer->outputs;
    const int rank = output->type.rank;
    const axis_order order = leading_order(offer);
    for (int k = 0; k < job.step_count; k++)
        if (job.steps[k].operation == MAP_DROPOUT)
            job.strides[INDEX] = broadcast_strides(output, rank);
    lay_out(output, order);
    job.strides[RESULT] = broadcast_strides(output, rank);
    for (int k = 0; k < job.input_count; k++)
        if (job.input_places[k].home != NOWHERE) {
            take_as_given(offer, k);
            job.strides[FIRST_INPUT + k] = broadcast_strides(&offer->given[k], rank);
            offer->in_place[0] |= 1U << k;
        }
    job.space = cut_rows(merged_space(output->type, order, job.strides, FIRST_INPUT + job.input_count), PACK);
    job.count = snug_type_elements(&output->type);
    const bool has_no_gaps = job.space.rows.count == 1 || job.space.columns % PACK == 0;
    for (int k = 0; has_no_gaps && k < FIRST_INPUT + job.input_count; k++)
        job.dense |= (uint32_t)(memcmp(&job.strides[k], &job.strides[RESULT], sizeof(grid_strides)) == 0) << k;
}

static launch_shape shape_of(map_job &job, int spare_planes)
{
    const int64_t affordable = job.space.count / (2 * ENOUGH_BLOCKS * MAP_THREADS);
    job.rounds =
        (int)max_of<int64_t>(min_of<int64_t>(min_of(BUSY_PLANES / job.round_planes, MAX_ROUNDS), affordable), 1);
    const int thread_bytes = (job.rounds * job.round_planes + spare_planes) * RUN_BYTES;
    int threads = MAP_THREADS;
    while (threads * thread_bytes > PLAIN_SHARED_BYTES)
        threads /= 2;
    return {ceil_div(job.space.count, (int64_t)job.rounds * threads), threads, threads * thread_bytes};
}

snug_status plan_map(const cuda_offer *node)
{
    snug_offer *offer = node->offer;
    int input_count = offer->node->inputs.count;
    map_program program;
    if (input_count == 0 ||
        !map_program_of(offer->node, offer->given->type.dtype, offer->outputs->type.dtype, &program))
        return SNUG_OK;
    while (!offer->given[input_count - 1].type.dtype)
        input_count--;
    map_plan *plan = new_plan<map_plan>(node);
    const char *name = map_program_name(offer, "map", &program);
    if (!plan || !name)
        return SNUG_OUT_OF_MEMORY;
    plan->job.input_count = input_count;
    place_inputs(plan->job, program, offer);
    const int spare_planes = compile_steps(plan->job, program, offer->outputs->type);
    plan_space(plan->job, offer);
    plan->shape = shape_of(plan->job, spare_planes);
    return accept_node(node, name, run_map, 1);
}
