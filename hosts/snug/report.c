#include "report.h"

#include <errno.h>
#include <stdlib.h>

#define INTEGER(name) snug_attr_int(fields, name)
#define REAL(name) snug_attr_float(fields, name)
#define TEXT(name) snug_attr_string(fields, name)

static void *grow(report *page, void *items, int32_t count, int32_t *capacity, size_t item_bytes)
{
    if (count < *capacity)
        return items;
    void *grown = realloc(items, (2 * (size_t)count + 64) * item_bytes);
    page->out_of_memory |= !grown;
    *capacity = grown ? 2 * count + 64 : count;
    return grown ? grown : items;
}

#define APPEND(page, list, ...)                                                                        \
    do {                                                                                               \
        (list).items = grow(page, (list).items, (list).count, &(list).capacity, sizeof *(list).items); \
        if ((list).count < (list).capacity)                                                            \
            (list).items[(list).count++] = (__VA_ARGS__);                                              \
    } while (0)

static char *copy_text(report *page, const char *text)
{
    char *copy = strdup(text);
    page->out_of_memory |= !copy;
    return copy;
}

static void hear_plan(report *page, snug_attrs fields)
{
    page->checkpoint = copy_text(page, TEXT("checkpoint"));
    page->precision = copy_text(page, TEXT("precision"));
    page->device = copy_text(page, TEXT("device"));
    page->held[WEIGHTS] = INTEGER("weight_bytes");
    page->held[OPTIMIZER_STATE] = INTEGER("optimizer_bytes");
    page->held[DATA] = INTEGER("data_bytes") + INTEGER("plan_bytes");
    page->held[WEIGHT_GRADIENTS] = INTEGER("gradient_sum_bytes");
    page->budget = INTEGER("budget_bytes");
    page->unconstrained = INTEGER("unconstrained_bytes");
    page->offloaded = INTEGER("offloaded_bytes");
    page->batch = INTEGER("batch");
    page->micro_batch = INTEGER("micro_batch");
    page->planned = (report_point){INTEGER("peak_bytes"), REAL("extra_time")};
    page->milliseconds = REAL("predicted_ms");
    page->transfers = transfers_of_plan(fields);
}

static void hear_weight(report *page, snug_attrs fields)
{
    const char *place = TEXT("residence");
    APPEND(page, page->weights,
           (report_weight){copy_text(page, TEXT("name")), strcmp(TEXT("role"), "trains") == 0,
                           strcmp(place, "device") == 0 ? ON_DEVICE
                           : strcmp(place, "file") == 0 ? IN_FILE
                                                        : IN_STORE,
                           INTEGER("bytes")});
}

static void hear_task(report *page, snug_attrs fields)
{
    APPEND(page, page->tasks,
           (report_task){.name = copy_text(page, TEXT("name")),
                         .op = copy_text(page, TEXT("op")),
                         .output = copy_text(page, TEXT("output")),
                         .forward = strcmp(TEXT("phase"), "forward") == 0,
                         .update = strcmp(TEXT("phase"), "update") == 0,
                         .milliseconds = REAL("predicted_ms")});
}

static void hear_action(report *page, snug_attrs fields)
{
    report_task *task = &page->tasks.items[INTEGER("task")];
    report_step step = {.task = (int32_t)INTEGER("task"),
                        .transfer = strcmp(TEXT("kind"), "run") != 0,
                        .start = REAL("start_ms"),
                        .milliseconds = REAL("predicted_ms")};
    step.repeat = !step.transfer && task->runs++ > 0;
    step.bytes[WORKSPACE] = INTEGER("workspace_bytes");
    task->stored_bytes += strcmp(TEXT("kind"), "store") == 0 ? INTEGER("transfer_bytes") : 0;
    APPEND(page, page->steps, step);
}

