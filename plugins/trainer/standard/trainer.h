/* What the trainer's files share: the manifest's settings, and what it knows of the run. */
#ifndef STANDARD_TRAINER_H
#define STANDARD_TRAINER_H

#include "common/util.h"

#include <limits.h>
#include <snug/trainer.h>

enum { METRICS_LINE_BYTES = 1024 };

/* What snapshots keep, as the run's notes. */
typedef struct history {
    double best_loss;          /* the metric, negated if more of it is better */
    bool keeps_best;           /* the file of weights is the one that reached it */
    int64_t eval_samples;      /* that it was taken on; 0 if that is not known */
    int64_t stale_evaluations; /* since the best */
    int64_t evaluated_step;
    int64_t metrics_bytes;
    char unwritten[METRICS_LINE_BYTES]; /* the line that a full disk has kept out of the metrics */
} history;

typedef struct trainer {
    snug_host *host;
    snug_run *run;
    /* For the numbers, 0 means that the manifest gives none. */
    int64_t steps, epochs, eval_every, patience, snapshot_every, keep_snapshots;
    double snapshot_minutes;
    bool keep_best, overwrite, tensorboard;
    char metric[64];    /* that keep_best and patience follow */
    char dir[PATH_MAX]; /* empty if there is no output folder */

    int lock, metrics, events; /* descriptors, or -1 */
    bool ours;                 /* what the folder holds belongs to this run */
    history history;
    char notes[8 * METRICS_LINE_BYTES];
} trainer;

#define REFUSE(self, key, ...) \
    (self)->run->blame((self)->run, (self)->host->fail((self)->host, SNUG_BAD_INPUT, __VA_ARGS__), key)

static inline snug_status agree(const trainer *self)
{
    return self->run->max(self->run, &(int64_t){0});
}

#endif
