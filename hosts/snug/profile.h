/* snug train --profile: sums the "kernel" events into a table, and writes them as a trace that Perfetto opens. */
#ifndef SNUG_COMMAND_PROFILE_H
#define SNUG_COMMAND_PROFILE_H

#include "display.h"

enum { MAX_PROFILE_ROWS = 256 };

typedef struct profile_row {
    char op[48], kernel[64];
    int64_t calls;
    double ms, predicted_ms, flops, bytes;
    double parallel_ms, task_ms; /* in parallel loops, and in one task of each */
} profile_row;

typedef struct profile {
    FILE *trace;
    int64_t steps, traced;
    bool warm; /* the rows no longer hold the first step */
    double clock_ms;
    double step_ms; /* of the steps that the rows hold, less what hearing of their kernels took */
    int32_t row_count;
    profile_row rows[MAX_PROFILE_ROWS];
} profile;

bool profile_open(profile *sums, const char *trace_path);
/* Returns whether the event was for the profile alone. */
bool profile_hear(profile *sums, const char *event, snug_attrs fields);
/* Shows a "profile" event for each row, slowest first, and then "scaling". Returns whether the trace was written whole.
 */
bool profile_close(profile *sums, display *screen);

#endif
