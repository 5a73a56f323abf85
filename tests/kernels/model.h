/* The model plugin "program". Its tensors are state, so that they may have any shape. Its outputs are "y0", "y1" and
 * so on, each flattened to [1, N], and its loss is a weighted sum of their elements. */
#ifndef KERNELS_MODEL_H
#define KERNELS_MODEL_H

#include "program.h"

#include <snug/plugin.h>

enum { MAX_OUTPUTS = 12 };

/* The name of the program's own nodes, as against those that feed them and sum the loss. */
#define PROGRAM_NODE "program"

typedef struct program_model {
    const program *program;
    snug_dtype dtype; /* under test */
    bool gradients;   /* without, no tensor is a weight */
    int64_t allows;   /* SNUG_ALLOWS_*, for every node */

    /* Filled in by a build. */
    int output_count;
    snug_array outputs[MAX_OUTPUTS];
    bool differentiable[MAX_OUTPUTS];
} program_model;

/* The plugin builds `model` until the next call. */
const snug_plugin *program_model_plugin(program_model *model);

bool is_weight(const program_model *model, const statement *line);
/* What an output's element is multiplied by in the loss. It is exact in every floating-point dtype. */
float loss_factor(int output, int64_t element);

#endif
