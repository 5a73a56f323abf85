/* The graph behind snug_graph. Stages append nodes and redirect uses; graph_tidy then drops what is dead. */
#ifndef CORE_GRAPH_H
#define CORE_GRAPH_H

#include "compile/model.h"
#include "plugin/operators.h"

#include <snug/kernel.h>
#include <snug/random.h>

enum { MAX_NODES = 1 << 22, MAX_GROUPS = 64, MAX_NESTING = 32 };

/* What changes from run to run of a plan without being data or state. It lies at the start of the arena. */
typedef struct step_scalars {
    snug_random_key key;
    float count; /* of valid targets in the whole batch, when it is split */
    float rates[MAX_GROUPS];
    snug_fault fault; /* zero, for kernels to fill */
} step_scalars;

typedef struct node {
    snug_node public; /* first, so that what plugins hand back leads here */
    int32_t position; /* ties go by `serial` */
    int32_t serial;
    int32_t mark;
} node;

typedef struct use {
    node *node; /* NULL for a root */
    snug_value *slot;
} use;

enum { NOT_A_FIELD = -1 };

typedef struct value {
    snug_value_info info;
    LIST(use) uses;
    const void *data; /* of a constant, or of a foldable value once it was asked for */
    bool foldable;    /* it depends on constants alone */
    state *state;
    int32_t field;           /* of an input: its index in the batch, or NOT_A_FIELD */
    int32_t scalar_offset;   /* of any other input: its place in step_scalars */
    bool in_inbox;           /* or else it comes from another stage */
    bool learns;             /* between stages: a gradient comes back for it */
    struct operand *operand; /* once it is lowered */
} value;

/* What keeps nodes alive: a named result, or the next version of a state. */
typedef struct root {
    const char *name;
    state *state;
    snug_value value;
} root;

typedef struct graph {
    snug_graph public; /* first, as above */
    pool pool;
    const name_map *operators;
    instance *folder; /* the kernels that fold constants; NULL turns folding off */
    model *model;
    instance *owner; /* of the model's states that are declared next */
    state_table *policy_states;
    const snug_attr *freeze;
    bool retyped; /* a weight's value has the dtype in which it is held, rather than float32 */
    bool divided; /* a state's value is this rank's part of it, rather than the whole */

    LIST(value *) values; /* 0 is SNUG_NO_VALUE */
    LIST(node *) nodes;
    LIST(root *) roots;
    name_map state_values, assignments;
    snug_value random_key;

    /* Of the nodes that are added next. */
    const char *name;
    int32_t phase;
    int32_t position; /* -1 for the end */

    int32_t serials, moved_at, replacements, nesting;
} graph;

#define DEFINITION_OF(node) ((const definition *)(node)->op)

snug_status graph_init(graph *graph, context *context, const name_map *operators);

static inline value *graph_value(const graph *graph, snug_value id)
{
    return graph->values.items[id > 0 && id < graph->values.count ? id : 0];
}

static inline const snug_type *graph_type(const graph *graph, snug_value id)
{
    return &graph_value(graph, id)->info.type;
}

/* Makes a status whose message is recorded stick to the graph, and returns the graph's. */
snug_status graph_check(graph *graph, snug_status status);
/* Says which node an error is about. */
snug_status graph_blame(graph *graph, const snug_node *node);

/* Like snug_graph's calls, these do nothing once the graph has failed. */
snug_value graph_new_value(graph *graph, int32_t kind, const snug_type *type);
snug_value graph_add(graph *graph, const definition *definition, snug_values inputs, snug_attrs attrs);
snug_value graph_scalar_input(graph *graph, const snug_type *type, size_t offset);
snug_value graph_state_value(graph *graph, state *state);
void graph_append(graph *graph, int32_t phase, const char *name);
/* Adds the node's decomposition, and returns the values that stand for its outputs, or NULL. */
const snug_value *graph_decompose(graph *graph, const snug_node *node);
/* Takes every named result off the roots. */
void graph_drop_results(graph *graph);
void graph_drop_assignments(graph *graph);

snug_status graph_add_use(graph *graph, node *node, snug_value *slot);
/* Drops dead nodes, puts the rest in an order that can be run, and counts uses afresh. */
snug_status graph_tidy(graph *graph);

/* The standard operators that the core itself adds. */
#define EMIT(graph, op, ...) ((graph)->public.add(&(graph)->public, op, SNUG_VALUES(__VA_ARGS__), SNUG_NO_ATTRS))
snug_value emit_float(graph *graph, float number);
snug_value emit_cast(graph *graph, snug_value x, snug_dtype dtype);
snug_value emit_reshape(graph *graph, snug_value x, const snug_type *like);

#endif
