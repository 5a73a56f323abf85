/* What happens to attention's scores between the product of queries and keys and the softmax. */
#ifndef COMPOSITES_SCORES_H
#define COMPOSITES_SCORES_H

#include "rewrite/shared/match.h"

#define MOST_SCORE_STEPS 10

typedef enum step_kind {
    STEP_RESHAPE,
    STEP_SCALE,       /* times `number` */
    STEP_TEMPERATURE, /* times `operand`, which is the same for all keys; over it if `inverse` */
    STEP_ADD,         /* plus `operand` */
    STEP_FILL         /* `number` where `operand` is false; where it is true if `inverse` */
} step_kind;

typedef struct score_step {
    step_kind kind;
    snug_value operand;
    double number;
    bool inverse;
    const snug_type *type; /* of the scores here */
} score_step;

typedef struct score_path {
    const snug_node *product;
    int32_t count;
    score_step steps[MOST_SCORE_STEPS]; /* from the softmax back to the product */
    snug_type heads;                    /* the scores as [samples, heads, queries, keys] */
} score_path;

/* Follows the softmax's input back to a matmul, through values that nothing else reads. */
bool trace_scores(snug_graph *graph, snug_value scores, score_path *out_path);

/* The operands of `attention` that do what the path does. */
typedef struct score_inputs {
    snug_value queries, keys, mask;
    double scale;
    bool causal;
} score_inputs;

/* Returns false if attention cannot do the same. */
bool emit_score_inputs(snug_graph *graph, const score_path *path, score_inputs *out_inputs);
/* If the mask of an attention whose scores have type `heads` holds the causal triangle, gives what is left of it. */
bool take_out_triangle(snug_graph *graph, const snug_type *heads, snug_value mask, snug_value *out_rest);
/* An operand of a matmul whose result has type `product`, as [samples, heads, rows, columns]. */
snug_value emit_matrices(snug_graph *graph, const score_path *path, snug_value x, const snug_type *product,
                         bool transposed);

#endif
