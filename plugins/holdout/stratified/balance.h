/* The training samples' classes: how many each has, and sampling that takes them all as often. */
#ifndef STRATIFIED_BALANCE_H
#define STRATIFIED_BALANCE_H

#include "division.h"

typedef struct class_run {
    int64_t first, count;
} class_run;

/* The training samples in the order of their classes. It is closed unless the sampling is balanced. */
typedef struct balance {
    data_file list;
    class_run *runs; /* for each class that has samples */
    int64_t run_count;
} balance;

/* Counts the classes into the record and tells the user. Balanced sampling changes `*samples`, those of an epoch. */
snug_status balance_classes(division *work, balance *out_balance, int64_t *samples);
/* The place in `list` of a place in the epoch. */
int64_t balance_place(const balance *self, int64_t place);

#endif
