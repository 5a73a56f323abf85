/* `snug data`: the first samples as the model gets them, and tokens as their text. */
#ifndef SNUG_COMMAND_SAMPLES_H
#define SNUG_COMMAND_SAMPLES_H

#include "display.h"

/* Tokens cannot be decoded while an event is received, so the samples wait here. All zeros is an empty one. */
typedef struct samples {
    struct kept_sample *first, *last;
    bool lacks_memory, is_decoding;
} samples;

/* Returns whether the event is not to be shown. */
bool samples_hear(samples *kept, const char *event, snug_attrs fields);
/* `count` may be NULL. */
snug_status samples_show(samples *kept, snug_runtime *runtime, const char *count, display *screen);

#endif
