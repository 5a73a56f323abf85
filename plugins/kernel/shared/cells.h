/* The element-wise work of each substep (substeps.h), for the CPU's vectors and a GPU's threads alike. The file that
 * includes it first defines:
 *
 *     CELL_INLINE
 *     number                       one unit's value, or a vector of several units'
 *     cell_place                   those units of a sample in a substep, with the fields `cell`, `kind` and `running`
 *     has(at, row)                 whether the array is there
 *     get(at, row, gate), put(at, row, gate, value)
 *     activated(at, role, x)       an `activation`, with the fields `value` and `slope`
 *
 * ROW_MADE may lie over ROW_GIVEN, so a gate is always read before it is written. */
#ifndef KERNEL_SHARED_CELLS_H
#define KERNEL_SHARED_CELLS_H

CELL_INLINE number nothing(void)
{
    const number zero = {0};
    return zero;
}

CELL_INLINE number get_or_zero(const cell_place *at, cell_row row, int gate)
{
    return has(at, row) ? get(at, row, gate) : nothing();
}

/* Adds a peephole's product, if there are any. */
CELL_INLINE number peeped(const cell_place *at, number sum, int peephole, number factor)
{
    return has(at, ROW_TERMS) ? sum + get(at, ROW_TERMS, peephole) * factor : sum;
}

CELL_INLINE void open_cell(const cell_place *at, bool backward)
{
    const number hidden = get_or_zero(at, ROW_FIRST_HIDDEN, 0);
    put(at, ROW_HIDDEN, 0, hidden);
    if (is_lstm(at->kind))
        put(at, ROW_CELL, 0, get_or_zero(at, ROW_FIRST_CELL, 0));
    const int fed = !backward ? 1 : at->kind == CELL_GRU_RESET_FIRST ? (int)GRU_CANDIDATE : at->cell->gates;
    for (int gate = 0; gate < fed; gate++)
        put(at, ROW_FED, gate, backward ? nothing() : hidden);
}

/* ---- Forward. Each returns the next hidden state. ---- */

CELL_INLINE number sum_of(const cell_place *at, int gate)
{
    return get(at, ROW_GIVEN, gate) + get(at, ROW_PRODUCT, gate);
}

CELL_INLINE number fire(const cell_place *at, int role, int gate, number sum)
{
    put(at, ROW_MADE, gate, sum);
    return activated(at, role, sum).value;
}

CELL_INLINE number forward_lstm(const cell_place *at)
{
    const int forget_gate = at->cell->forget, candidate_gate = at->cell->candidate, output_gate = at->cell->output;
    const number old = get(at, ROW_CELL, 0);
    const number input = fire(at, GATE_NONLINEARITY, 0, peeped(at, sum_of(at, 0), PEEP_INPUT, old));
    const number forget =
        fire(at, GATE_NONLINEARITY, forget_gate, peeped(at, sum_of(at, forget_gate), PEEP_FORGET, old));
    const number candidate = fire(at, CANDIDATE_NONLINEARITY, candidate_gate, sum_of(at, candidate_gate));
    const number cell = (at->kind == CELL_LSTM_COUPLED ? 1 - input : forget) * old + input * candidate;
    const number output =
        fire(at, GATE_NONLINEARITY, output_gate, peeped(at, sum_of(at, output_gate), PEEP_OUTPUT, cell));
    put(at, ROW_SAVED, 0, old);
    if (at->running)
        put(at, ROW_CELL, 0, cell);
    return output * activated(at, CELL_NONLINEARITY, cell).value;
}

CELL_INLINE number mix_gru(const cell_place *at, number update, number recalled)
{
    const number candidate =
        fire(at, CANDIDATE_NONLINEARITY, GRU_CANDIDATE, get(at, ROW_GIVEN, GRU_CANDIDATE) + recalled);
    return candidate + update * (get(at, ROW_HIDDEN, 0) - candidate);
}

