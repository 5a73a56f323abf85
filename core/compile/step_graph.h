/* Builds the graph of one plan: the model, its loss, the backward pass and the update. */
#ifndef CORE_STEP_GRAPH_H
#define CORE_STEP_GRAPH_H

#include "compile/model.h"
#include "graph/graph.h"
#include "plugin/config.h"

typedef enum plan_mode {
    MODE_STEP,       /* a whole step, on an unsplit batch */
    MODE_COUNT,      /* for a split batch: counts one micro-batch's valid targets, */
    MODE_ACCUMULATE, /* adds its gradients to the sums, */
    MODE_UPDATE,     /* and updates from the sums */
    MODE_GRADIENTS,
    MODE_EVALUATE,
    MODE_PREDICT
} plan_mode;

/* The variant of MODE_ACCUMULATE that ends a step whose gradients travel in 16 bits. */
enum { VARIANT_TO_WIRE = 1 };

/* What a plan is compiled for. It is compared as bytes, so unused parts are zero. */
typedef struct signature {
    int64_t mode;
    uint64_t variant;             /* tells apart graphs that the rest does not */
    snug_type fields[MAX_FIELDS]; /* as the data offers them; dtype 0 where it does not */
} signature;

/* What a graph needs of a field: the offered shape in the model's dtype (0 if it is not read), and its range. */
typedef struct field_need {
    snug_type type;
    snug_range range;
} field_need;

typedef struct step_request {
    model *model;
    config *config;
    state_table *policy_states;
    const signature *signature;
    const snug_array *wanted; /* for MODE_GRADIENTS */
    int32_t wanted_count;
    bool offload_state;
    bool any_target; /* the data can make whatever target the loss likes */
    bool survey;     /* of the whole step, before it is divided: only to give the weights their routes */
} step_request;

typedef struct step_graph {
    graph graph;
    const step_request *request;
    snug_value fields[MAX_FIELDS];
    field_need needs[MAX_FIELDS];
    const char *unsplittable; /* why a split would change more than rounding, or NULL */
    bool updates_early;
    root *loss_sum, *count;
    LIST(state *) checked;     /* the weights whose gradients' norms the result RESULT_NORMS lists */
    LIST(snug_value) received; /* from the stage before */
    const snug_node *pause;    /* where a stage waits for gradients from the next; may be NULL */
} step_graph;

/* The names of a graph's results. In MODE_PREDICT they are the model's outputs, in MODE_GRADIENTS also the wanted. */
#define RESULT_LOSS_SUM "/loss_sum"
#define RESULT_COUNT "/count"
#define RESULT_CORRECT "/correct"
#define RESULT_SCALE "/scale"
#define RESULT_NORMS "/norms"
#define RESULT_FINITE "/finite"
#define RESULT_FATAL "/fatal"
/* The last results: for the next stage or, in training, for the one before. */
#define RESULT_HANDED_ON "/handed_on"

/* Release `step->graph.pool` afterwards, even after a failure. A probe stops once it knows `needs`. */
snug_status step_graph_build(step_graph *step, const step_request *request, bool probe);

/* For step_graph_build: all that follows the loss. */
snug_status add_training(step_graph *step);
root *add_result(step_graph *step, const char *name, snug_value value);

/* divide.c, stage.c */
snug_status divide_graph(step_graph *step);
/* The weights are in the order of their gradients. */
snug_status route_gradients(step_graph *step, state *const *weights, int32_t count);
/* `stages` has one for each node. */
snug_status keep_own_stage(step_graph *step, const int32_t *stages);
extern const definition pause_definition;

#endif
