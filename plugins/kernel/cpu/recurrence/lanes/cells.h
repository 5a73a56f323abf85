/* Defines the cells on vectors of units, under the name CELLS_FUNCTION. */
#include "kernel/shared/nonlinearities.h"
#include "recurrence/cells.h"
#include "vector/lanes/typed.h"

#define CELL_INLINE INLINE

/* Rows are prefetched this many samples ahead, or steps if a block has so few units in all. */
enum { AHEAD = 2, SMALL_BLOCK = 512 };

typedef floats number;

typedef struct activation {
    number value, slope;
} activation;

typedef struct cell_place {
    const recurrent_cell *cell;
    cell_kind kind;
    bool running;
    bool usual; /* the activation functions are the defaults, and nothing is clipped */
    snug_dtype dtype;
    char *rows[CELL_ROWS];     /* at the block's first unit */
    intptr_t ahead[CELL_ROWS]; /* from there to what to prefetch */
    int64_t width, gate_pitch, unit;
    int lanes;
} cell_place;

INLINE snug_dtype dtype_of_row(const cell_place *at, cell_row row)
{
    return row < ROW_SAVED ? at->dtype : SNUG_F32;
}

INLINE int64_t index_in_row(const cell_place *at, cell_row row, int gate)
{
    return gate * (row == ROW_PRODUCT ? at->gate_pitch : at->width) + at->unit;
}

/* A backward pass walks down through sequences that have long left the cache, which the processor does not foresee. */
INLINE void prefetch_row(const cell_place *at, cell_row row, int gate)
{
    const int64_t offset = index_in_row(at, row, gate) * (dtype_of_row(at, row) == SNUG_F32 ? 4 : 2) + at->ahead[row];
    if (row <= ROW_SAVED)
        __builtin_prefetch(
            (const void *)((uintptr_t)at->rows[row] + (uintptr_t)offset)); // NOLINT(performance-no-int-to-ptr)
}

INLINE bool has(const cell_place *at, cell_row row)
{
    return at->rows[row] != NULL;
}

INLINE number get(const cell_place *at, cell_row row, int gate)
{
    prefetch_row(at, row, gate);
    return load_as(dtype_of_row(at, row), at->rows[row], index_in_row(at, row, gate), at->lanes);
}

INLINE void put(const cell_place *at, cell_row row, int gate, number value)
{
    if (row != ROW_MADE)
        prefetch_row(at, row, gate);
    store_as(dtype_of_row(at, row), at->rows[row], index_in_row(at, row, gate), value, at->lanes);
}

INLINE activation usual_nonlinearity(bool is_sigmoid, number x)
{
    const number y = is_sigmoid ? sigmoid(x) : hyperbolic_tangent(x);
    return (activation){y, is_sigmoid ? y * (1 - y) : 1 - y * y};
}

static activation unclipped_nonlinearity(const nonlinearity *f, number x)
{
    if (f->kind == NONLINEARITY_SIGMOID || f->kind == NONLINEARITY_TANH)
        return usual_nonlinearity(f->kind == NONLINEARITY_SIGMOID, x);
    if (f->kind == NONLINEARITY_RELU)
        return (activation){keep(~(x < 0), x), truth(x > 0)};
    if (f->kind == NONLINEARITY_HARD_SIGMOID) {
        const number line = x * f->alpha + f->beta;
        return (activation){keep(~(line <= 0), blend(line >= 1, splat(1), line)),
                            keep((line > 0) & (line < 1), splat(f->alpha))};
    }
    activation result = {x, x};
    for (int lane = 0; lane < LANES; lane++) {
        const nonlinearity_point point = unclipped_nonlinearity_at(f->kind, f->alpha, f->beta, x[lane]);
        result.value[lane] = (float)point.value;
        result.slope[lane] = (float)point.slope;
    }
    return result;
}

static __attribute__((noinline)) activation any_nonlinearity(const nonlinearity *f, number x)
{
    const ints clipped = lanes_abs(x) > (f->clip > 0 ? f->clip : INFINITY);
    const activation result = unclipped_nonlinearity(f, blend(clipped, copy_sign(splat(f->clip), x), x));
    return (activation){result.value, keep(~clipped, result.slope)};
}

