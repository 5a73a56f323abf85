/* Schedules from a choice of checkpoints. The forward pass keeps those buffers and frees the rest, each of which is
 * recomputed from the nearest checkpoints when it is next read. */
#ifndef CHECKPOINT_RECOMPUTE_H
#define CHECKPOINT_RECOMPUTE_H

#include "checkpoint/shared/planner.h"

typedef struct recomputer {
    planner *plan;
    bool *kept;        /* each buffer: readers take the copy that is there */
    bool *always_kept; /* what cannot be recomputed, or is too small to be worth it */
    int32_t *sequence; /* tasks that run one after another, in the baseline's order */
    int32_t sequence_length;
    int32_t *heap;
    bool *queued;
} recomputer;

/* Returns false after an error. */
bool recomputer_open(recomputer *recompute, planner *plan);
/* Keeps only what is always kept, and makes the forward pass the sequence. */
void recomputer_reset(recomputer *recompute);
/* Makes the sequence those tasks that must be recomputed before `task` can. */
void recomputer_gather(recomputer *recompute, int32_t task);
/* Keeps the outputs of the sequence from this place on. */
void recomputer_keep_from(recomputer *recompute, int32_t place);

/* Chooses which of the sequence's outputs to keep. */
typedef void keep_fn(recomputer *recompute, void *argument);

/* Submits the schedule in which the buffers that are kept now are the checkpoints. With `keep` NULL, nothing is
 * recomputed more than once. */
score recomputer_submit(recomputer *recompute, keep_fn *keep, void *argument);

/* The places at which a sequence can be cut in two. Place k lies before the sequence's task k. */
typedef struct cuts {
    recomputer *recompute;
    int32_t count;     /* of the sequence's tasks */
    int32_t *last_use; /* each buffer: the place of its last reader in the sequence */
    int64_t *bytes;    /* each place: the bytes that are live across it, within the sequence */
    int32_t *width;    /* the number of those buffers */
    int64_t *saved;    /* the activations before it that the backward pass reads */
    int64_t largest;   /* of the sequence's outputs */
} cuts;

bool cuts_open(cuts *places, recomputer *recompute);
void cuts_survey(cuts *places);
/* The last place up to `count` with at most that many bytes saved before it. */
int32_t cuts_find(const cuts *places, int64_t saved);
/* The last of the places from `first` to `last` that the fewest bytes cross. */
int32_t cuts_smallest(const cuts *places, int32_t first, int32_t last);
/* Keeps what is live across any of the ascending places, and all that is made after the last. */
void cuts_keep(const cuts *places, const int32_t *chosen, int32_t count);

#endif
