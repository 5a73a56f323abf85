/* Kind "holdout": divides a data plugin's samples between training and evaluation, and keeps a record of that for
 * later runs. An instance serves one instance of a data plugin, which has a count of samples. */
#ifndef SNUG_HOLDOUT_H
#define SNUG_HOLDOUT_H

#include "data.h"

enum {
    SNUG_PART_TRAINING,
    SNUG_PART_HELD_OUT,
    SNUG_PART_EVALUATED, /* of those held out, at most `eval_samples` */
    SNUG_PART_COUNT
};

typedef struct snug_holdout_request {
    uint32_t size;
    int32_t field_count;
    const snug_field *fields; /* as bound; none yet for data that has `fit` */
    snug_host *data_host;     /* this and `data` last as long as the instance */
    const snug_data *data;
    const snug_data_context *context;
    snug_data_info *info; /* only the data's `fit` may change it */

    double share;         /* to hold out: 0 for none, and 1 for data.eval */
    int64_t eval_samples; /* 0 for no limit */
    int64_t seed;
    int32_t shuffle;
    int32_t resumes; /* 1 if a snapshot's place in the training samples must stay valid */
    /* The record that goes with the weights, or NULL. No sample that they were trained on may be held out. It is ""
     * for files that have no record and held out by the seed. */
    const char *saved;
    snug_attrs train, loss; /* the manifest's section, and the loss's options, of which one may be "balanced" */
} snug_holdout_request;

typedef struct snug_holdout_result {
    uint32_t size;
    int64_t samples[SNUG_PART_COUNT]; /* one may have several places in training */
    /* Optional: a JSON object to save with the weights. Its list "class_counts", if it has one, tells the loss how many
     * samples of each class an epoch has. */
    const char *record;
} snug_holdout_result;

typedef struct snug_holdout {
    uint32_t size;
    /* [load] May call the data's `identify` and `read`, and calls its `fit` if it holds out a part of it. */
    snug_status (*divide)(snug_host *host, const snug_holdout_request *request, snug_holdout_result *out_result);
    /* [step] Replaces places in a part with the indexes of their samples. It runs on the thread that reads, so its
     * errors go through the data's host. */
    snug_status (*find)(snug_host *host, int32_t part, int64_t *places, int64_t count);
} snug_holdout;

#endif
