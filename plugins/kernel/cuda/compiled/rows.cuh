/* Runs a row program. A thread keeps to one pack of columns, so what varies by column alone, and its part of each
 * column's sum, stay in its registers. The program is constant, so every loop over it unrolls and every test folds. */
#ifndef CUDA_COMPILED_ROWS_CUH
#define CUDA_COMPILED_ROWS_CUH

#include "device/elements.cuh"
#include "device/formulas.cuh"
#include "recipes.h"

#include <snug/random.h>

static_assert(ROW_PACK == PACK, "the host plans for these packs");
/* The most rows that a thread loads before it uses any, and the most that take each step together. */
constexpr int MOST_AT_ONCE = 16, MOST_TOGETHER = 4;

struct column_state {
    int column;
    pack fixed[ROW_INPUTS];
    uint64_t seed, first_positions[ROW_STEPS];
    uint32_t step;
};

/* Moments are taken about a thread's first element, so that a large mean does not cancel the variance. */
struct column_sums {
    pack sums[ROW_SUMS], squares[ROW_SUMS], shifts[ROW_SUMS];
    int rows;
};

struct row_operands {
    raw_pack inputs[ROW_INPUTS];
};

DEVICE raw_pack fetch_aligned(const void *data, int64_t offset, snug_dtype dtype)
{
    raw_pack raw = {};
    const char *from = static_cast<const char *>(data) + offset * (dtype == SNUG_F32 ? 4 : 2);
    read_words(raw.words, from);
    if (dtype == SNUG_F32)
        read_words(raw.words + 4, from + RUN_BYTES);
    return raw;
}

DEVICE raw_pack narrowed(const pack &values, snug_dtype dtype)
{
    raw_pack raw = {};
    EACH_OF_PACK (i) {
        if (dtype == SNUG_F32)
            raw.words[i] = __float_as_uint(values.at[i]);
        else if (i % 2)
            raw.words[i / 2] = narrow(values.at[i - 1], values.at[i], dtype);
    }
    return raw;
}

DEVICE elements input_of(const row_program &program, const row_job &job, int input)
{
    return {const_cast<void *>(job.inputs[input]), program.inputs[input].dtype};
}

/* A thread past the last column reads the last pack, and writes nothing. */
DEVICE int readable_column(const row_job &job, const column_state &state)
{
    return min_of(state.column, job.columns - PACK);
}

DEVICE column_state start_column(const row_program &program, const row_job &job, int column)
{
    column_state state;
    state.column = column;
    UNROLLED (int k = 0; k < program.input_count; k++) {
        const row_input input = program.inputs[k];
        if (input.kind == BY_COLUMN)
            state.fixed[k] =
                unpack(fetch_aligned(job.inputs[k], readable_column(job, state), input.dtype), input.dtype);
        else if (input.kind == SCALAR)
            state.fixed[k] = filled_pack(load_float(input_of(program, job, k), 0));
    }
    UNROLLED (int k = 0; k < program.step_count; k++)
        if (program.steps[k].operation == MAP_DROPOUT) {
            const auto *key = static_cast<const snug_random_key *>(job.inputs[program.steps[k].operands[1]]);
            state.seed = (uint64_t)key->seed;
            state.step = (uint32_t)key->step;
            state.first_positions[k] = snug_random_position(key, job.dropouts[k].span, 0);
        }
    return state;
}

/* A row past the last reads the last. */
DEVICE void fetch_row(const row_program &program, const row_job &job, const column_state &state, int row,
                      row_operands &out_operands)
{
    UNROLLED (int k = 0; k < program.input_count; k++) {
        const int64_t offset = min_of(row, job.rows - 1) * job.row_strides[k];
        if (program.inputs[k].kind == BY_ELEMENT)
            out_operands.inputs[k] =
                fetch_aligned(job.inputs[k], offset + readable_column(job, state), program.inputs[k].dtype);
        else if (program.inputs[k].kind == ANGLE)
            out_operands.inputs[k] =
                fetch_aligned(job.inputs[k],
                              (int64_t)((unsigned)row % (unsigned)job.angle_rows) * job.angle_columns +
                                  (state.column & (job.angle_columns - 1)),
                              SNUG_F32);
        else if (program.inputs[k].kind == BY_ROW)
            out_operands.inputs[k].words[0] = __float_as_uint(load_float(input_of(program, job, k), offset));
    }
}

DEVICE pack drop(const row_job &job, const column_state &state, int step, int row, pack values)
{
    const row_dropout &rule = job.dropouts[step];
    const uint64_t block = (state.first_positions[step] + (int64_t)row * job.columns + state.column) / 4;
    uint32_t words[PACK];
    snug_random_block(state.seed, state.step, rule.stream, block, words);
    snug_random_block(state.seed, state.step, rule.stream, block + 1, words + 4);
    EACH_OF_PACK (i)
        values.at[i] = words[i] >= rule.threshold ? values.at[i] * rule.scale : 0;
    return values;
}

/* The upper words of the product's result hold the pack of the head's other half. */
DEVICE pack rotate(const row_job &job, const column_state &state, const raw_pack &result, snug_dtype dtype,
                   const pack (&values)[ROW_VALUES])
{
    const uint32_t *words = result.words + PACK / 2;
    pack other = unpack({{words[0], words[1], words[2], words[3]}}, dtype);
    const float sign = state.column & job.angle_columns ? 1 : -1;
    EACH_OF_PACK (i)
        other.at[i] = fmaf(values[0].at[i], values[1].at[i], sign * other.at[i] * values[2].at[i]);
    return other;
}

