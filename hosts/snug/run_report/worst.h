/* The samples that a model gets most wrong. */
#ifndef SNUG_COMMAND_WORST_H
#define SNUG_COMMAND_WORST_H

#include "../answers.h"

#include <stdio.h>

enum { WORST_SAMPLES = 20 };

typedef struct miss {
    double cost;
    char source[512];
    answer truth, guess; /* their texts may be empty */
} miss;

typedef struct worst {
    miss all[WORST_SAMPLES]; /* the worst first */
    int32_t count;
    const char *measure; /* what a cost is */
    bool has_answers;
} worst;

/* A snug_prediction_fn. It cancels the predictions if they cannot be compared with a target. */
snug_status worst_receive(void *user, const snug_prediction *prediction);
void worst_print(FILE *out, const worst *self);

#endif