INLINE activation activated(const cell_place *at, int role, number x)
{
    return at->usual ? usual_nonlinearity(role == GATE_NONLINEARITY, x)
                     : any_nonlinearity(&at->cell->nonlinearities[role], x);
}

#include "kernel/shared/cells.h"

/* What a version of the loop knows when it is compiled. */
typedef struct loop_form {
    cell_kind cell;
    substep_kind substep;
    bool backward, usual;
    snug_dtype dtype;
} loop_form;

INLINE void work_on_block(const recurrence_job *job, const substep *now, const cell_block *block, loop_form form)
{
    const recurrent_cell cell = job->cell;
    cell_place at = {&cell,
                     form.cell,
                     .usual = form.usual,
                     .dtype = form.dtype,
                     .width = job->width,
                     .gate_pitch = block->gate_pitch};
    const int64_t way = cell.reverse != form.backward ? -1 : 1;
    const int64_t steps_ahead = block->samples * block->units <= SMALL_BLOCK ? AHEAD * way : 0;
    int64_t pitches[CELL_ROWS];
    UNROLLED (row, ROW_PRODUCT) {
        const cell_array *array = &job->arrays[row];
        const int64_t bytes = dtype_of_row(&at, (cell_row)row) == SNUG_F32 ? 4 : 2;
        const int64_t start = block->first_sample * array->sample_stride + block->first_unit +
                              (row == ROW_FED ? now->parity : now->step) * array->step_stride;
        at.rows[row] = array->data ? (char *)array->data + start * bytes : NULL;
        pitches[row] = array->sample_stride * bytes;
        at.ahead[row] = (steps_ahead * array->step_stride + (steps_ahead ? 0 : AHEAD) * array->sample_stride) * bytes;
    }
    at.rows[ROW_PRODUCT] = (char *)block->product;
    pitches[ROW_PRODUCT] = block->pitch * (int64_t)sizeof(float);

    const uint8_t *mask = job->mask.data;
    for (int64_t sample = block->first_sample, end = sample + block->samples;;) {
        at.running = !mask || mask[sample * job->mask.sample_stride + now->step * job->mask.step_stride];
        EACH_VECTOR(block->units, at.unit = i, at.lanes = n, work_on_cell(&at, form.substep, form.backward));
        if (++sample == end)
            return;
        UNROLLED (row, CELL_ROWS)
            at.rows[row] = at.rows[row] ? at.rows[row] + pitches[row] : NULL;
    }
}

#define USUAL_LOOP(name, cell, backward)                                                                  \
    static void name(const recurrence_job *job, const substep *now, const cell_block *block)              \
    {                                                                                                     \
        if (job->dtype == SNUG_F32)                                                                       \
            work_on_block(job, now, block, (loop_form){cell, SUBSTEP_FIRST, backward, true, SNUG_F32});   \
        else                                                                                              \
            work_on_block(job, now, block, (loop_form){cell, SUBSTEP_FIRST, backward, true, job->dtype}); \
    }

USUAL_LOOP(forward_lstms, CELL_LSTM, false)
USUAL_LOOP(backward_lstms, CELL_LSTM, true)
USUAL_LOOP(forward_grus, CELL_GRU, false)
USUAL_LOOP(backward_grus, CELL_GRU, true)

static bool has_usual_nonlinearities(const recurrent_cell *cell)
{
    const nonlinearity *nonlinearities = cell->nonlinearities;
    return nonlinearities[GATE_NONLINEARITY].kind == NONLINEARITY_SIGMOID &&
           nonlinearities[CANDIDATE_NONLINEARITY].kind == NONLINEARITY_TANH &&
           nonlinearities[CELL_NONLINEARITY].kind == NONLINEARITY_TANH && nonlinearities[GATE_NONLINEARITY].clip == 0;
}

void CELLS_FUNCTION(const recurrence_job *job, const substep *now, const cell_block *block)
{
    const cell_kind kind = job->cell.kind;
    if (now->kind != SUBSTEP_FIRST || !has_usual_nonlinearities(&job->cell) || (kind != CELL_LSTM && kind != CELL_GRU))
        work_on_block(job, now, block, (loop_form){kind, now->kind, job->backward, false, job->dtype});
    else if (kind == CELL_LSTM)
        (job->backward ? backward_lstms : forward_lstms)(job, now, block);
    else
        (job->backward ? backward_grus : forward_grus)(job, now, block);
}