static void hear_tensor(report *page, snug_attrs fields)
{
    const report_task *maker = &page->tasks.items[INTEGER("task")];
    const report_step *first = &page->steps.items[INTEGER("first")], *last = &page->steps.items[INTEGER("last")];
    category kind = page->tasks.items[last->task].update ? WEIGHT_GRADIENTS : OTHER_GRADIENTS;
    if (maker->forward)
        kind = first->repeat || first->transfer ? RESTORED_ACTIVATIONS : KEPT_ACTIVATIONS;
    else if (maker->update && first->transfer)
        kind = OPTIMIZER_STATE;
    /* One that is written over its input takes no room of its own at its first step. */
    APPEND(page, page->tensors,
           (report_tensor){(int32_t)INTEGER("task"), (int32_t)(INTEGER("first") + INTEGER("in_place")),
                           (int32_t)INTEGER("last"), INTEGER("bytes"), kind});
}

bool report_hear(report *page, const char *event, snug_attrs fields)
{
    if (strcmp(event, "plan") == 0 && !page->checkpoint)
        hear_plan(page, fields);
    if (!page->listening || strcmp(event, "error") == 0 || strcmp(event, "log") == 0)
        return false;
    if (page->out_of_memory)
        return true;
    if (strcmp(event, "task") == 0)
        hear_task(page, fields);
    else if (strcmp(event, "weight") == 0)
        hear_weight(page, fields);
    else if (strcmp(event, "action") == 0)
        hear_action(page, fields);
    else if (strcmp(event, "tensor") == 0)
        hear_tensor(page, fields);
    else if (strcmp(event, "tradeoff") == 0)
        APPEND(page, page->curve, (report_point){INTEGER("peak_bytes"), REAL("extra_time")});
    return true;
}

static void add_up_memory(report *page)
{
    report_step *steps = page->steps.items;
    for (const report_tensor *held = page->tensors.items; held < page->tensors.items + page->tensors.count; held++) {
        if (held->first < page->steps.count)
            steps[held->first].bytes[held->category] += held->bytes;
        if (held->last + 1 < page->steps.count)
            steps[held->last + 1].bytes[held->category] -= held->bytes;
    }
    for (int32_t step = 0; step < page->steps.count; step++) {
        for (int kind = 0; kind < CATEGORIES; kind++) {
            if (kind != WORKSPACE)
                steps[step].bytes[kind] += step > 0 ? steps[step - 1].bytes[kind] : page->held[kind];
            steps[step].total += steps[step].bytes[kind];
        }
        page->peak_step = steps[step].total > steps[page->peak_step].total ? step : page->peak_step;
    }
}

static snug_status refuse_file(report *page, snug_status status, const char *path)
{
    snprintf(page->error, sizeof page->error, "cannot write the report to %s: %s", path, strerror(errno));
    return status;
}

snug_status report_write(report *page, snug_runtime *runtime, const char *title, const char *path)
{
    static const char *const topics[] = {"weights", "tasks", "timeline", "tradeoff"};
    snug_status status = SNUG_OK;
    page->listening = true;
    for (size_t i = 0; i < sizeof topics / sizeof *topics && !status; i++)
        status = snug_describe(runtime, topics[i]);
    page->listening = false;
    if (status || !path)
        return status;
    if (page->out_of_memory) {
        errno = ENOMEM;
        return refuse_file(page, SNUG_OUT_OF_MEMORY, path);
    }
    add_up_memory(page);
    FILE *out = fopen(path, "w");
    if (!out)
        return refuse_file(page, SNUG_BAD_INPUT, path);
    report_print_page(out, page, title);
    const bool failed = ferror(out);
    return fclose(out) != 0 || failed ? refuse_file(page, SNUG_IO_ERROR, path) : SNUG_OK;
}

void report_release(report *page)
{
    for (int32_t i = 0; i < page->tasks.count; i++) {
        free(page->tasks.items[i].name);
        free(page->tasks.items[i].op);
        free(page->tasks.items[i].output);
    }
    for (int32_t i = 0; i < page->weights.count; i++)
        free(page->weights.items[i].name);
    free(page->weights.items);
    free(page->tasks.items);
    free(page->steps.items);
    free(page->tensors.items);
    free(page->curve.items);
    free(page->checkpoint);
    free(page->precision);
    free(page->device);
}
