/* The training loop: steps, evaluations, snapshots, and early stopping. */
#ifndef STANDARD_LOOP_H
#define STANDARD_LOOP_H

#include "trainer.h"

snug_status run_loop(trainer *self);

#endif
