/* RNN, GRU and LSTM: each direction is a layer of the operator `recurrence`. */
#include "../step.h"
#include "activations.h"
#include "common/recurrence.h"

enum { X, W, R, BIAS, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };

typedef struct layer_kind {
    int32_t gates;
    const char *cell, *variant_cell, *variant_flag; /* the second is for a node that sets that attribute */
    int32_t first_role, roles;                      /* the nonlinearities that the node's `activations` stand for */
} layer_kind;

typedef struct nonlinearities {
    const char *names[NONLINEARITY_ROLES];
    double parameters[2 * NONLINEARITY_ROLES];
} nonlinearities;

/* Each function takes the next of the alphas and betas only if it has a use for one. */
static nonlinearities read_functions(const step *s, const layer_kind *kind, int32_t direction)
{
    static const char *const defaults[NONLINEARITY_ROLES] = {"Sigmoid", "Tanh", "Tanh"};
    nonlinearities found = {.names = {"sigmoid", "tanh", "tanh"}};
    const onnx_attribute *names = attribute(s, "activations");
    const floats alphas = floats_argument(s, "activation_alpha", -1), betas = floats_argument(s, "activation_beta", -1);
    int32_t alpha = 0, beta = 0;
    for (int32_t i = 0; i < (direction + 1) * kind->roles; i++) {
        const int32_t role = kind->first_role + i % kind->roles;
        const char *name = names && i < names->string_count ? names->strings[i] : defaults[role];
        const activation *f = find_activation(name);
        if (!require(s, f != NULL, "it has an unknown activation, %s", name))
            break;
        found.names[role] = f->nonlinearity;
        found.parameters[2 * role] = f->parameters > 0 && alpha < alphas.count ? alphas.at[alpha++] : f->alpha;
        found.parameters[2 * role + 1] = f->parameters > 1 && beta < betas.count ? betas.at[beta++] : f->beta;
    }
    return found;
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

static snug_value first_state(const step *s, int32_t index, int32_t direction, const snug_type *shape)
{
    const snug_value given = part_of(s, index, int_attribute(s, "layout", 0) != 0, direction);
    return given ? expanded(s->graph, given, shape) : SNUG_NO_VALUE;
}

/* Both biases join the input's projection, but for the part that a GRU's reset gate scales. */
static void read_biases(const step *s, int32_t direction, bool resets_last, recurrent_layer *layer)
{
    snug_graph *g = s->graph;
    if (!input(s, BIAS))
        return;
    const snug_value biases = split_evenly(g, part_of(s, BIAS, 0, direction), 0, 2);
    snug_value recurrent = biases + 1;
    if (resets_last && !g->status) {
        const int64_t width = length_of(g, input(s, R), 2);
        const snug_value parts = split_sizes(g, recurrent, 0, (int64_t[]){GRU_CANDIDATE * width, width}, 2);
        recurrent = zero_padded(g, parts, (int64_t[]){0}, &width);
        layer->inputs[RECUR_BIAS] = parts + 1;
    }
    layer->input_bias = emit_binary(g, "add", biases, recurrent);
}

/* Of [steps, samples, width], and of [samples, width]. */
typedef struct states {
    snug_value all, hidden, cell;
} states;

static states run_direction(const step *s, const layer_kind *kind, recurrent_layer layer, int32_t direction,
                            bool reverse)
{
    snug_graph *g = s->graph;
    const nonlinearities functions = read_functions(s, kind, direction);
    const char *cell = kind->variant_flag && int_attribute(s, kind->variant_flag, 0) ? kind->variant_cell : kind->cell;
    const double clip = float_attribute(s, "clip", 0);
    layer.attrs = SNUG_ATTRS(SNUG_STRING("cell", cell), SNUG_STRING("order", "iofg"), SNUG_FLAG("reverse", reverse),
                             SNUG_STRING("gate_activation", functions.names[GATE_NONLINEARITY]),
                             SNUG_STRING("candidate_activation", functions.names[CANDIDATE_NONLINEARITY]),
                             SNUG_STRING("cell_activation", functions.names[CELL_NONLINEARITY]),
                             SNUG_FLOATS("parameters", functions.parameters, 2 * NONLINEARITY_ROLES),
                             SNUG_FLOAT("clip", clip > 0 ? clip : 0));
    layer.input_weight = part_of(s, W, 0, direction);
    layer.inputs[RECUR_WEIGHT] = part_of(s, R, 0, direction);
    read_biases(s, direction, strcmp(cell, "gru") == 0, &layer);
    const snug_type *state = SHAPE(length_of(g, layer.inputs[RECUR_X], 1), length_of(g, input(s, R), 2));
    layer.inputs[RECUR_HIDDEN] = first_state(s, FIRST_HIDDEN, direction, state);
    if (kind->roles == NONLINEARITY_ROLES) {
        layer.inputs[RECUR_CELL] = first_state(s, FIRST_CELL, direction, state);
        layer.inputs[RECUR_PEEPHOLES] = part_of(s, PEEPHOLES, 0, direction);
    }
    const snug_value all = emit_recurrent_layer(g, &layer);
    return (states){all, layer.inputs[RECUR_HIDDEN], layer.inputs[RECUR_CELL]};
}

/* Which steps lie within each sample's length, as [samples, steps]. */
static snug_value running_steps(const step *s, int64_t samples, int64_t steps)
{
    snug_graph *g = s->graph;
    if (!input(s, LENGTHS))
        return SNUG_NO_VALUE;
    const snug_value lengths = along_axis(g, emit_cast(g, input(s, LENGTHS), SNUG_I64), 0, 2);
    return expanded(g, emit_binary(g, "less", counting(g, 0, 1, steps), lengths), SHAPE(samples, steps));
}

static snug_value recur(const step *s, const layer_kind *kind)
{
    enum { FORWARD, REVERSE, BOTH };
    snug_graph *g = s->graph;
    const int way = choice_attribute(s, "direction", "forward|reverse|bidirectional");
    const int32_t directions = way == BOTH ? 2 : 1, samples_first = int_attribute(s, "layout", 0) != 0;
    const int64_t width = length_of(g, input(s, R), 2), features = length_of(g, input(s, X), 2);
    if (!require(s,
                 input_type(s, X)->rank == 3 &&
                     snug_type_same_shape(input_type(s, W), SHAPE(directions, kind->gates * width, features)) &&
                     snug_type_same_shape(input_type(s, R), SHAPE(directions, kind->gates * width, width)),
                 "its input needs 3 axes, and its weights the shapes [%d, %d * width, features] and [%d, %d * width, "
                 "width]",
                 directions, kind->gates, directions, kind->gates))
        return SNUG_NO_VALUE;
    const snug_value x = emit_swap_axes(g, input(s, X), 0, samples_first);
    if (!require(s, length_of(g, x, 0) >= 1, "it must have at least one step"))
        return SNUG_NO_VALUE;
    const snug_value running = running_steps(s, length_of(g, x, 1), length_of(g, x, 0));
    const recurrent_layer layer = {.inputs = {[RECUR_X] = x, [RECUR_MASK] = running}, .samples = s->trace->samples};

    snug_value all[2] = {0}, hidden[2] = {0}, cell[2] = {0};
    for (int32_t direction = 0; direction < directions && !g->status; direction++) {
        const states made = run_direction(s, kind, layer, direction, way == REVERSE || direction == 1);
        all[direction] = made.all;
        hidden[direction] = made.hidden;
        cell[direction] = made.cell;
        if (running)
            all[direction] =
                emit_where(g, unsqueezed(g, emit_swap_axes(g, running, 0, 1), 2), made.all, scalar_like(g, x, 0));
    }
    set_output(s, 1, stacked(g, (snug_values){hidden, directions}, samples_first));
    if (cell[0])
        set_output(s, 2, stacked(g, (snug_values){cell, directions}, samples_first));
    /* Joined as [steps, samples, directions, width], the order that PyTorch's exports turn it into. */
    const snug_value y = stacked(g, (snug_values){all, directions}, 2);
    return samples_first ? emit_swap_axes(g, y, 0, 1) : emit_swap_axes(g, y, 1, 2);
}

static snug_value rnn(const step *s)
{
    return recur(s, &(layer_kind){1, "rnn", NULL, NULL, CANDIDATE_NONLINEARITY, 1});
}

static snug_value gru(const step *s)
{
    return recur(s, &(layer_kind){3, "gru_reset_first", "gru", "linear_before_reset", GATE_NONLINEARITY, 2});
}

static snug_value lstm(const step *s)
{
    return recur(s, &(layer_kind){4, "lstm", "lstm_coupled", "input_forget", GATE_NONLINEARITY, 3});
}

const translator recurrent_translators[] = {
    TRANSLATOR("RNN", rnn, 3, .weight_inputs = INPUT(W) | INPUT(R) | INPUT(BIAS)),
    TRANSLATOR("GRU", gru, 3, .weight_inputs = INPUT(W) | INPUT(R) | INPUT(BIAS)),
    TRANSLATOR("LSTM", lstm, 3, .weight_inputs = INPUT(W) | INPUT(R) | INPUT(BIAS)),
    {0},
};
