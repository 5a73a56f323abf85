/* What the losses of class labels share. */
#ifndef LOSS_SHARED_CLASSES_H
#define LOSS_SHARED_CLASSES_H

#include "loss/shared/terms.h"

#define CLASS_AXIS_OPTION(fallback)                                                                                \
    SNUG_OPTION("class_axis", INT, fallback, .help = "the output's axis of classes; negative counts from the end", \
                .min = -SNUG_MAX_RANK, .max = SNUG_MAX_RANK)
#define IGNORE_INDEX_OPTION \
    SNUG_OPTION("ignore_index", INT, "-100", .help = "a label that adds nothing to the loss or to the count")

/* Returns -1 after an error. */
int32_t class_axis(snug_host *host, snug_graph *graph, const snug_type *logits);
/* Fails if the offered labels, which may be NULL, fit another axis of classes. */
snug_type label_type(snug_graph *graph, const snug_type *logits, int32_t axis, const snug_type *offered);
snug_value likeliest(snug_graph *graph, snug_value scores, int32_t axis);
/* Whether each label is not the ignored one. */
snug_value is_valid(snug_host *host, snug_graph *graph, snug_value labels);
/* The labels, with `other` where they are not valid. */
snug_value valid_or(snug_graph *graph, snug_value valid, snug_value labels, int64_t other);
/* Shapes a vector with an element for each class, so that it broadcasts against the logits. */
snug_value along_classes(snug_graph *graph, snug_value vector, const snug_type *logits, int32_t axis);

#endif
