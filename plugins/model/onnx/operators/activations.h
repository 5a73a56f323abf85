/* Activation functions by ONNX's name, which recurrent layers also use. */
#ifndef ONNX_ACTIVATIONS_H
#define ONNX_ACTIVATIONS_H

#include "../pieces.h"

typedef struct activation {
    const char *name;
    const char *nonlinearity; /* what the operator `recurrence` calls it */
    snug_value (*apply)(snug_graph *graph, snug_value x, double alpha, double beta);
    int parameters;     /* how many of alpha and beta it reads */
    double alpha, beta; /* the defaults */
} activation;

/* Ignores case. NULL if there is none. */
const activation *find_activation(const char *name);

#endif
