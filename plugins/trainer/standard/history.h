/* The trainer's history, to and from the notes of a snapshot. */
#ifndef STANDARD_HISTORY_H
#define STANDARD_HISTORY_H

#include "trainer.h"

snug_status history_read(trainer *self);
void history_note(trainer *self);

#endif
