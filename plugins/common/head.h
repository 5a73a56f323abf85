/* Finds the output projection behind a cross-entropy, so that the two can be one operator. */
#ifndef COMMON_HEAD_H
#define COMMON_HEAD_H

#include <snug/operator.h>

/* The inputs and outputs of `linear_cross_entropy`. */
enum { HEAD_X, HEAD_WEIGHT, HEAD_LABELS, HEAD_BIAS, HEAD_CLASS_WEIGHTS, HEAD_H, HEAD_UP, HEAD_INPUTS };
enum { HEAD_SUM, HEAD_ARGMAX, HEAD_DX, HEAD_DWEIGHT, HEAD_DBIAS, HEAD_DH, HEAD_DUP, HEAD_OUTPUTS };

typedef struct head_loss {
    snug_value logits, labels;
    snug_attrs attrs; /* those of `cross_entropy` */
    bool argmax;
    bool exclusive;           /* the logits must have no other reader but the graph's outputs */
    snug_value class_weights; /* optional, with no label smoothing */
} head_loss;

/* Adds a `linear_cross_entropy` and returns its first output. Returns SNUG_NO_VALUE if the classes are few, or if the
 * logits are more than a product with one matrix and a low-rank update, followed by views, casts, constant factors and
 * a soft cap. */
snug_value emit_head_loss(snug_graph *graph, const head_loss *loss);

#endif
