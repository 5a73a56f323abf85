/* The page that `snug report` writes about the run in output.dir. */
#ifndef SNUG_COMMAND_RUN_REPORT_H
#define SNUG_COMMAND_RUN_REPORT_H

#include "../weights.h"
#include "curves.h"
#include "worst.h"

typedef struct run_report {
    char dir[4096];
    curves history;
    worst misses;
    FILE *body;       /* while the weights are evaluated */
    char cause[4400]; /* of the last failure in that time */
    char error[4400];
} run_report;

/* Returns whether the event was for the page alone. */
bool run_report_hear(run_report *page, const char *event, snug_attrs fields);
/* `error` is set if the failure is not the runtime's. */
snug_status run_report_write(run_report *page, snug_runtime *runtime, const arguments *given, weights_choice *weights,
                             const char *path);

#endif
