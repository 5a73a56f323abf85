/* Runs a plugin of the kind "report". */
#pragma once

#include "plugin/config.h"

typedef struct subject {
    snug_subject public; /* first, so that a service can find the rest */
    config *config;
    void *session; /* for `plan` and `open_data` */
} subject;

/* The subject may have no `plan`. If the report needs that, nothing is done, and `*out_plans` says so. */
snug_status run_report(config *config, const char *topic, subject subject, bool *out_plans);
/* Runs the report "graph" on a file. */
snug_status report_bare_graph(config *config, const char *path);
