/* Picks the samples of a batch, and reads them.
 *
 * feed  a data plugin that is bound to the model
 * slot  the memory in which one batch is staged, on the host and on the device */
#pragma once

#include "compile/signature.h"

#include <snug/holdout.h>

typedef struct position {
    int64_t epoch, offset;
} position;

/* Which part of a batch a rank takes. With no `ranks`, all of it. */
typedef struct share {
    int32_t rank, ranks;
} share;

static inline share data_share(const ranks *ranks)
{
    return (share){ranks->places[SNUG_GROUP_DATA], ranks->sizes[SNUG_GROUP_DATA]};
}

/* A staged share of a batch: `samples` of the `total`, from `first`. No total means that the data has ended. */
typedef struct batch {
    int64_t samples, first, total;
    int64_t packed; /* further samples of the share, which lie in those rows too */
    signature fields;
    char *host[MAX_FIELDS], *device[MAX_FIELDS];
    int64_t sample_bytes[MAX_FIELDS];
    int64_t *indexes;
    const struct feed *feed; /* NULL for a program's */
    position from, next;
    bool uploaded; /* by the thread that read it */
} batch;

typedef struct slot {
    char *host, *device; /* the same where the host can reach the device's memory */
    batch batch;
    uint64_t training_flags; /* with which the training batch that it holds was read; else 0 */
} slot;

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

/* Points a slot's batch at room for the fields of its share. */
void slot_lay_out(slot *slot, const field_need *needs, int64_t total, share share);
/* Runs on either thread, and writes its errors to the instance's fault. */
snug_status feed_read(const read_job *job);
