/* One sample at a time, through all of its steps. */
#include "elements.h"
#include "kernel/shared/nonlinearities.h"
#include "reference.h"

/* Of `width` numbers each: two states, what a GRU keeps, and two for each gate. */
enum { MOST_GATES = 4, SCRATCH_ROWS = 3 + 2 * MOST_GATES };

/* In the backward pass all the numbers but `sums` are gradients. */
typedef struct sequence {
    const recurrent_cell *form;
    const snug_launch *launch;
    int64_t width, sample, step;
    double *hidden, *cell, *saved, *sums, *gates;
} sequence;

/* In a tensor [N, T, ...] at this step, [N, ...] for this sample, or [...]. */
static int64_t offset_in(const sequence *at, const snug_tensor *tensor, int64_t index)
{
    const int32_t rank = tensor->type.rank;
    return (rank > 1 ? at->sample * tensor->strides[0] : 0) + (rank > 2 ? at->step * tensor->strides[1] : 0) +
           index * tensor->strides[rank - 1];
}

/* 0 if the input is left out. */
static double given(const sequence *at, int32_t input, int64_t index)
{
    const snug_tensor *tensor = optional_input(at->launch, input);
    return tensor ? get_real(tensor, offset_in(at, tensor, index)) : 0;
}

static void write_row(const sequence *at, int32_t output, const double *row)
{
    const snug_tensor *tensor = &at->launch->outputs[output];
    for (int64_t i = 0; i < tensor->type.shape[tensor->type.rank - 1]; i++)
        set_real(tensor, offset_in(at, tensor, i), row[i]);
}

static bool is_running(const sequence *at)
{
    return !optional_input(at->launch, RECUR_MASK) || given(at, RECUR_MASK, at->step) != 0;
}

static double weight_at(const sequence *at, int64_t row, int64_t column)
{
    const snug_tensor *weight = &at->launch->inputs[RECUR_WEIGHT];
    return get_real(weight, row * weight->strides[0] + column * weight->strides[1]);
}

static double times_row(const sequence *at, const double *vector, int64_t row)
{
    double sum = 0;
    for (int64_t i = 0; i < at->width; i++)
        sum += vector[i] * weight_at(at, row, i);
    return sum;
}

/* Adds `factor` times a row of the weight to `sums`. */
static void add_row(const sequence *at, double *sums, double factor, int64_t row)
{
    for (int64_t i = 0; i < at->width; i++)
        sums[i] += factor * weight_at(at, row, i);
}

static nonlinearity_point nonlinearity_at(const sequence *at, int32_t role, double x)
{
    const nonlinearity *f = &at->form->nonlinearities[role];
    const bool clipped = f->clip > 0 && fabs(x) > f->clip;
    const nonlinearity_point point =
        unclipped_nonlinearity_at(f->kind, f->alpha, f->beta, clipped ? copysign(f->clip, x) : x);
    return point_of(point.value, clipped ? 0 : point.slope);
}

static nonlinearity_point gate_at(const sequence *at, int32_t role, int32_t gate, int64_t unit)
{
    return nonlinearity_at(at, role, at->sums[gate * at->width + unit]);
}

static double times_peephole(const sequence *at, int32_t which, int64_t unit, double factor)
{
    return optional_input(at->launch, RECUR_PEEPHOLES) ? given(at, RECUR_PEEPHOLES, which * at->width + unit) * factor
                                                       : 0;
}

static double forget_gate(const sequence *at, int64_t unit)
{
    return at->form->kind == CELL_LSTM_COUPLED ? 1 - gate_at(at, GATE_NONLINEARITY, 0, unit).value
                                               : gate_at(at, GATE_NONLINEARITY, at->form->forget, unit).value;
}

static double next_cell(const sequence *at, int64_t unit, double old)
{
    return forget_gate(at, unit) * old + gate_at(at, GATE_NONLINEARITY, 0, unit).value *
                                             gate_at(at, CANDIDATE_NONLINEARITY, at->form->candidate, unit).value;
}

/* ---- Forward. Each returns the unit's next hidden state. ---- */

static double forward_lstm(const sequence *at, int64_t unit, bool running)
{
    const double old = at->saved[unit] = at->cell[unit];
    at->sums[unit] += times_peephole(at, PEEP_INPUT, unit, old);
    at->sums[at->form->forget * at->width + unit] += times_peephole(at, PEEP_FORGET, unit, old);
    const double cell = next_cell(at, unit, old);
    at->sums[at->form->output * at->width + unit] += times_peephole(at, PEEP_OUTPUT, unit, cell);
    at->cell[unit] = running ? cell : old;
    return gate_at(at, GATE_NONLINEARITY, at->form->output, unit).value *
           nonlinearity_at(at, CELL_NONLINEARITY, cell).value;
}

