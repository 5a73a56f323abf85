/* The state of lowering: where each value lies, and the tasks that move offloaded state to and from the arena. */
#pragma once

#include "compile/program.h"

/* Where a value lies. */
typedef struct operand {
    const snug_tensor *tensor;
    location location;
    snug_value copy; /* the latest one in another layout, which readers in the same phase may share */
    int32_t copy_phase;
} operand;

typedef struct constant {
    const void *data;
    int64_t offset, bytes;
} constant;

typedef struct lowering {
    graph *graph;
    program *program;
    storage *preamble;
    LIST(operand *) operands;   /* by value; NULL until it has a place */
    name_map layouts, interned; /* what operands share, and what tasks do */
    LIST(constant) constants;
    LIST(snug_value) versions; /* the states' next versions */
} lowering;

static inline operand *operand_of(const lowering *lowering, snug_value id)
{
    return id < lowering->operands.count ? lowering->operands.items[id] : NULL;
}

snug_status set_operand(lowering *lowering, snug_value id, operand *operand);
snug_status place(lowering *lowering, snug_value id, const snug_tensor *tensor, location location);
/* Inputs, states and constants get their place when they are first read. */
snug_status place_leaf(lowering *lowering, snug_value id);
storage *new_storage(lowering *lowering, home home, const snug_type *type, state *state);
/* Completes `model` from the node, whose inputs are `ids`, and gives each output room in the arena. */
snug_status add_node_task(lowering *lowering, const snug_node *node, const snug_value *ids, task *model,
                          task **out_task);
snug_status add_transfer(lowering *lowering, task_kind kind, state *state, location *in_arena);
