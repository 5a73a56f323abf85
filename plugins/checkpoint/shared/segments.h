/* Cutting the tasks before the turn into segments, each of which but the last is run again when it is needed. */
#ifndef CHECKPOINT_SEGMENTS_H
#define CHECKPOINT_SEGMENTS_H

#include "checkpoint/shared/remake.h"

typedef struct boundaries {
    int32_t *places; /* ascending, from 1 to the turn, for all of which there is room */
    int32_t count;
    score score;
} boundaries;

/* It must not move while it is open. */
typedef struct segmenter {
    remaker maker;
    cuts cuts;
    boundaries chosen;
} segmenter;

/* Returns false after an error, or if the listed order meets the goal. */
bool segmenter_open(segmenter *cutter, planner *plan);
/* Submits and scores `chosen`. */
score segmenter_submit(segmenter *cutter);
/* Chooses, submits and scores the segments of one point on a grid of byte thresholds. */
void segmenter_try_threshold(segmenter *cutter, int32_t point, int32_t points);

#endif
