/* The graph of one plan, which this folder adds to: the model, its loss, the backward pass and the update.
 *
 * probe   a build that stops after the loss, to learn what is needed of the data
 * survey  a build of the undivided step, to learn the order of its gradients */
#pragma once

#include "compile/signature.h"
#include "graph/builder.h"

#include <snug/optimizer.h>

/* Of graphs and plans, this much comes out of the process's allowance beyond the budget. */
#define FREE_PLAN_BYTES (INT64_C(24) << 20)

static const snug_type float_scalar = {.dtype = SNUG_F32};

/* The ways to meet a budget that change a step's graph, and no bit of its result. */
typedef struct levers {
    enum { OFFLOAD_NO_STATE, OFFLOAD_SLOTS, OFFLOAD_WEIGHTS /* and their gradient sums, beside the slots */ } offload;
    bool second_backward; /* the first gives only the gradients' norm, so that the second can update early */
} levers;

typedef struct step_request {
    model *model;
    config *config;
    state_table *policy_states;
    const signature *signature;
    int64_t cache_length;
    levers levers;
    bool one_round;  /* each step has one micro-batch, and one stage */
    bool any_target; /* the data can make whatever target the loss likes */
    bool survey;     /* of the whole step, before it is divided: only to give the weights their routes */
} step_request;

typedef struct step_graph {
    graph graph;
    const step_request *request;
    snug_value fields[MAX_FIELDS];
    field_need needs[MAX_FIELDS];
    bool has_reference;       /* each of the model's outputs comes twice, the second time without the adapter */
    const char *unsplittable; /* why a split would change more than rounding, or NULL */
    const char *mixing;       /* the same, if it also holds for ranks and outside training */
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
#define RESULT_OBSERVED "/observed"
#define RESULT_SCALE "/scale"
#define RESULT_NORMS "/norms"
#define RESULT_FINITE "/finite"
#define RESULT_SOUND "/sound" /* if there is a dry run of the update: its results are finite */
#define RESULT_FATAL "/fatal"
/* The last results: for the next stage or, in training, for the one before. */
#define RESULT_HANDED_ON "/handed_on"

static inline root *add_result(step_graph *step, const char *name, snug_value value)
{
    return graph_add_root(&step->graph, name, NULL, value);
}
