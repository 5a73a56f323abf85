/* Finds how training meets the budget: by the strategy and by fetching frozen weights if it can, else with the
 * `levers` that the manifest allows, else with the batch split. */
#pragma once

#include "schedule/ledger.h"

typedef struct fit_request {
    plan_set like;          /* its pointers, `batch` and the count of slots */
    const signature *train; /* the largest shapes, at any number of samples */
    const signature *eval;  /* NULL if there is no data to evaluate on */
    int64_t train_samples;  /* in an epoch, or 0 if that is not known */
    int64_t budget;         /* 0 for the manifest's */
    int64_t micro_batch;    /* a size to keep if it fits, or 0 */
    bool may_split;
    const field_need *staged[2]; /* what is staged of the training and the evaluation data; may be NULL */
} fit_request;

/* The first plan of the set is that of a full micro-batch. Nothing large is allocated. */
snug_status fit(const fit_request *request, plan_set **out_set);
