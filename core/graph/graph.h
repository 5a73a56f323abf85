/* The graph behind snug_graph, in SSA form. A pass appends nodes and redirects uses, and graph_prune then drops what
 * is dead. A root is what keeps nodes alive: a named result, or the next version of a state. */
#pragma once

#include "plugin/operators.h"
#include "state/model.h"

#include <snug/random.h>

enum { MAX_NODES = 1 << 22, MAX_NESTING = 32 };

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
    int32_t field;         /* of an input: its index in the batch, or NOT_A_FIELD */
    int32_t scalar_offset; /* of any other input: its place in step_scalars */
    bool in_inbox;         /* or else it comes from another stage */
    bool learns;           /* between stages: a gradient comes back for it */
} value;

typedef struct root {
    const char *name;
    state *state;
    snug_value value;
} root;

typedef struct graph {
    snug_graph public; /* first, as above */
    pool pool;
    const name_map *operators;
    instance *reference; /* the kernels that fold constants; NULL turns folding off */
    model *model;
    instance *owner; /* of the model's states that are declared next */
    state_table *policy_states;
    const snug_attr *freeze;
    int64_t ceiling; /* on the bytes of all pools, beyond which it is given up; 0 for none */
    state *updating; /* what an optimizer is updating: a weight, its shard or its stand-in */
    bool retyped;    /* a weight's value has the dtype in which it is held, rather than float32 */
    bool divided;    /* a state's value is this rank's part of it, rather than the whole */
    bool sharded;    /* and under ZeRO 3, a weight's is only its shard of that */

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

static inline value *graph_value(const graph *graph, snug_value id)
{
    return graph->values.items[id > 0 && id < graph->values.count ? id : 0];
}

static inline const snug_type *graph_type(const graph *graph, snug_value id)
{
    return &graph_value(graph, id)->info.type;
}

static inline node *producer_of(const graph *graph, snug_value id)
{
    return (node *)graph_value(graph, id)->info.producer;
}

/* Makes a status whose message is recorded stick to the graph, and returns the graph's. */
snug_status graph_check(graph *graph, snug_status status);
#define GRAPH_FAIL(graph, code, ...)                 \
    ((graph)->public.status ? (graph)->public.status \
                            : graph_check(graph, FAIL((graph)->pool.context, code, __VA_ARGS__)))
/* For long loops: fails if the call is cancelled, or the ceiling is passed. */
snug_status graph_poll(const graph *graph);
/* Says which node an error is about. */
snug_status graph_blame(graph *graph, const snug_node *node);

/* Like snug_graph's calls, these do nothing once the graph has failed. */
void *graph_allocate(graph *graph, int64_t bytes);
snug_value graph_new_value(graph *graph, int32_t kind, const snug_type *type);
snug_value graph_scalar_input(graph *graph, const snug_type *type, size_t offset);
snug_value graph_state_value(graph *graph, state *state);
/* `state` is NULL for a result. */
root *graph_add_root(graph *graph, const char *name, state *state, snug_value id);
/* Drops all assignments, or else all results. */
void graph_drop_roots(graph *graph, bool assignments);
snug_status graph_add_use(graph *graph, node *node, snug_value *slot);
/* New nodes go to the end, with this phase and name. */
void graph_append(graph *graph, int32_t phase, const char *name);
/* Adds the node's decomposition, and returns the values that stand for its outputs, or NULL. */
const snug_value *graph_decompose(graph *graph, const snug_node *node);
/* Dead-code elimination and a topological sort. Also counts uses afresh, and makes each node's `position` its index.
 * Every pass takes a pruned graph. */
snug_status graph_prune(graph *graph);
/* Of its operators, numbers and types. */
uint64_t graph_digest(const graph *graph);
