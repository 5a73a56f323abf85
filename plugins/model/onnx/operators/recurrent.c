/* RNN, GRU and LSTM, unrolled. The input's projection is one product for all the steps, which one `split` hands out,
 * so that its gradient is one concat and not a padded tensor for each step. */
#include "../step.h"
#include "activations.h"

enum { X, W, R, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };

typedef struct gate_function {
    const activation *function;
    double alpha, beta;
} gate_function;

/* One direction of a layer. */
typedef struct cell {
    const step *s;
    int64_t width;
    gate_function functions[3];
    double clip;
    snug_value weights;           /* R */
    snug_value candidate_weights; /* a GRU's that resets before it projects */
    snug_value bias;              /* a GRU's that projects before it resets */
    snug_value peepholes;         /* the first of three */
    snug_value hidden, memory;
} cell;

typedef struct cell_kind {
    int32_t gates, function_count;
    const char *functions[3];
    void (*advance)(cell *c, snug_value projected);
} cell_kind;

static snug_value linear(snug_graph *g, snug_value x, snug_value weights, snug_value bias)
{
    return g->add(g, "matmul", SNUG_VALUES(x, weights, bias), SNUG_ATTRS(SNUG_FLAG("transpose_b", true)));
}

static snug_value gate(const cell *c, int index, snug_value x)
{
    snug_graph *g = c->s->graph;
    if (c->clip > 0) {
        const snug_value low = scalar_like(g, x, -c->clip);
        x = clamped(g, x, low, scalar_like(g, x, c->clip));
    }
    return c->functions[index].function->apply(g, x, c->functions[index].alpha, c->functions[index].beta);
}

static void advance_rnn(cell *c, snug_value projected)
{
    snug_graph *g = c->s->graph;
    c->hidden = gate(c, 0, emit_binary(g, "add", projected, linear(g, c->hidden, c->weights, SNUG_NO_VALUE)));
}

static void advance_gru(cell *c, snug_value projected)
{
    snug_graph *g = c->s->graph;
    const int64_t sizes[] = {2 * c->width, c->width};
    const snug_value fresh = split_sizes(g, projected, 1, sizes, 2);
    snug_value old = linear(g, c->hidden, c->weights, c->bias);
    old = c->candidate_weights ? old : split_sizes(g, old, 1, sizes, 2);
    const snug_value update = split_evenly(g, gate(c, 0, emit_binary(g, "add", fresh, old)), 1, 2), reset = update + 1;
    const snug_value recalled =
        c->candidate_weights ? linear(g, emit_binary(g, "mul", reset, c->hidden), c->candidate_weights, SNUG_NO_VALUE)
                             : emit_binary(g, "mul", reset, old + 1);
    const snug_value candidate = gate(c, 1, emit_binary(g, "add", fresh + 1, recalled));
    c->hidden =
        emit_binary(g, "add", candidate, emit_binary(g, "mul", update, emit_binary(g, "sub", c->hidden, candidate)));
}

static snug_value peeping_gate(const cell *c, snug_value gates, int index)
{
    snug_graph *g = c->s->graph;
    const snug_value x = gates + index;
    return gate(c, 0,
                c->peepholes ? emit_binary(g, "add", x, emit_binary(g, "mul", c->peepholes + index, c->memory)) : x);
}

static void advance_lstm(cell *c, snug_value projected)
{
    enum { IN, OUT, FORGET, CANDIDATE };
    snug_graph *g = c->s->graph;
    const snug_value sum = emit_binary(g, "add", projected, linear(g, c->hidden, c->weights, SNUG_NO_VALUE));
    const snug_value gates = split_evenly(g, sum, 1, 4), in = peeping_gate(c, gates, IN);
    const snug_value forget = int_attribute(c->s, "input_forget", 0) ? emit_binary(g, "sub", scalar_like(g, in, 1), in)
                                                                     : peeping_gate(c, gates, FORGET);
    const snug_value kept = emit_binary(g, "mul", forget, c->memory);
    c->memory = emit_binary(g, "add", kept, emit_binary(g, "mul", in, gate(c, 1, gates + CANDIDATE)));
    const snug_value out = peeping_gate(c, gates, OUT);
    const gate_function *squash = &c->functions[2];
    c->hidden = emit_binary(g, "mul", out, squash->function->apply(g, c->memory, squash->alpha, squash->beta));
}

