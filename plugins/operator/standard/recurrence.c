/* A recurrent layer's loop over time. Only the product with the state before has to be in that loop: the inputs'
 * projection comes before it, and the weight's gradient is one product after it. */
#include "common/recurrence.h"
#include "standard.h"

/* The types of the tensors that both operators have. */
typedef struct layer_types {
    snug_type sums, states, hidden, cell, saved;
} layer_types;

static bool check_absent(snug_graph *graph, const snug_node *node, int32_t index)
{
    return REQUIRE(!input(node, index), "a cell of the kind %s has no input %d of (%s)",
                   snug_attr_string(node->attrs, "cell"), index, node->op->signature);
}

static bool check_layer(snug_graph *graph, const snug_node *node, const recurrent_cell *cell, layer_types *out)
{
    if (!check_dtype(graph, node, RECUR_X, FLOATS) || !check_rank(graph, node, RECUR_X, 3, 3))
        return false;
    const snug_type *x = input_type(graph, node, RECUR_X);
    const int64_t samples = x->shape[0], steps = x->shape[1], width = x->shape[2] / cell->gates;
    *out = (layer_types){.sums = *x,
                         .states = {x->dtype, 3, {samples, steps, width}},
                         .hidden = {SNUG_F32, 2, {samples, width}},
                         .cell = {SNUG_F32, 2, {samples, is_lstm(cell->kind) ? width : 0}},
                         .saved = {SNUG_F32, 3, {samples, steps, cell->kind == CELL_RNN ? 0 : width}}};
    /* The first few functions are the usual ones, which have no parameters. */
    const int32_t parameters = snug_attr_get(node->attrs, "parameters")->count;
    bool plain = true;
    for (int32_t k = 0; k < NONLINEARITY_ROLES; k++)
        plain &= cell->nonlinearities[k].kind <= NONLINEARITY_RELU;
    return REQUIRE(steps > 0, "a sequence needs at least one step") &&
           REQUIRE(x->shape[2] % cell->gates == 0, "the last axis of input 0 must hold %d gates", cell->gates) &&
           REQUIRE(parameters == 2 * NONLINEARITY_ROLES || (plain && !parameters),
                   "`parameters` must hold %d values, not %d", 2 * NONLINEARITY_ROLES, parameters) &&
           check_type(graph, node, RECUR_WEIGHT, (snug_type){x->dtype, 2, {x->shape[2], width}}) &&
           check_optional_type(graph, node, RECUR_HIDDEN, out->hidden) &&
           check_optional_type(graph, node, RECUR_MASK, (snug_type){SNUG_BOOL, 2, {samples, steps}}) &&
           (is_lstm(cell->kind)
                ? check_optional_type(graph, node, RECUR_CELL, out->cell) &&
                      check_optional_type(graph, node, RECUR_PEEPHOLES, float32_vector(PEEPHOLE_COUNT * width))
                : check_absent(graph, node, RECUR_CELL) && check_absent(graph, node, RECUR_PEEPHOLES));
}

static int32_t infer_recurrence(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const recurrent_cell cell = read_recurrent_cell(node->attrs);
    layer_types types;
    if (!check_layer(graph, node, &cell, &types) ||
        !(cell.kind == CELL_GRU ? check_optional_type(graph, node, RECUR_BIAS, float32_vector(types.hidden.shape[1]))
                                : check_absent(graph, node, RECUR_BIAS)))
        return 0;
    memcpy(out_types, (snug_type[]){types.states, types.hidden, types.cell, types.sums, types.saved},
           RECUR_OUTPUTS * sizeof *out_types);
    return RECUR_OUTPUTS;
}

static bool is_gru(cell_kind kind)
{
    return kind == CELL_GRU || kind == CELL_GRU_RESET_FIRST;
}

static int32_t infer_recurrence_grad(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity)
{
    (void)capacity;
    const recurrent_cell cell = read_recurrent_cell(node->attrs);
    layer_types types;
    if (!check_layer(graph, node, &cell, &types) || !check_optional_type(graph, node, RECUR_DY, types.states) ||
        !(cell.kind == CELL_GRU || is_lstm(cell.kind) ? check_type(graph, node, RECUR_SAVED, types.saved)
                                                      : check_absent(graph, node, RECUR_SAVED)) ||
        !(is_gru(cell.kind) ? check_type(graph, node, RECUR_BEFORE, types.states)
                            : check_absent(graph, node, RECUR_BEFORE)))
        return 0;
    memcpy(out_types, (snug_type[]){types.sums, types.hidden, types.cell, types.states},
           RECUR_GRAD_OUTPUTS * sizeof *out_types);
    if (cell.kind != CELL_GRU)
        out_types[RECUR_OUT_DSAVED].shape[2] = 0;
    return RECUR_GRAD_OUTPUTS;
}

/* ---- The gradient. It works on [steps, samples, ...], the order in which kernels keep sequences. ---- */

static snug_value time_first(snug_graph *graph, snug_value sequence)
{
    return emit_swap_axes(graph, sequence, 0, 1);
}

