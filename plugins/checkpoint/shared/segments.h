/* Checkpointing by segments (Chen et al. 2016). The forward pass is cut into segments, and what is live across a cut
 * is a checkpoint. Each segment but the last is recomputed when the backward pass reaches it. */
#ifndef CHECKPOINT_SEGMENTS_H
#define CHECKPOINT_SEGMENTS_H

#include "checkpoint/shared/recompute.h"

typedef struct boundaries {
    int32_t *places; /* ascending, from 1 to forward_end, for all of which there is room */
    int32_t count;
    score score;
} boundaries;

/* It must not move while it is open. */
typedef struct segmenter {
    recomputer recompute;
    cuts cuts;
    boundaries chosen;
} segmenter;

/* Returns false after an error, or if the baseline meets the goal. */
bool segmenter_open(segmenter *cutter, planner *plan);
/* Submits and scores `chosen`. */
score segmenter_submit(segmenter *cutter);
/* Chooses, submits and scores the segments of one point on a grid of byte thresholds. */
void segmenter_try_threshold(segmenter *cutter, int32_t point, int32_t points);

#endif