static double forward_gru(const sequence *at, int64_t unit)
{
    const int64_t row = GRU_CANDIDATE * at->width + unit;
    const double recalled = at->form->kind == CELL_GRU
                                ? gate_at(at, GATE_NONLINEARITY, GRU_RESET, unit).value * at->saved[unit]
                                : times_row(at, at->saved, row);
    at->sums[row] = given(at, RECUR_X, row) + recalled;
    const double update = gate_at(at, GATE_NONLINEARITY, GRU_UPDATE, unit).value;
    return (1 - update) * gate_at(at, CANDIDATE_NONLINEARITY, GRU_CANDIDATE, unit).value + update * at->hidden[unit];
}

static void step_forward(const sequence *at)
{
    const cell_kind kind = at->form->kind;
    const bool running = is_running(at);
    for (int64_t row = 0; row < at->form->gates * at->width; row++)
        at->sums[row] = given(at, RECUR_X, row) + times_row(at, at->hidden, row);
    for (int64_t unit = 0; unit < at->width; unit++)
        if (kind == CELL_GRU)
            at->saved[unit] = times_row(at, at->hidden, GRU_CANDIDATE * at->width + unit) + given(at, RECUR_BIAS, unit);
        else if (kind == CELL_GRU_RESET_FIRST)
            at->saved[unit] = gate_at(at, GATE_NONLINEARITY, GRU_RESET, unit).value * at->hidden[unit];
    for (int64_t unit = 0; unit < at->width; unit++) {
        const double next = kind == CELL_RNN ? gate_at(at, CANDIDATE_NONLINEARITY, 0, unit).value
                            : is_lstm(kind)  ? forward_lstm(at, unit, running)
                                             : forward_gru(at, unit);
        at->hidden[unit] = running ? next : at->hidden[unit];
    }
    write_row(at, RECUR_OUT_Y, at->hidden);
    write_row(at, RECUR_OUT_SUMS, at->sums);
    write_row(at, RECUR_OUT_SAVED, at->saved);
}

/* ---- Backward. Each returns the part of the unit's hidden gradient that passes no weight. ---- */

static double backward_lstm(const sequence *at, int64_t unit)
{
    const recurrent_cell *form = at->form;
    const bool coupled = form->kind == CELL_LSTM_COUPLED;
    const double old = given(at, RECUR_SAVED, unit);
    const nonlinearity_point input = gate_at(at, GATE_NONLINEARITY, 0, unit),
                             output = gate_at(at, GATE_NONLINEARITY, form->output, unit);
    const nonlinearity_point candidate = gate_at(at, CANDIDATE_NONLINEARITY, form->candidate, unit);
    const nonlinearity_point shown = nonlinearity_at(at, CELL_NONLINEARITY, next_cell(at, unit, old));
    const double doutput = at->hidden[unit] * shown.value * output.slope;
    const double dcell =
        at->cell[unit] + at->hidden[unit] * output.value * shown.slope + times_peephole(at, PEEP_OUTPUT, unit, doutput);
    const double dinput = dcell * (candidate.value - (coupled ? old : 0)) * input.slope;
    const double dforget = coupled ? 0 : dcell * old * gate_at(at, GATE_NONLINEARITY, form->forget, unit).slope;
    at->gates[unit] = dinput;
    at->gates[form->forget * at->width + unit] = dforget;
    at->gates[form->candidate * at->width + unit] = dcell * input.value * candidate.slope;
    at->gates[form->output * at->width + unit] = doutput;
    at->cell[unit] = dcell * forget_gate(at, unit) + times_peephole(at, PEEP_INPUT, unit, dinput) +
                     times_peephole(at, PEEP_FORGET, unit, dforget);
    return 0;
}

static double backward_gru(const sequence *at, int64_t unit)
{
    const nonlinearity_point update = gate_at(at, GATE_NONLINEARITY, GRU_UPDATE, unit);
    const nonlinearity_point candidate = gate_at(at, CANDIDATE_NONLINEARITY, GRU_CANDIDATE, unit);
    at->gates[GRU_UPDATE * at->width + unit] =
        at->hidden[unit] * (given(at, RECUR_BEFORE, unit) - candidate.value) * update.slope;
    at->gates[GRU_CANDIDATE * at->width + unit] = at->hidden[unit] * (1 - update.value) * candidate.slope;
    return at->hidden[unit] * update.value;
}