/* Moves a sequence one step later, or earlier, and fills the gap with `edge`, or with zeros. */
static snug_value delayed(snug_graph *graph, snug_value sequence, snug_value edge, bool later)
{
    snug_type step = *snug_type_of(graph, sequence);
    const int64_t steps = step.shape[0];
    step.shape[0] = 1;
    edge = edge ? reshape_to(graph, cast_like(graph, edge, sequence), step) : emit_filled(graph, &step, 0);
    if (steps == 1)
        return edge;
    const snug_value rest = emit_narrow(graph, sequence, 0, !later, steps - 1);
    return graph->add(graph, "concat", later ? SNUG_VALUES(edge, rest) : SNUG_VALUES(rest, edge),
                      SNUG_ATTRS(SNUG_INT("axis", 0)));
}

static snug_value as_rows(snug_graph *graph, snug_value sequence)
{
    const int64_t *shape = snug_type_of(graph, sequence)->shape;
    return emit_reshape(graph, sequence, (const int64_t[]){shape[0] * shape[1], shape[2]}, 2);
}

/* The tensors of a backward pass, as rows of all steps and samples. */
typedef struct pass {
    snug_graph *graph;
    recurrent_cell cell;
    int64_t width;
    snug_value dx, dsaved, before, saved;
} pass;

static snug_value gates_of(const pass *back, int32_t first, int32_t count)
{
    return emit_narrow(back->graph, back->dx, 1, first * back->width, count * back->width);
}

static snug_value weight_gradient(const pass *back)
{
    snug_graph *graph = back->graph;
    if (!is_gru(back->cell.kind))
        return product(graph, back->dx, true, back->before, false);
    const snug_value gates = product(graph, gates_of(back, 0, GRU_CANDIDATE), true, back->before, false);
    const snug_value candidate = back->cell.kind == CELL_GRU ? product(graph, back->dsaved, true, back->before, false)
                                                             : product(graph, gates_of(back, GRU_CANDIDATE, 1), true,
                                                                       cast_like(graph, back->saved, back->dx), false);
    return graph->add(graph, "concat", SNUG_VALUES(gates, candidate), SNUG_ATTRS(SNUG_INT("axis", 0)));
}

static snug_value peephole_gradient(const pass *back, const snug_node *node)
{
    snug_graph *graph = back->graph;
    const snug_value after = as_rows(graph, delayed(graph, time_first(graph, node->output + RECUR_OUT_SAVED),
                                                    node->output + RECUR_OUT_CELL, back->cell.reverse));
    const int32_t gates[PEEPHOLE_COUNT] = {0, back->cell.output, back->cell.forget};
    snug_value parts[PEEPHOLE_COUNT];
    for (int32_t k = 0; k < PEEPHOLE_COUNT; k++) {
        const snug_value terms =
            times(graph, widen(graph, gates_of(back, gates[k], 1)), k == PEEP_OUTPUT ? after : back->saved);
        parts[k] = emit_reduce(graph, "sum", terms, BIT(0), false);
    }
    return graph->add(graph, "concat", (snug_values){parts, PEEPHOLE_COUNT}, SNUG_ATTRS(SNUG_INT("axis", 0)));
}

static void recurrence_gradient(snug_graph *graph, const snug_node *node, const snug_value *output_gradients,
                                const uint8_t *wanted, snug_value *out_input_gradients)
{
    const recurrent_cell cell = read_recurrent_cell(node->attrs);
    const snug_value saved = node->output + RECUR_OUT_SAVED;
    const snug_value before =
        delayed(graph, time_first(graph, node->output + RECUR_OUT_Y), input(node, RECUR_HIDDEN), !cell.reverse);
    const snug_value inputs[RECUR_GRAD_INPUTS] = {
        [RECUR_X] = node->output + RECUR_OUT_SUMS,
        [RECUR_WEIGHT] = reread(graph, input(node, RECUR_WEIGHT)),
        [RECUR_HIDDEN] = output_gradients[RECUR_OUT_HIDDEN],
        [RECUR_CELL] = is_lstm(cell.kind) ? output_gradients[RECUR_OUT_CELL] : SNUG_NO_VALUE,
        [RECUR_MASK] = input(node, RECUR_MASK),
        [RECUR_PEEPHOLES] = input(node, RECUR_PEEPHOLES),
        [RECUR_DY] = output_gradients[RECUR_OUT_Y],
        [RECUR_SAVED] = cell.kind == CELL_GRU || is_lstm(cell.kind) ? saved : SNUG_NO_VALUE,
        [RECUR_BEFORE] = is_gru(cell.kind) ? time_first(graph, before) : SNUG_NO_VALUE};
    const snug_value first =
        graph->add(graph, "recurrence_grad", (snug_values){inputs, RECUR_GRAD_INPUTS}, node->attrs);
    if (!first)
        return;
    const pass back = {graph,
                       cell,
                       input_type(graph, node, RECUR_WEIGHT)->shape[1],
                       as_rows(graph, time_first(graph, first + RECUR_OUT_DX)),
                       as_rows(graph, time_first(graph, first + RECUR_OUT_DSAVED)),
                       as_rows(graph, before),
                       as_rows(graph, time_first(graph, saved))};
    out_input_gradients[RECUR_X] = first + RECUR_OUT_DX;
    out_input_gradients[RECUR_HIDDEN] = first + RECUR_OUT_HIDDEN;
    out_input_gradients[RECUR_CELL] = first + RECUR_OUT_CELL;
    if (wanted[RECUR_WEIGHT])
        out_input_gradients[RECUR_WEIGHT] = weight_gradient(&back);
    if (wanted[RECUR_PEEPHOLES])
        out_input_gradients[RECUR_PEEPHOLES] = peephole_gradient(&back, node);
    if (wanted[RECUR_BIAS])
        out_input_gradients[RECUR_BIAS] = widen(graph, emit_reduce(graph, "sum", back.dsaved, BIT(0), false));
}

