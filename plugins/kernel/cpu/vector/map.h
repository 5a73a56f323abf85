/* Element-wise programs. One node is a program of one step, and fusion joins programs into a `cpu::map` node. */
#ifndef CPU_VECTOR_MAP_H
#define CPU_VECTOR_MAP_H

#include "kernels.h"

enum {
    MAP_MAX_INPUTS = 12,
    MAP_MAX_STEPS = 16,
    MAP_MAX_VALUES = MAP_MAX_INPUTS + MAP_MAX_STEPS,
    MAP_DROPOUT = MAP_ROW_OPERATIONS, /* of x and a random key */
    MAP_OPERATION_COUNT
};

typedef struct map_step {
    int32_t operation;
    int32_t operands[MAP_MAX_OPERANDS]; /* input k is k, and the result of step k is MAP_MAX_INPUTS + k */
    int64_t stream, batch_axis;         /* these three are a dropout's attributes */
    double rate;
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

/* The attributes and the shape rule of `cpu::map`. */
extern const snug_option map_attributes[];
int32_t infer_map(snug_graph *graph, const snug_node *node, snug_type *out_types, int32_t capacity);

/* Leaves the choice untouched for a node that is no program. */
snug_status plan_map(const vector_offer *node);

#endif
