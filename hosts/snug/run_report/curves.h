/* The curves of a run, from its metrics.jsonl. Their memory does not grow with the run. */
#ifndef SNUG_COMMAND_CURVES_H
#define SNUG_COMMAND_CURVES_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { CURVE_POINTS = 400, MOST_CURVES = 20 };

typedef struct curve {
    char name[48];
    /* Each point has the sums of up to `stride` neighbouring values. */
    struct {
        double step, value, count;
    } points[CURVE_POINTS];
    int32_t count;
    double stride;
} curve;

/* The first are those of training, and the others those of the evaluations. */
enum { CURVE_LOSS, CURVE_RATE, CURVE_SPEED, TRAINING_CURVES };

typedef struct curves {
    curve all[MOST_CURVES];
    int32_t count;
    double steps, epochs, samples, milliseconds;
} curves;

/* Passes over what it cannot read, such as the line that a running job is writing. */
void curves_read(curves *self, FILE *metrics);
void curve_print(FILE *out, const curve *line, double steps);

#endif
