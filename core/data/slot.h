/* A slot is the memory in which one batch is staged, on the host and on the device. */
#pragma once

#include "compile/signature.h"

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
    bool holds_training_batch;
} slot;

/* Points a slot's batch at room for the fields of its share. */
void slot_lay_out(slot *slot, const field_need *needs, int64_t total, share share);
snug_status slot_upload(device *device, const slot *slot);
