#include "profile.h"

#include <stdlib.h>

/* Keeps the trace of a long run small enough to open. */
enum { MAX_TRACED_KERNELS = 200000 };

bool profile_open(profile *sums, const char *trace_path)
{
    sums->trace = fopen(trace_path, "w");
    return sums->trace && fputs("{\"traceEvents\": [", sums->trace) >= 0;
}

static void add_to_trace(profile *sums, snug_attrs fields)
{
    FILE *trace = sums->trace;
    fprintf(trace, "%s\n{\"ph\": \"X\", \"pid\": 1, \"tid\": 1, \"ts\": %.3f, \"dur\": %.3f, \"name\": ",
            sums->traced++ ? "," : "", sums->clock_ms * 1e3, snug_attr_float(fields, "ms") * 1e3);
    print_json_string(trace, snug_attr_string(fields, "op"));
    fprintf(trace, ", \"args\": {\"step\": %lld, \"kernel\": ", (long long)sums->steps + 1);
    print_json_string(trace, snug_attr_string(fields, "kernel"));
    fputs(", \"node\": ", trace);
    print_json_string(trace, snug_attr_string(fields, "name"));
    fputs("}}", trace);
    /* The gap keeps rounding from making two slices overlap. */
    sums->clock_ms += snug_attr_float(fields, "ms") + 1e-5;
}

/* Once the table is full, its last row takes the rest. */
static profile_row *find_row(profile *sums, snug_attrs fields)
{
    profile_row wanted = {0};
    for (int turn = 0;; turn++) {
        snprintf(wanted.op, sizeof wanted.op, "%s", turn ? "(others)" : snug_attr_string(fields, "op"));
        snprintf(wanted.kernel, sizeof wanted.kernel, "%s", turn ? "" : snug_attr_string(fields, "kernel"));
        for (profile_row *row = sums->rows; row < sums->rows + sums->row_count; row++)
            if (strcmp(row->op, wanted.op) == 0 && strcmp(row->kernel, wanted.kernel) == 0)
                return row;
        if (sums->row_count < MAX_PROFILE_ROWS - 1 + turn) {
            sums->rows[sums->row_count] = wanted;
            return &sums->rows[sums->row_count++];
        }
    }
}

bool profile_hear(profile *sums, const char *event, snug_attrs fields)
{
    if (strcmp(event, "step") == 0) {
        sums->steps++;
        sums->step_ms += snug_attr_float(fields, "step_ms");
    }
    if (strcmp(event, "kernel") != 0)
        return false;
    const double start = now_seconds();
    /* The first step touches its memory for the first time, so it counts only if it is the only one. */
    if (sums->steps == 1 && sums->row_count > 0 && !sums->warm) {
        sums->row_count = 0;
        sums->step_ms = 0;
        sums->warm = true;
    }
    profile_row *row = find_row(sums, fields);
    row->calls++;
    row->ms += snug_attr_float(fields, "ms");
    row->predicted_ms += snug_attr_float(fields, "predicted_ms");
    row->flops += snug_attr_float(fields, "flops");
    row->bytes += (double)snug_attr_int(fields, "bytes");
    row->parallel_ms += snug_attr_float(fields, "parallel_ms");
    row->task_ms += snug_attr_float(fields, "parallel_ms") / snug_attr_float(fields, "tasks");
    if (sums->traced < MAX_TRACED_KERNELS)
        add_to_trace(sums, fields);
    sums->step_ms -= (now_seconds() - start) * 1e3;
    return true;
}

static int slowest_first(const void *left, const void *right)
{
    const profile_row *a = left, *b = right;
    return (a->ms < b->ms) - (a->ms > b->ms);
}

static double tasks_of(const profile_row *row)
{
    return row->task_ms > 0 ? row->parallel_ms / row->task_ms : 1;
}

/* Amdahl's law, with one task of each loop on the critical path. A GPU's kernels run no loops on the host. */
static void show_scaling(const profile *sums, const profile_row *total, display *screen)
{
    const double step_ms = sums->step_ms > total->ms ? sums->step_ms : total->ms;
    const double serial_ms = step_ms - total->parallel_ms;
    if (total->parallel_ms > 0)
        display_event(screen, "scaling",
                      SNUG_ATTRS(SNUG_FLOAT("serial_share", serial_ms / step_ms),
                                 SNUG_FLOAT("outside_share", (step_ms - total->ms) / step_ms),
                                 SNUG_FLOAT("parallelism", step_ms / (serial_ms + total->task_ms))));
}

bool profile_close(profile *sums, display *screen)
{
    qsort(sums->rows, (size_t)sums->row_count, sizeof *sums->rows, slowest_first);
    const double steps = sums->steps > 1 ? (double)(sums->steps - sums->warm) : 1;
    profile_row total = {0};
    for (int32_t i = 0; i < sums->row_count; i++) {
        total.ms += sums->rows[i].ms;
        total.parallel_ms += sums->rows[i].parallel_ms;
        total.task_ms += sums->rows[i].task_ms;
    }
    for (const profile_row *row = sums->rows; row < sums->rows + sums->row_count; row++)
        display_event(
            screen, "profile",
            SNUG_ATTRS(SNUG_INT("row", row - sums->rows), SNUG_STRING("op", row->op),
                       SNUG_STRING("kernel", row->kernel), SNUG_FLOAT("calls", (double)row->calls / steps),
                       SNUG_FLOAT("ms", row->ms / steps), SNUG_FLOAT("predicted_ms", row->predicted_ms / steps),
                       SNUG_FLOAT("share", row->ms / total.ms), SNUG_FLOAT("gflops", row->flops / row->ms / 1e6),
                       SNUG_FLOAT("gbytes", row->bytes / row->ms / 1e6), SNUG_FLOAT("tasks", tasks_of(row)),
                       SNUG_FLOAT("serial_ms", (row->ms - row->parallel_ms) / steps)));
    show_scaling(sums, &total, screen);
    fputs("\n]}\n", sums->trace);
    const bool written = !ferror(sums->trace);
    return fclose(sums->trace) == 0 && written;
}