/* Each function takes the next of the alphas and betas only if it has a use for one. */
static bool read_functions(cell *c, const cell_kind *kind, int32_t direction)
{
    const step *s = c->s;
    const onnx_attribute *names = attribute(s, "activations");
    const floats alphas = floats_argument(s, "activation_alpha", -1), betas = floats_argument(s, "activation_beta", -1);
    int32_t alpha = 0, beta = 0;
    for (int32_t i = 0; i < (direction + 1) * kind->function_count; i++) {
        const int32_t slot = i % kind->function_count;
        const char *name = names && i < names->string_count ? names->strings[i] : kind->functions[slot];
        const activation *f = find_activation(name);
        if (!require(s, f != NULL, "it has an unknown activation, %s", name))
            return false;
        c->functions[slot] =
            (gate_function){f, f->parameters > 0 && alpha < alphas.count ? alphas.at[alpha++] : f->alpha,
                            f->parameters > 1 && beta < betas.count ? betas.at[beta++] : f->beta};
    }
    return true;
}

/* One direction's part of an input, or SNUG_NO_VALUE. */
static snug_value part_of(const step *s, int32_t index, int32_t axis, int32_t direction)
{
    snug_graph *g = s->graph;
    const snug_value all = input(s, index);
    if (!all || !require(s, rank_of(g, all) >= 2, "input %d has too few axes", index))
        return SNUG_NO_VALUE;
    return squeezed(g, emit_narrow(g, all, axis, direction, 1), axis);
}

static snug_value first_state(const cell *c, int32_t index, int32_t direction, int64_t samples)
{
    const snug_value given = part_of(c->s, index, int_attribute(c->s, "layout", 0) != 0, direction);
    return given ? given : emit_filled(c->s->graph, &(snug_type){SNUG_F32, 2, {samples, c->width}}, 0);
}

/* Sets the cell's weights, and returns the bias that can join the input's projection. */
static snug_value read_weights(cell *c, const cell_kind *kind, int32_t direction)
{
    const step *s = c->s;
    snug_graph *g = s->graph;
    const bool is_gru = kind->advance == advance_gru, projects_first = int_attribute(s, "linear_before_reset", 0);
    c->weights = part_of(s, R, 0, direction);
    if (is_gru && !projects_first) {
        c->weights = split_sizes(g, c->weights, 0, (int64_t[]){2 * c->width, c->width}, 2);
        c->candidate_weights = c->weights + 1;
    }
    if (input(s, PEEPHOLES))
        c->peepholes = split_evenly(g, part_of(s, PEEPHOLES, 0, direction), 0, 3);
    if (!input(s, BIAS))
        return SNUG_NO_VALUE;
    const snug_value biases = split_evenly(g, part_of(s, BIAS, 0, direction), 0, 2);
    c->bias = is_gru && projects_first ? biases + 1 : SNUG_NO_VALUE;
    return c->bias ? biases : emit_binary(g, "add", biases, biases + 1);
}

