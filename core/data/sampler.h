/* A feed is a data plugin that is bound to the model. Its sampler picks the samples of a batch, and reads them. */
#pragma once

#include "data/slot.h"

#include <snug/holdout.h>

typedef struct feed {
    instance *data; /* NULL until it is open */
    const char *place;
    snug_data_info info;
    /* If it takes only a part of the data's samples, this knows which. Feeds then share their instances. */
    instance *holdout;
    int32_t part;
    int64_t samples;

    signature fields;
    field_need needs[MAX_FIELDS];
    int32_t bound_count;
    snug_field *bound;
    int32_t field_of[MAX_FIELDS]; /* for each bound field */
} feed;

typedef struct read_job {
    const feed *feed;
    slot *slot;
    position from;
    int64_t count, seed;
    bool training, shuffle;
    share share;
    uint64_t flags; /* SNUG_READ_* */
} read_job;

/* Runs on either thread, and writes its errors to the instance's fault. */
snug_status feed_read(const read_job *job);
