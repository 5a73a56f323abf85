/* The operators `recurrence` and `recurrence_grad`, as their rules, their kernels and the models know them. */
#ifndef COMMON_RECURRENCE_H
#define COMMON_RECURRENCE_H

#include <snug/operator.h>

/* The inputs. Where the forward pass has x and the first states, the gradient has the sums and the last states'
 * gradients. */
enum {
    RECUR_X,
    RECUR_WEIGHT,
    RECUR_HIDDEN,
    RECUR_CELL,
    RECUR_MASK,
    RECUR_PEEPHOLES,
    RECUR_BIAS,
    RECUR_INPUTS,
    RECUR_DY = RECUR_BIAS,
    RECUR_SAVED,
    RECUR_BEFORE,
    RECUR_GRAD_INPUTS
};

/* The outputs. The gradient has those of x and of the first states, and then that of `saved`. */
enum {
    RECUR_OUT_Y,
    RECUR_OUT_HIDDEN,
    RECUR_OUT_CELL,
    RECUR_OUT_SUMS,
    RECUR_OUT_SAVED,
    RECUR_OUTPUTS,
    RECUR_OUT_DX = RECUR_OUT_Y,
    RECUR_OUT_DSAVED = RECUR_OUT_SUMS,
    RECUR_GRAD_OUTPUTS
};

/* Each list of choices is in the order of its enumeration. */
#define CELL_CHOICES "rnn|gru|gru_reset_first|lstm|lstm_coupled"
typedef enum cell_kind { CELL_RNN, CELL_GRU, CELL_GRU_RESET_FIRST, CELL_LSTM, CELL_LSTM_COUPLED } cell_kind;

#define NONLINEARITY_CHOICES                                                                                        \
    "sigmoid|tanh|relu|hard_sigmoid|affine|celu|elu|hard_swish|leaky_relu|mish|scaled_tanh|selu|softplus|softsign|" \
    "swish|thresholded_relu"
typedef enum nonlinearity_kind {
    NONLINEARITY_SIGMOID,
    NONLINEARITY_TANH,
    NONLINEARITY_RELU,
    NONLINEARITY_HARD_SIGMOID,
    NONLINEARITY_AFFINE,
    NONLINEARITY_CELU,
    NONLINEARITY_ELU,
    NONLINEARITY_HARD_SWISH,
    NONLINEARITY_LEAKY_RELU,
    NONLINEARITY_MISH,
    NONLINEARITY_SCALED_TANH,
    NONLINEARITY_SELU,
    NONLINEARITY_SOFTPLUS,
    NONLINEARITY_SOFTSIGN,
    NONLINEARITY_SWISH,
    NONLINEARITY_THRESHOLDED_RELU
} nonlinearity_kind;

/* An activation function. Its argument is first held within `clip` of zero, unless that is 0. */
typedef struct nonlinearity {
    nonlinearity_kind kind;
    float alpha, beta, clip;
} nonlinearity;

enum { GATE_NONLINEARITY, CANDIDATE_NONLINEARITY, CELL_NONLINEARITY, NONLINEARITY_ROLES };
/* The places of the gates among the sums, and of the peepholes among theirs. An LSTM's input gate is first. */
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };
enum { PEEP_INPUT, PEEP_OUTPUT, PEEP_FORGET, PEEPHOLE_COUNT };

typedef struct recurrent_cell {
    cell_kind kind;
    int32_t gates;
    int32_t forget, candidate, output; /* the places of an LSTM's other gates */
    bool reverse;
    nonlinearity nonlinearities[NONLINEARITY_ROLES];
} recurrent_cell;

recurrent_cell read_recurrent_cell(snug_attrs attrs);

/* A macro, so that a GPU's code can use it too. */
#define is_lstm(kind) ((kind) >= CELL_LSTM)

/* One direction of a layer of RNN, GRU or LSTM cells. */
typedef struct recurrent_layer {
    snug_value input_weight, input_bias; /* [gates * width, features]; optional */
    snug_value inputs[RECUR_INPUTS];     /* the operator's, but x is [steps, samples, features] */
    snug_attrs attrs;                    /* the operator's */
    int64_t samples;                     /* how many there are in all, if `graph` shows fewer */
} recurrent_layer;

/* Returns the states [steps, samples, width], and leaves the last ones among the layer's inputs. A long sequence goes
 * in a few chunks of steps, each of which a checkpoint strategy can drop and make again. */
snug_value emit_recurrent_layer(snug_graph *graph, recurrent_layer *layer);

#endif
