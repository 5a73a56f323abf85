/* The work of dividing one data set. A sample's *key* is a hash of its inputs, and its *class* is its label if that is
 * a class number, and else 0. Samples with one key and class are *copies*. */
#ifndef STRATIFIED_DIVISION_H
#define STRATIFIED_DIVISION_H

#include "entries.h"
#include "record.h"

#include <snug/holdout.h>

typedef struct class_tally {
    int64_t samples;
    int64_t quota, seen; /* for the pass in hand */
} class_tally;

typedef struct division {
    ledger memory;
    const snug_holdout_request *request;
    record saved, chosen;
    buffer classes;              /* class_tally */
    buffer known;                /* the saved witnesses, in the order of their keys */
    int64_t saved_prefix_digest; /* of as many samples as the saved record had */
    bool has_other_labels;       /* some target is no class number */
    data_file all, *parts;
    spool out;
} division;

static inline class_tally *tally_of(const division *work, int64_t class)
{
    return (class_tally *)work->classes.data + class;
}

static inline int64_t count_classes(const division *work)
{
    return BUFFER_COUNT(work->classes, class_tally);
}

/* Whether item `place` is among `count` that are spread evenly over `total`. */
static inline bool is_picked(int64_t place, int64_t count, int64_t total)
{
    return total > 0 && (2 * place * count + total) / (2 * total) != (2 * (place + 1) * count + total) / (2 * total);
}

#endif