static const snug_option attributes[] = {
    REQUIRED("cell", STRING, .choices = CELL_CHOICES,
             .help = "what a step does. F, G and C are the gates', the candidate's and the cell's activation, and the "
                     "sums `s = x + h weight'` are cut into K gates. `rnn` (K = 1): `h = G(s)`. `gru` (K = 3: z, r, "
                     "n): `saved = h weight_n' + bias`, `s_n = x_n + F(s_r) * saved`, and `h = (1 - F(s_z)) * G(s_n) + "
                     "F(s_z) * h`. `gru_reset_first`: the same with `saved = F(s_r) * h` and `s_n = x_n + saved "
                     "weight_n'`. `lstm` (K = 4): `saved = c`, `c = F(s_f) * c + F(s_i) * G(s_g)`, and `h = F(s_o) * "
                     "C(c)`; the peepholes, in the order i, o, f, add their products with the old c to s_i and s_f, "
                     "and with the new c to s_o. `lstm_coupled`: the same with `1 - F(s_i)` for `F(s_f)`"),
    SNUG_OPTION("order", STRING, "\"ifgo\"", .choices = "ifgo|iofg",
                .help = "of an LSTM's gates: PyTorch's, or ONNX's"),
    SNUG_OPTION("reverse", BOOL, "false", .help = "go from the last step to the first"),
    SNUG_OPTION("gate_activation", STRING, "\"sigmoid\"", .choices = NONLINEARITY_CHOICES,
                .help = "F, as ONNX defines the function of that name"),
    SNUG_OPTION("candidate_activation", STRING, "\"tanh\"", .choices = NONLINEARITY_CHOICES, .help = "G, likewise"),
    SNUG_OPTION("cell_activation", STRING, "\"tanh\"", .choices = NONLINEARITY_CHOICES, .help = "C, likewise"),
    SNUG_OPTION("parameters", FLOATS, NULL,
                .help = "alpha and beta of each of F, G and C; needed unless all are `sigmoid`, `tanh` or `relu`"),
    SNUG_OPTION("clip", FLOAT, "0", .help = "if above 0, the arguments of F and G are held within this of 0",
                .max = INFINITY),
    {0}};

const snug_operator recurrence_operators[] = {
    OPERATOR("recurrence", "x, weight, hidden?, cell?, mask?, peepholes?, bias? -> y, hidden, cell, sums, saved",
             "Takes N sequences through T steps of H cells with K gates each. x [N, T, K * H] is the inputs' share of "
             "the sums, and weight is [K * H, H]. The states h and c [N, H] start as `hidden` and `cell`, or as zeros, "
             "and end as those outputs; they are float32 throughout. y [N, T, H] is h after each step. Where the bool "
             "mask [N, T] is false, a step leaves both states as they were. sums, and the float32 saved [N, T, H], "
             "hold each step's values and carry no gradient. Only LSTMs have c and peepholes [3 * H], and only `gru` "
             "has a bias [H]. An output that a cell lacks has a last axis of 0.",
             2, RECUR_INPUTS, infer_recurrence, HEAVY,
             .float32_inputs = BIT(RECUR_HIDDEN) | BIT(RECUR_CELL) | BIT(RECUR_PEEPHOLES) | BIT(RECUR_BIAS),
             .attributes = attributes, .gradient = recurrence_gradient),
    OPERATOR(
        "recurrence_grad",
        "sums, weight, dhidden?, dcell?, mask?, peepholes?, dy?, saved?, before? -> dx, dhidden, dcell, dsaved",
        "Goes back through the steps, from the gradients of y and the last states to those of x and the first "
        "states. LSTMs and `gru` need saved, and GRUs need `before` [N, T, H], which is h before each step. dsaved "
        "is the gradient of a `gru`'s saved. Both dx and dsaved are 0 at a step that the mask leaves out.",
        2, RECUR_GRAD_INPUTS, infer_recurrence_grad, HEAVY,
        .float32_inputs = BIT(RECUR_HIDDEN) | BIT(RECUR_CELL) | BIT(RECUR_PEEPHOLES) | BIT(RECUR_SAVED),
        .attributes = attributes),
    {0}};
