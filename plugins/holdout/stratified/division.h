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
    buffer classes;                        /* class_tally */
    int64_t witness_places[MAX_WITNESSES]; /* where each saved witness first is in this data, or -1 */
    bool has_other_labels;                 /* some target is no class number */
    int64_t saved_prefix_digest;           /* of as many samples as the saved record had */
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

#endif
