/* TensorBoard's event files: TFRecords of the message Event. Each start or resume writes a file of its own. */
#ifndef STANDARD_TENSORBOARD_H
#define STANDARD_TENSORBOARD_H

#include "trainer.h"

#define EVENTS_PREFIX "events.out.tfevents."
#define EVENTS_SUFFIX ".snug"

/* These do nothing unless the manifest asks, and this rank writes. */
snug_status tensorboard_open(trainer *self);
/* metrics.jsonl has the same numbers, so a failure only ends the file, with a warning. */
void tensorboard_append(trainer *self, const char *event, snug_attrs fields);

#endif
