/* Schedules that drop buffers before the turn, and make them again when they are next read. */
#ifndef CHECKPOINT_REMAKE_H
#define CHECKPOINT_REMAKE_H

#include "checkpoint/shared/planner.h"

typedef struct remaker {
    planner *plan;
    bool *held;        /* each buffer: readers take the copy that is there */
    bool *always_held; /* what cannot be made again, or is too small to be worth it */
    int32_t *batch;    /* tasks that run one after another, in their listed order */
    int32_t batch_count;
    int32_t *heap;
    bool *queued;
} remaker;

/* Returns false after an error. */
bool remaker_open(remaker *maker, planner *plan);
/* Holds only what is always held, and makes the tasks before the turn the batch. */
void remaker_reset(remaker *maker);
/* Makes the batch those tasks that must run again before `task` can. */
void remaker_gather(remaker *maker, int32_t task);
/* Holds the outputs of the batch from this place on. */
void remaker_hold_from(remaker *maker, int32_t place);

/* Chooses which of the batch's outputs to hold. */
typedef void hold_fn(remaker *maker, void *argument);

/* Submits the schedule in which the buffers that are held now outlast the turn. With `hold` NULL, nothing is made
 * more than twice. */
score remaker_submit(remaker *maker, hold_fn *hold, void *argument);

/* The places at which a batch can be cut in two. Place k lies before the batch's task k. */
typedef struct cuts {
    remaker *maker;
    int32_t count;      /* of the batch's tasks */
    int32_t *last_read; /* each buffer: the place of its last reader in the batch */
    int64_t *bytes;     /* each place: what is made before it and read after it, within the batch */
    int32_t *width;     /* the number of those buffers */
    int64_t *saved;     /* what is made before it and read after the turn */
    int64_t largest;    /* of the batch's outputs */
} cuts;

bool cuts_open(cuts *places, remaker *maker);
void cuts_survey(cuts *places);
/* The last place up to `count` with at most that many bytes saved before it. */
int32_t cuts_find(const cuts *places, int64_t saved);
/* The last of the places from `first` to `last` that the fewest bytes cross. */
int32_t cuts_smallest(const cuts *places, int32_t first, int32_t last);
/* Holds what crosses any of the ascending places, and all that is made after the last. */
void cuts_hold(const cuts *places, const int32_t *chosen, int32_t count);

#endif
