#include "recurrence.h"

#include "emit.h"
#include "util.h"

enum {
    MOST_CHUNKS = 16, /* so that a plan has the same size at any length */
    /* Each chunk reads the weights anew and adds to their gradients, which takes this much work to pay for. */
    LEAST_CHUNK_ROWS = 128,
    LEAST_CHUNK_SUMS = 1 << 13
};

static int32_t read_choice(snug_attrs attrs, const char *name, const char *choices)
{
    const char *chosen = snug_attr_string(attrs, name);
    for (int32_t place = 0; *choices; place++) {
        const size_t length = strcspn(choices, "|");
        if (strncmp(choices, chosen, length) == 0 && !chosen[length])
            return place;
        choices += length + (choices[length] == '|');
    }
    return 0;
}

recurrent_cell read_recurrent_cell(snug_attrs attrs)
{
    static const char *const roles[NONLINEARITY_ROLES] = {"gate_activation", "candidate_activation", "cell_activation"};
    const cell_kind kind = (cell_kind)read_choice(attrs, "cell", CELL_CHOICES);
    const bool output_second = read_choice(attrs, "order", "ifgo|iofg") == 1;
    recurrent_cell cell = {.kind = kind,
                           .gates = is_lstm(kind)      ? 4
                                    : kind == CELL_RNN ? 1
                                                       : 3,
                           .forget = output_second ? 2 : 1,
                           .candidate = output_second ? 3 : 2,
                           .output = output_second ? 1 : 3,
                           .reverse = snug_attr_int(attrs, "reverse")};
    const snug_attr *parameters = snug_attr_get(attrs, "parameters");
    for (int32_t k = 0; k < NONLINEARITY_ROLES; k++) {
        cell.nonlinearities[k].kind = (nonlinearity_kind)read_choice(attrs, roles[k], NONLINEARITY_CHOICES);
        cell.nonlinearities[k].clip = k == CELL_NONLINEARITY ? 0 : (float)snug_attr_float(attrs, "clip");
        if (parameters->count == 2 * NONLINEARITY_ROLES) {
            cell.nonlinearities[k].alpha = (float)((const double *)parameters->data)[2 * k];
            cell.nonlinearities[k].beta = (float)((const double *)parameters->data)[2 * k + 1];
        }
    }
    return cell;
}

static int32_t count_chunks(int64_t steps, int64_t samples, const snug_type *weight)
{
    /* With fewer rows than the layer is wide, the weights outweigh all that dropping a chunk could save. */
    const double rows = (double)steps * (double)samples;
    const double limits[] = {(double)steps, rows / LEAST_CHUNK_ROWS, rows / (double)(2 * weight->shape[1] + 1),
                             rows * (double)weight->shape[0] / LEAST_CHUNK_SUMS};
    int32_t chunks = MOST_CHUNKS;
    for (size_t k = 0; k < sizeof limits / sizeof *limits; k++)
        chunks = limits[k] < chunks ? (int32_t)limits[k] : chunks;
    return chunks > 1 ? chunks : 1;
}

/* Returns the first part. */
static snug_value cut_steps(snug_graph *graph, snug_value x, int32_t axis, const int64_t *lengths, int32_t chunks)
{
    if (!x || chunks == 1)
        return x;
    return graph->add(graph, "split", SNUG_VALUES(x),
                      SNUG_ATTRS(SNUG_INT("axis", axis), SNUG_INTS("sizes", lengths, chunks)));
}

/* One product serves all the steps. Time goes first in memory, so that each step's rows lie together. */
static snug_value project_inputs(snug_graph *graph, const recurrent_layer *layer, snug_value x)
{
    const int64_t *shape = snug_type_of(graph, x)->shape, sums = snug_type_of(graph, layer->input_weight)->shape[0];
    const snug_value rows = emit_reshape(graph, x, (const int64_t[]){shape[0] * shape[1], shape[2]}, 2);
    const snug_value projected = graph->add(graph, "matmul", SNUG_VALUES(rows, layer->input_weight, layer->input_bias),
                                            SNUG_ATTRS(SNUG_FLAG("transpose_b", true)));
    return emit_swap_axes(graph, emit_reshape(graph, projected, (const int64_t[]){shape[0], shape[1], sums}, 3), 0, 1);
}

snug_value emit_recurrent_layer(snug_graph *graph, recurrent_layer *layer)
{
    snug_value *inputs = layer->inputs;
    const int64_t *shape = snug_type_of(graph, inputs[RECUR_X])->shape;
    const int32_t chunks =
        count_chunks(shape[0], snug_max(layer->samples, shape[1]), snug_type_of(graph, inputs[RECUR_WEIGHT]));
    int64_t lengths[MOST_CHUNKS];
    for (int32_t k = 0; k < chunks; k++)
        lengths[k] = (shape[0] + k) / chunks;
    const snug_value xs = cut_steps(graph, inputs[RECUR_X], 0, lengths, chunks);
    const snug_value masks = cut_steps(graph, inputs[RECUR_MASK], 1, lengths, chunks);

    const bool has_cell = is_lstm(read_choice(layer->attrs, "cell", CELL_CHOICES));
    snug_value states[MOST_CHUNKS] = {0};
    for (int32_t done = 0; done < chunks && !graph->status; done++) {
        const int32_t k = snug_attr_int(layer->attrs, "reverse") ? chunks - 1 - done : done;
        inputs[RECUR_X] = project_inputs(graph, layer, xs + k);
        inputs[RECUR_MASK] = masks ? masks + k : SNUG_NO_VALUE;
        const snug_value first = graph->add(graph, "recurrence", (snug_values){inputs, RECUR_INPUTS}, layer->attrs);
        if (!first)
            return SNUG_NO_VALUE;
        states[k] = emit_swap_axes(graph, first + RECUR_OUT_Y, 0, 1);
        inputs[RECUR_HIDDEN] = first + RECUR_OUT_HIDDEN;
        inputs[RECUR_CELL] = has_cell ? first + RECUR_OUT_CELL : SNUG_NO_VALUE;
    }
    if (chunks == 1)
        return states[0];
    return graph->add(graph, "concat", (snug_values){states, chunks}, SNUG_ATTRS(SNUG_INT("axis", 0)));
}