/* From the gradient of a GRU's candidates to those of its reset gates and its hidden state. */
static void backward_through_reset(const sequence *at)
{
    const int64_t first = GRU_CANDIDATE * at->width;
    const bool reset_first = at->form->kind == CELL_GRU_RESET_FIRST;
    for (int64_t unit = 0; reset_first && unit < at->width; unit++)
        add_row(at, at->saved, at->gates[first + unit], first + unit);
    for (int64_t unit = 0; unit < at->width; unit++) {
        const nonlinearity_point reset = gate_at(at, GATE_NONLINEARITY, GRU_RESET, unit);
        const double dproduct = reset_first ? at->saved[unit] : at->gates[first + unit];
        at->gates[GRU_RESET * at->width + unit] =
            dproduct * given(at, reset_first ? RECUR_BEFORE : RECUR_SAVED, unit) * reset.slope;
        if (reset_first)
            at->hidden[unit] += dproduct * reset.value;
        else
            add_row(at, at->hidden, at->saved[unit] = dproduct * reset.value, first + unit);
    }
}

static void backward_running(const sequence *at)
{
    const cell_kind kind = at->form->kind;
    const bool gru = kind != CELL_RNN && !is_lstm(kind);
    for (int64_t row = 0; row < at->form->gates * at->width; row++)
        at->sums[row] = given(at, RECUR_X, row);
    for (int64_t unit = 0; unit < at->width; unit++) {
        if (kind == CELL_RNN)
            at->gates[unit] = at->hidden[unit] * gate_at(at, CANDIDATE_NONLINEARITY, 0, unit).slope;
        at->hidden[unit] = gru ? backward_gru(at, unit) : is_lstm(kind) ? backward_lstm(at, unit) : 0;
    }
    if (gru)
        backward_through_reset(at);
    for (int64_t row = 0; row < (gru ? GRU_CANDIDATE : at->form->gates) * at->width; row++)
        add_row(at, at->hidden, at->gates[row], row);
}

static void step_backward(const sequence *at)
{
    memset(at->gates, 0, (size_t)(MOST_GATES * at->width) * sizeof(double));
    memset(at->saved, 0, (size_t)at->width * sizeof(double));
    for (int64_t unit = 0; unit < at->width; unit++)
        at->hidden[unit] += given(at, RECUR_DY, unit);
    if (is_running(at))
        backward_running(at);
    write_row(at, RECUR_OUT_DX, at->gates);
    write_row(at, RECUR_OUT_DSAVED, at->saved);
}

static snug_status run_recurrence(snug_host *host, const snug_launch *launch)
{
    (void)host;
    const bool backward = launch->output_count == RECUR_GRAD_OUTPUTS;
    const int64_t *shape = launch->inputs[RECUR_X].type.shape, width = launch->inputs[RECUR_WEIGHT].type.shape[1];
    double *scratch = launch->workspace;
    sequence at = {launch->prepared,
                   launch,
                   width,
                   .hidden = scratch,
                   .cell = scratch + width,
                   .saved = scratch + 2 * width,
                   .sums = scratch + 3 * width,
                   .gates = scratch + (3 + MOST_GATES) * width};
    for (at.sample = 0; at.sample < shape[0]; at.sample++) {
        for (int64_t unit = 0; unit < width; unit++) {
            at.hidden[unit] = given(&at, RECUR_HIDDEN, unit);
            at.cell[unit] = given(&at, RECUR_CELL, unit);
        }
        for (int64_t done = 0; done < shape[1]; done++) {
            at.step = at.form->reverse != backward ? shape[1] - 1 - done : done;
            (backward ? step_backward : step_forward)(&at);
        }
        write_row(&at, RECUR_OUT_HIDDEN, at.hidden);
        write_row(&at, RECUR_OUT_CELL, at.cell);
    }
    return SNUG_OK;
}

static void plan_recurrence(snug_offer *offer, snug_choice *choice)
{
    *(recurrent_cell *)choice->prepared = read_recurrent_cell(offer->node->attrs);
    const int64_t width = offer->given[RECUR_WEIGHT].type.shape[1];
    const double sums = (double)snug_type_elements(&offer->given[RECUR_X].type);
    choice->workspace_bytes = SCRATCH_ROWS * width * (int64_t)sizeof(double);
    choice->flops = 2 * sums * (double)width;
    choice->seconds = sums * ((double)width * SECONDS_PER_PRODUCT + 2 * SECONDS_PER_SLOW_ELEMENT);
}

const reference_kernel recurrence_kernels[] = {
    {"recurrence", run_recurrence, plan_recurrence, sizeof(recurrent_cell)},
    {"recurrence_grad", run_recurrence, plan_recurrence, sizeof(recurrent_cell)},
    {0},
};