CELL_INLINE number forward_gru(const cell_place *at)
{
    const number update = fire(at, GATE_NONLINEARITY, GRU_UPDATE, sum_of(at, GRU_UPDATE));
    const number reset = fire(at, GATE_NONLINEARITY, GRU_RESET, sum_of(at, GRU_RESET));
    const number saved = get(at, ROW_PRODUCT, GRU_CANDIDATE) + get_or_zero(at, ROW_TERMS, 0);
    put(at, ROW_SAVED, 0, saved);
    return mix_gru(at, update, reset * saved);
}

CELL_INLINE void forward_to_reset(const cell_place *at)
{
    put(at, ROW_HELD, 0, fire(at, GATE_NONLINEARITY, GRU_UPDATE, sum_of(at, GRU_UPDATE)));
    const number saved = fire(at, GATE_NONLINEARITY, GRU_RESET, sum_of(at, GRU_RESET)) * get(at, ROW_HIDDEN, 0);
    put(at, ROW_SAVED, 0, saved);
    put(at, ROW_FED, 0, saved);
}

CELL_INLINE void forward_cell(const cell_place *at, bool second)
{
    if (at->kind == CELL_GRU_RESET_FIRST && !second) {
        forward_to_reset(at);
        return;
    }
    const number next = is_lstm(at->kind)      ? forward_lstm(at)
                        : at->kind == CELL_GRU ? forward_gru(at)
                        : at->kind == CELL_RNN ? fire(at, CANDIDATE_NONLINEARITY, 0, sum_of(at, 0))
                                               : mix_gru(at, get(at, ROW_HELD, 0), get(at, ROW_PRODUCT, 0));
    const number hidden = at->running ? next : get(at, ROW_HIDDEN, 0);
    put(at, ROW_HIDDEN, 0, hidden);
    put(at, ROW_Y, 0, hidden);
    put(at, ROW_FED, 0, hidden);
}

/* ---- Backward. Each takes the gradient of the hidden state, and returns the part of it that passes no weight. ---- */

CELL_INLINE activation fired(const cell_place *at, int role, int gate)
{
    return activated(at, role, get(at, ROW_GIVEN, gate));
}

CELL_INLINE void hand_back(const cell_place *at, int gate, number gradient)
{
    put(at, ROW_MADE, gate, gradient);
    put(at, ROW_FED, gate, gradient);
}

CELL_INLINE number backward_rnn(const cell_place *at, number dhidden)
{
    hand_back(at, 0, dhidden * fired(at, CANDIDATE_NONLINEARITY, 0).slope);
    return nothing();
}

CELL_INLINE number backward_lstm(const cell_place *at, number dhidden)
{
    const int forget_gate = at->cell->forget, candidate_gate = at->cell->candidate, output_gate = at->cell->output;
    const bool coupled = at->kind == CELL_LSTM_COUPLED;
    const activation input = fired(at, GATE_NONLINEARITY, 0), forget = fired(at, GATE_NONLINEARITY, forget_gate);
    const activation candidate = fired(at, CANDIDATE_NONLINEARITY, candidate_gate);
    const activation output = fired(at, GATE_NONLINEARITY, output_gate);
    const number old = get(at, ROW_SAVED, 0), retained = coupled ? 1 - input.value : forget.value;
    const activation shown = activated(at, CELL_NONLINEARITY, retained * old + input.value * candidate.value);
    const number doutput = dhidden * (shown.value * output.slope);
    const number dcell =
        peeped(at, get(at, ROW_CELL, 0) + dhidden * (output.value * shown.slope), PEEP_OUTPUT, doutput);
    const number dinput = dcell * ((coupled ? candidate.value - old : candidate.value) * input.slope);
    const number dforget = coupled ? nothing() : dcell * (old * forget.slope);
    hand_back(at, 0, dinput);
    hand_back(at, forget_gate, dforget);
    hand_back(at, candidate_gate, dcell * (input.value * candidate.slope));
    hand_back(at, output_gate, doutput);
    put(at, ROW_CELL, 0, peeped(at, peeped(at, dcell * retained, PEEP_INPUT, dinput), PEEP_FORGET, dforget));
    return nothing();
}