template <class Operation>
DEVICE pack apply_step(Operation operation, const row_step &step, const pack (&values)[ROW_VALUES])
{
    pack result;
    EACH_OF_PACK (i)
        result.at[i] = formula(operation, values[step.operands[0]].at[i], values[step.operands[1]].at[i],
                               values[step.operands[2]].at[i], values[step.operands[3]].at[i]);
    return result;
}

/* What reads a stored value later in the program sees it as it was stored. */
DEVICE void store_value(const row_program &program, const row_job &job, int value, int row, int column, pack &values)
{
    const bool inside = row < job.rows && column < job.columns;
    UNROLLED (int k = 0; k < program.store_count; k++) {
        const row_store store = program.stores[k];
        if (store.value == value && store.kind == BY_ROW && inside && column == 0)
            store_float({job.stores[k], store.dtype}, row, values.at[0]);
        if (store.value != value || store.kind == BY_ROW)
            continue;
        const raw_pack raw = narrowed(values, store.dtype);
        char *to = static_cast<char *>(job.stores[k]) +
                   ((int64_t)row * job.columns + column) * (store.dtype == SNUG_F32 ? 4 : 2);
        if (inside)
            write_words(to, raw.words);
        if (inside && store.dtype == SNUG_F32)
            write_words(to + RUN_BYTES, raw.words + 4);
        values = unpack(raw, store.dtype);
    }
}

DEVICE void add_row(const row_program &program, const pack (&values)[ROW_VALUES], bool may_be_first,
                    column_sums &totals)
{
    UNROLLED (int k = 0; k < program.sum_count; k++)
        EACH_OF_PACK (i) {
            float term = values[program.sums[k].value].at[i];
            if (program.sums[k].moments) {
                if (may_be_first && totals.rows == 0)
                    totals.shifts[k].at[i] = term;
                term -= totals.shifts[k].at[i];
                totals.squares[k].at[i] = fmaf(term, term, totals.squares[k].at[i]);
            }
            totals.sums[k].at[i] += term;
        }
    totals.rows++;
}

/* `count` rows, `apart` from each other, take each step together. `means` turns the thread's part of each row's sum
 * into the mean of that row. */
template <auto &RECIPE_, class Means>
DEVICE void run_rows(const row_job &job, const column_state &state, const row_operands *operands, int count,
                     int first_row, int apart, bool may_be_first, column_sums &totals, Means means)
{
    const row_program &program = RECIPE_.program;
    pack values[MOST_TOGETHER][ROW_VALUES];
    UNROLLED (int r = 0; r < count; r++)
        UNROLLED (int k = 0; k < program.input_count; k++) {
            const row_input input = program.inputs[k];
            const raw_pack &raw = operands[r].inputs[k];
            if (input.kind == BY_ELEMENT || input.kind == PRODUCT_RESULT || input.kind == ANGLE)
                values[r][k] = unpack(raw, input.dtype);
            else if (input.kind != DROPOUT_KEY)
                values[r][k] = input.kind == BY_ROW ? filled_pack(__uint_as_float(raw.words[0])) : state.fixed[k];
            if (input.kind == PRODUCT_RESULT)
                store_value(program, job, k, first_row + r * apart, state.column, values[r][k]);
        }
    for_each_index(AS_CONSTANT(RECIPE_.program.step_count), [&](auto k) {
        const auto operation = AS_CONSTANT(RECIPE_.program.steps[k].operation);
        const row_step &step = program.steps[k];
        float parts[MOST_TOGETHER];
        if (operation == ROW_MEAN) {
            UNROLLED (int r = 0; r < count; r++)
                parts[r] = state.column < job.columns ? pack_sum(values[r][step.operands[0]]) : 0;
            means(parts);
        }
        UNROLLED (int r = 0; r < count; r++) {
            const int row = first_row + r * apart;
            values[r][ROW_INPUTS + k] =
                operation == ROW_MEAN      ? filled_pack(parts[r])
                : operation == ROW_ROTATE  ? rotate(job, state, operands[r].inputs[0], program.inputs->dtype, values[r])
                : operation == MAP_DROPOUT ? drop(job, state, k, row, values[r][step.operands[0]])
                                           : apply_step(operation, step, values[r]);
            store_value(program, job, ROW_INPUTS + k, row, state.column, values[r][ROW_INPUTS + k]);
        }
    });
    UNROLLED (int r = 0; r < count; r++)
        if (first_row + r * apart < job.rows)
            add_row(program, values[r], may_be_first && r == 0, totals);
}

/* Adds up the sums of `down` rows of `across` threads in float64, and leaves them as partial sum `part`. The block's
 * first `threads` call it, each with its place among those or with -1, and `scratch` has a pack of doubles for each. */
template <class Barrier>
DEVICE void write_partial_sums(const row_program &program, const row_job &job, const column_sums &totals,
                               int first_column, int part, int place, int threads, int across, int down,
                               double *scratch, Barrier barrier)
{
    UNROLLED (int k = 0; k < 2 * program.sum_count; k++) {
        if (k % 2 && !program.sums[k / 2].moments)
            continue;
        barrier();
        EACH_OF_PACK (i) {
            const double sum = totals.sums[k / 2].at[i], shift = totals.shifts[k / 2].at[i],
                         shifts = totals.rows * shift;
            if (place >= 0)
                scratch[i * threads + place] =
                    k % 2 ? totals.squares[k / 2].at[i] + (2 * sum + shifts) * shift : sum + shifts;
        }
        barrier();
        ROLLED (int own = threadIdx.x; own < across * PACK; own += threads) {
            const int column = first_column + own % across * PACK + own / across;
            double sum = 0;
            for (int row = 0; row < down; row++)
                sum += scratch[own / across * threads + row * across + own % across];
            if (column < job.columns)
                job.partials[((int64_t)k * job.columns + column) * job.parts + part] = sum;
        }
    }
}

#endif
