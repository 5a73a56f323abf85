/* The page that `snug plan --report` writes. It is gathered from events, and has no script and no outside link. */
#ifndef SNUG_COMMAND_REPORT_H
#define SNUG_COMMAND_REPORT_H

#include "transfers.h"

#include <snug/snug.h>
#include <stdio.h>

/* From the bottom of the chart to its top. */
typedef enum category {
    WEIGHTS,
    OPTIMIZER_STATE,
    DATA,
    WEIGHT_GRADIENTS,
    KEPT_ACTIVATIONS,
    RESTORED_ACTIVATIONS,
    OTHER_GRADIENTS,
    WORKSPACE,
    CATEGORIES
} category;

typedef struct report_task {
    char *name, *op, *output;
    bool forward, update;
    int32_t runs;
    double milliseconds;
    int64_t stored_bytes;
} report_task;

typedef struct report_step {
    int32_t task;
    bool transfer, repeat;
    double start, milliseconds;
    int64_t bytes[CATEGORIES], total;
} report_step;

typedef struct report_tensor {
    int32_t task, first, last;
    int64_t bytes;
    category category;
} report_tensor;

typedef enum residence { ON_DEVICE, IN_FILE, IN_STORE, RESIDENCES } residence;

typedef struct report_weight {
    char *name;
    bool trains;
    residence residence;
    int64_t bytes;
} report_weight;

typedef struct report_point {
    int64_t bytes;
    double extra_time;
} report_point;

#define REPORT_LIST(type)        \
    struct {                     \
        type *items;             \
        int32_t count, capacity; \
    }

typedef struct report {
    bool listening, out_of_memory;
    char *checkpoint, *precision, *device;
    int64_t held[CATEGORIES]; /* for the whole step */
    int64_t budget, unconstrained, offloaded, batch, micro_batch;
    report_point planned;
    double milliseconds;
    step_transfers transfers;
    REPORT_LIST(report_weight) weights;
    REPORT_LIST(report_task) tasks;
    REPORT_LIST(report_step) steps;
    REPORT_LIST(report_tensor) tensors;
    REPORT_LIST(report_point) curve;
    int32_t peak_step;
    char error[4400];
} report;

/* To be given every event from the start. Returns whether the event was for the page alone. */
bool report_hear(report *page, const char *event, snug_attrs fields);
/* After snug_plan. `error` is set if the failure is not the runtime's. Without a path it only makes the same calls
 * of the runtime, as every rank must. */
snug_status report_write(report *page, snug_runtime *runtime, const char *title, const char *path);
void report_release(report *page);

/* The parts of the page. */
void report_print_page(FILE *out, report *page, const char *title);
void report_print_memory_chart(FILE *out, const report *page);
void report_print_curve(FILE *out, const report *page);

#endif