CELL_INLINE number backward_gru(const cell_place *at, number dhidden)
{
    const activation update = fired(at, GATE_NONLINEARITY, GRU_UPDATE),
                     candidate = fired(at, CANDIDATE_NONLINEARITY, GRU_CANDIDATE);
    const number dupdate = dhidden * ((get(at, ROW_BEFORE, 0) - candidate.value) * update.slope);
    const number dcandidate = dhidden * ((1 - update.value) * candidate.slope);
    put(at, ROW_MADE, GRU_CANDIDATE, dcandidate);
    if (at->kind == CELL_GRU) {
        const activation reset = fired(at, GATE_NONLINEARITY, GRU_RESET);
        hand_back(at, GRU_UPDATE, dupdate);
        hand_back(at, GRU_RESET, dcandidate * (get(at, ROW_SAVED, 0) * reset.slope));
        put(at, ROW_DSAVED, 0, dcandidate * reset.value);
        put(at, ROW_FED, GRU_CANDIDATE, dcandidate * reset.value);
    } else {
        put(at, ROW_HELD, 0, dupdate);
        put(at, ROW_FED, 0, dcandidate);
    }
    return dhidden * update.value;
}

CELL_INLINE void backward_through_reset(const cell_place *at)
{
    const activation reset = fired(at, GATE_NONLINEARITY, GRU_RESET);
    const number dsaved = get(at, ROW_PRODUCT, 0);
    hand_back(at, GRU_UPDATE, get(at, ROW_HELD, 0));
    hand_back(at, GRU_RESET, dsaved * (get(at, ROW_BEFORE, 0) * reset.slope));
    put(at, ROW_HIDDEN, 0, get(at, ROW_HIDDEN, 0) + dsaved * reset.value);
}

/* Through a step that the mask leaves out. */
CELL_INLINE number backward_idly(const cell_place *at, number dhidden)
{
    const int fed = at->kind == CELL_GRU_RESET_FIRST ? (int)GRU_CANDIDATE : at->cell->gates;
    for (int gate = 0; gate < fed; gate++)
        hand_back(at, gate, nothing());
    if (at->kind == CELL_GRU_RESET_FIRST)
        put(at, ROW_MADE, GRU_CANDIDATE, nothing());
    if (at->kind == CELL_GRU)
        put(at, ROW_DSAVED, 0, nothing());
    return dhidden;
}

CELL_INLINE void backward_cell(const cell_place *at, bool second)
{
    if (second && at->running) {
        backward_through_reset(at);
        return;
    }
    number dhidden = get(at, ROW_HIDDEN, 0);
    if (!second)
        dhidden = dhidden + get_or_zero(at, ROW_Y, 0) + get(at, ROW_PRODUCT, 0);
    put(at, ROW_HIDDEN, 0,
        !at->running           ? backward_idly(at, dhidden)
        : is_lstm(at->kind)    ? backward_lstm(at, dhidden)
        : at->kind == CELL_RNN ? backward_rnn(at, dhidden)
                               : backward_gru(at, dhidden));
}

CELL_INLINE void work_on_cell(const cell_place *at, substep_kind kind, bool backward)
{
    if (kind == SUBSTEP_OPEN)
        open_cell(at, backward);
    else if (kind == SUBSTEP_CLOSE)
        put(at, ROW_HIDDEN, 0, get(at, ROW_HIDDEN, 0) + get(at, ROW_PRODUCT, 0));
    else if (backward)
        backward_cell(at, kind == SUBSTEP_SECOND);
    else
        forward_cell(at, kind == SUBSTEP_SECOND);
}

#endif
