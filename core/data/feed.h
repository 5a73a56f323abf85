/* Batches on their way in: from a data plugin (feed.c) or a program (batch.c), through staging (staging.c). */
#ifndef CORE_FEED_H
#define CORE_FEED_H

#include "schedule/plan.h"

#include <snug/data.h>

typedef struct session session;

typedef enum feed_kind { FEED_TRAIN, FEED_EVAL, FEED_PREDICT, FEED_COUNT } feed_kind;

typedef struct feed {
    instance *data; /* NULL until it is open */
    const char *place;
    snug_data_info info;
    /* With data.holdout, two feeds share an instance and each takes a part of its samples. */
    int64_t first, samples;
    bool scattered; /* that part is of a shuffled order */

    signature fields;
    field_need needs[MAX_FIELDS];
    int32_t bound_count;
    snug_field *bound;
    int32_t field_of[MAX_FIELDS]; /* for each bound field */
} feed;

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
    signature fields;
    char *host[MAX_FIELDS], *device[MAX_FIELDS];
    int64_t sample_bytes[MAX_FIELDS];
    int64_t *indexes;
    const feed *feed; /* NULL for a program's */
    position from, next;
    bool uploaded; /* by the thread that read it */
} batch;

typedef struct slot {
    char *host, *device; /* the same where the host can reach the device's memory */
    batch batch;
    bool holds_training_batch;
} slot;

typedef struct read_job {
    const feed *feed;
    slot *slot;
    position from;
    int64_t count, seed;
    bool training, shuffle;
    share share;
} read_job;

/* Up to two slots, and the thread that fills one while a step reads the other. */
typedef struct staging {
    context *context;
    device *device;
    staging_need size;
    slot slots[2];

    bool has_thread, working, quitting;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    read_job job;
    snug_status job_status;
    fault job_fault;
} staging;

/* staging.c */
snug_status staging_fit(staging *staging, staging_need size);
void staging_release(staging *staging);
/* Until nothing is being read ahead. */
void staging_wait(staging *staging);
/* A slot that nothing else is using, preferably not the one with the training batch at `next`. */
slot *staging_take(staging *staging, position next);
/* The job's batch, which may have been read ahead; then starts to read the one after it. */
snug_status staging_next_training(staging *staging, read_job job, batch **out_batch);
/* Points a slot's batch at room for the fields of its share. */
void slot_lay_out(slot *slot, const field_need *needs, int64_t total, share share);
snug_status slot_upload(device *device, const slot *slot);

/* feed.c */
bool feed_is_named(const session *session, feed_kind kind);
snug_status feed_open(session *session, feed_kind kind, feed **out_feed);
/* Runs on either thread, and writes its errors to the instance's fault. */
snug_status feed_read(const read_job *job);
/* The data that has a tokenizer, or else the plugin "text" on the model's own. */
snug_status feed_tokenizer(session *session, instance **out_data);
snug_status feed_encode(session *session, const char *text, snug_tokens *out_tokens);
snug_status feed_decode(session *session, int64_t id, const char **out_text);

/* batch.c */
const char *field_name(const session *session, int32_t field);
/* Builds the forward graph, only to learn what it needs of each field. */
snug_status probe_fields(session *session, const signature *fields, bool any_target, field_need *out_needs);
/* The shapes that the model calls typical. Returns whether it gave a length for every axis. */
bool typical_fields(const session *session, signature *out_fields);
snug_status batch_describe(const session *session, const snug_batch *given, bool with_target, signature *out_fields,
                           int64_t *out_samples);
snug_status batch_stage(session *session, const snug_batch *given, const signature *fields, const plan *plan,
                        int64_t first, int64_t total, share share, batch **out_batch);
snug_status batch_check_ranges(const session *session, const batch *batch, const field_need *needs);
/* Records an error and returns true if a floating-point field holds infinity or NaN. */
bool batch_blame_non_finite(const session *session, const batch *batch, const field_need *needs);

#endif