/* Returns the hidden states as [steps, samples, width], and leaves the last in the cell. */
static snug_value run_direction(cell *c, const cell_kind *kind, snug_value x, int32_t direction, bool backwards)
{
    const step *s = c->s;
    snug_graph *g = s->graph;
    const int64_t steps = length_of(g, x, 0), samples = length_of(g, x, 1);
    if (!read_functions(c, kind, direction))
        return SNUG_NO_VALUE;
    const snug_value bias = read_weights(c, kind, direction);
    c->hidden = first_state(c, FIRST_HIDDEN, direction, samples);
    c->memory = kind->advance == advance_lstm ? first_state(c, FIRST_CELL, direction, samples) : SNUG_NO_VALUE;
    const snug_value projections = split_evenly(g, linear(g, x, part_of(s, W, 0, direction), bias), 0, steps);
    const snug_value lengths = input(s, LENGTHS) ? along_axis(g, input(s, LENGTHS), 0, 2) : SNUG_NO_VALUE;

    snug_value *states = table_room(g, steps, sizeof *states);
    for (int32_t i = 0; i < steps && !g->status; i++) {
        const int32_t time = backwards ? (int32_t)steps - 1 - i : i;
        const cell before = *c;
        kind->advance(c, squeezed(g, projections + time, 0));
        states[time] = c->hidden;
        if (!lengths)
            continue;
        const snug_value running = emit_binary(g, "less", scalar_like(g, lengths, time), lengths);
        states[time] = emit_where(g, running, c->hidden, scalar_like(g, x, 0));
        c->hidden = emit_where(g, running, c->hidden, before.hidden);
        c->memory = c->memory ? emit_where(g, running, c->memory, before.memory) : SNUG_NO_VALUE;
    }
    return stacked(g, (snug_values){states, (int32_t)steps}, 0);
}

static snug_value recur(const step *s, const cell_kind *kind)
{
    enum { FORWARD, REVERSE, BOTH };
    snug_graph *g = s->graph;
    const int way = choice_attribute(s, "direction", "forward|reverse|bidirectional");
    const int32_t directions = way == BOTH ? 2 : 1, samples_first = int_attribute(s, "layout", 0) != 0;
    const int64_t width = length_of(g, input(s, R), 2);
    if (!require(s,
                 input_type(s, X)->rank == 3 &&
                     snug_type_same_shape(input_type(s, R), SHAPE(directions, kind->gates * width, width)),
                 "its input needs 3 axes, and its recurrent weight the shape [%d, %d * width, width]", directions,
                 kind->gates))
        return SNUG_NO_VALUE;
    const snug_value x = emit_swap_axes(g, input(s, X), 0, samples_first);
    require(s, length_of(g, x, 0) >= 1 && length_of(g, x, 0) <= ONNX_MAX_STEPS, "it must have 1 to %d steps",
            ONNX_MAX_STEPS);

    snug_value all[2] = {0}, hidden[2] = {0}, memory[2] = {0};
    for (int32_t direction = 0; direction < directions && !g->status; direction++) {
        cell c = {.s = s, .width = width, .clip = float_attribute(s, "clip", 0)};
        all[direction] = run_direction(&c, kind, x, direction, way == REVERSE || direction == 1);
        hidden[direction] = c.hidden;
        memory[direction] = c.memory;
    }
    set_output(s, 1, stacked(g, (snug_values){hidden, directions}, samples_first));
    if (memory[0])
        set_output(s, 2, stacked(g, (snug_values){memory, directions}, samples_first));
    /* Joined as [steps, samples, directions, width], the order that PyTorch's exports turn it into. */
    const snug_value y = stacked(g, (snug_values){all, directions}, 2);
    return samples_first ? emit_swap_axes(g, y, 0, 1) : emit_swap_axes(g, y, 1, 2);
}

static snug_value rnn(const step *s)
{
    return recur(s, &(cell_kind){1, 1, {"Tanh"}, advance_rnn});
}

static snug_value gru(const step *s)
{
    return recur(s, &(cell_kind){3, 2, {"Sigmoid", "Tanh"}, advance_gru});
}

static snug_value lstm(const step *s)
{
    return recur(s, &(cell_kind){4, 3, {"Sigmoid", "Tanh", "Tanh"}, advance_lstm});
}

const translator recurrent_translators[] = {
    TRANSLATOR("RNN", rnn, 3, .weight_inputs = INPUT(W) | INPUT(R) | INPUT(BIAS)),
    TRANSLATOR("GRU", gru, 3, .weight_inputs = INPUT(W) | INPUT(R) | INPUT(BIAS)),
    TRANSLATOR("LSTM", lstm, 3, .weight_inputs = INPUT(W) | INPUT(R) | INPUT(BIAS)),
    {0},
};
