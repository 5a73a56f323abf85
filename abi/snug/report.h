/* Kind "report": a topic of snug_describe, under the entry's name. */
#ifndef SNUG_REPORT_H
#define SNUG_REPORT_H

#include "checkpoint.h"
#include "data.h"

enum { SNUG_REPORT_PLANS = 1 }; /* it needs the model, and runs on every rank */

typedef struct snug_cost {
    uint32_t size;
    int64_t peak_bytes;          /* on the largest rank; with SNUG_OVER_BUDGET, the least budget that can be met */
    double extra_time;           /* as a share of the step with no budget */
    int64_t unconstrained_bytes; /* of the manifest's own batch, if that was asked for */
} snug_cost;

/* Never grows. The data plugin is bound to these fields, and its slots may be called until the report ends. */
typedef struct snug_training_data {
    snug_host *host;
    const snug_data *table;
    const snug_field *fields;
    int32_t field_count;
    int64_t samples; /* as the plugin counts them, with any that are held out */
    int64_t batch;
} snug_training_data;

/* Never grows. The runtime's own keys in a part of the manifest, such as "train", or "" for the top level. */
typedef struct snug_section {
    const char *name;
    const snug_option *options;
} snug_section;

/* Never grows. */
typedef struct snug_listed {
    const snug_entry *entry; /* NULL for a file that cannot be loaded */
    const char *path;
    const char *error; /* why it cannot */
} snug_listed;

typedef struct snug_subject snug_subject;
struct snug_subject {
    uint32_t size;
    int64_t budget_bytes; /* the manifest's; 0 if it has none, or gives a share */
    /* Hands an event to the program. */
    void (*send)(const snug_subject *subject, const char *event, snug_attrs fields);
    /* Both end with zeros. The second, without SNUG_REPORT_PLANS, has every entry that the manifest can name, in the
     * order in which they are looked for. */
    const snug_section *sections;
    const snug_listed *entries;
    /* With it: plans training on `batch` samples, or with 0 the manifest's, and does not split them. */
    snug_status (*plan)(const snug_subject *subject, int64_t batch, int64_t budget, snug_cost *out_cost);
    /* With it: opens data.train. */
    snug_status (*open_data)(const snug_subject *subject, snug_training_data *out_data);
    /* Only for the report "graph": the file that snug_schedule_graph was given, and what runs the manifest's checkpoint
     * strategy within the manifest's budget. That gives no `extra_time`. */
    const char *path, *text;
    snug_status (*schedule)(const snug_subject *subject, const snug_problem *problem, const snug_action **out_actions,
                            int32_t *out_count, snug_cost *out_cost);
};

typedef struct snug_report {
    uint32_t size;
    uint32_t flags;
    /* [load] */
    snug_status (*write)(snug_host *host, const snug_subject *subject);
} snug_report;

#endif
