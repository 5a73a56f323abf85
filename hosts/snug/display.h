/* Shows the runtime's events: as JSON lines, as plain lines, or with a progress bar on a terminal. */
#ifndef SNUG_COMMAND_DISPLAY_H
#define SNUG_COMMAND_DISPLAY_H

#include <snug/snug.h>
#include <stdio.h>

typedef struct display {
    FILE *out;
    bool json, terminal;
    bool whole_plan;  /* the plan in full, rather than in a line */
    bool every_task;  /* else only those left on the reference kernels */
    bool bar_is_open; /* the cursor is at the end of the bar */
    bool has_class_header;
    /* Averages over the steps since the last line. */
    double shown_at, loss_sum, milliseconds, samples, steps;
} display;

typedef struct label {
    char text[48];
} label;

/* Such as "1.5 MiB". Use `.text` within the expression that made it. */
label size_label(int64_t bytes);

/* On a clock that never goes back. */
double now_seconds(void);

void display_event(display *screen, const char *event, snug_attrs fields);
void display_finish(display *screen);

void print_json_event(FILE *out, const char *event, snug_attrs fields);
void print_json_string(FILE *out, const char *text);

#endif
