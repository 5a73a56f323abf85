/* Element-wise programs. One node is a program of one step, and fusion joins programs into a `map` node. */
#ifndef KERNEL_SHARED_PROGRAM_H
#define KERNEL_SHARED_PROGRAM_H

#include "operations.h"

#include <snug/kernel.h>

enum { MAP_MAX_INPUTS = 12, MAP_MAX_STEPS = 16, MAP_MAX_VALUES = MAP_MAX_INPUTS + MAP_MAX_STEPS };

typedef struct map_step {
    int32_t operation;
    int32_t operands[MAP_MAX_OPERANDS]; /* input k is k, and the result of step k is MAP_MAX_INPUTS + k */
    int64_t stream, batch_axis;         /* these four are a dropout's attributes */
    double rate;
    int64_t share[3]; /* zeros where it is absent */
} map_step;

/* All values are float32, and the last step gives the result. */
typedef struct map_program {
    int32_t step_count;
    map_step steps[MAP_MAX_STEPS];
} map_program;

const char *map_operation_name(int32_t operation);
int32_t map_operand_count(int32_t operation);

/* False if the node is not element-wise, or needs integer arithmetic. `first` is the dtype of input 0. */
bool map_program_of(const snug_node *node, snug_dtype first, snug_dtype result, map_program *out_program);
snug_value emit_map(snug_graph *graph, const map_program *program, snug_values inputs, const snug_type *type);
/* Such as "vector normalize add relu", in the plan's memory; NULL if there is none left. */
const char *map_program_name(snug_offer *offer, const char *prefix, const map_program *program);

/* The attributes and the shape rule of `map`. */
extern const snug_option map_attributes[];
int32_t infer_map(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity);

#endif
