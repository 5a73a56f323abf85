/* Weights that are given as numbers, or as "balanced". */
#ifndef LOSS_SHARED_WEIGHTS_H
#define LOSS_SHARED_WEIGHTS_H

#include <snug/loss.h>

#define NO_CLASS_COUNTS                                                                                            \
    "\"balanced\" needs to count the classes of data.train, which must be a file with one class for each sample; " \
    "give the weights as numbers"

#define WEIGHTS_OPTION(name, help_) \
    SNUG_OPTION(name, FLOATS, NULL, .help = (help_), .min = 0, .max = 1e15, .choices = "balanced")

/* An older host's terms end with `correct`. */
static inline bool has_newer_terms(const snug_loss_terms *terms)
{
    return terms->size > offsetof(snug_loss_terms, record);
}

/* For each class, scikit-learn's samples / (classes * its samples), and 1 for one that has none. The memory is the
 * graph's. NULL if the counts are not known, which is an error in training and at the end of an evaluation. */
double *balanced_weights(snug_host *host, snug_graph *graph, const snug_loss_terms *terms, int64_t classes);
snug_value emit_weights(snug_graph *graph, const double *weights, int64_t count);

#endif
