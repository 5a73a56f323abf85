/* The output folder's metrics.jsonl: a line for each step and each evaluation. */
#ifndef STANDARD_METRICS_H
#define STANDARD_METRICS_H

#include "trainer.h"

/* Drops the lines of another run, and of steps that will be taken again. */
snug_status metrics_open(trainer *self);
/* All ranks call it. */
snug_status metrics_append(trainer *self, const char *event, snug_attrs fields);

#endif
